# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Workloads that check their data. DISK is a disk or a file in the client, and BACKING
# is where the server keeps it. The protocol has a guest function "completed DISK",
# which prints a count of its finished requests.
#
# fio_verify FIO-OPTION...
#	Runs jobs that write at random and verify.
# fio_sizes DISK [FIO-OPTION...]
#	From 512 B to 4 MiB, at depths from 1 to 128, in the first $SIZES_MIB MiB.
# fio_starved GUEST DISK
#	Small and large requests, while that guest's core can allocate no handle or receive.
# assert_stored DISK BACKING
#	The server holds what the client reads.
# churn_start DISK
#	Starts churn.py, and returns once it is under way. An I/O error fails the case.
# await_io DISK
#	Returns once the disk has completed some more requests.
# churn_stop BACKING [GUEST]
#	Stops it. The server, or that guest, must hold the last data written to every block.

# shellcheck disable=SC2034
SIZES_MIB=12

# A new seed each time, or a recycled buffer could hold the right data by accident.
fio_verify() {
	on client fio --thread --ioengine=libaio --direct=1 --rw=randwrite --verify=crc32c \
		--verify_fatal=1 --verify_state_save=0 --randseed="$SRANDOM" --group_reporting "$@"
}

fio_sizes() {
	local jobs=() offset=0 sizes depth kib

	while read -r sizes depth kib; do
		jobs+=("--name=$sizes@$depth" --stonewall "--bsrange=$sizes" "--iodepth=$depth"
			"--offset=${offset}k" "--size=${kib}k")
		offset=$((offset + kib))
	done <<-END
		512-16k		1	256
		512-512		128	256
		4k-4k		32	512
		512-64k		128	3072
		64k-1m		8	4096
		4m-4m		1	4096
	END
	fio_verify --filename="$1" "${@:2}" "${jobs[@]}"
}

fio_starved() {
	call "$1" starve_caches
	defer call "$1" feed_caches
	fio_verify --name=small --filename="$2" --size=1m --bs=4k --iodepth=128 \
		--name=large --stonewall --filename="$2" --size=2m --bs=32k --iodepth=64
	assert_ge "$(call "$1" refused_allocations)" 1 "the number of refused allocations"
}

assert_stored() {
	assert_eq "$(call server checksum "$2")" "$(call client checksum "$1")" "the backing store's sum"
}

churn_start() {
	rm -f "$LAB_SCRATCH"/churn.*
	on -t 900 client python3 -S /src/tests/selftests/lib/churn.py "$1" "$LAB_SCRATCH/churn.stop" \
		>"$LAB_SCRATCH/churn.sum" &
	CHURN=$!
	await_io "$1"
}

# Status 125 stops wait_until, which would otherwise wait on after an I/O error.
has_completed() {
	[[ -z ${CHURN:-} ]] || kill -0 "$CHURN" || return 125
	(($(call client completed "$1") >= $2))
}

await_io() {
	wait_until has_completed "$1" $(($(call client completed "$1") + 100))
}

churn_stop() {
	touch "$LAB_SCRATCH/churn.stop"
	wait "$CHURN"
	assert_eq "$(call "${2:-server}" checksum "$1")" "$(<"$LAB_SCRATCH/churn.sum")  -" "the backing store's sum"
}
