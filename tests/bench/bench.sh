# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The benchmark as a library, for "run" and the demo. It includes the lab's.
#
# bench_protocol iser|nfs|rds
#	Chooses what to measure. It comes first.
# bench_choose_pairings [PAIRING...]
#	Sets BENCH_PAIRINGS to c-c and those, or to all whose modules are built.
# bench_begin
#	Starts the file BENCH_SAMPLES, which report.py turns into tables.
# bench_record KIND KEY=VALUE...
#	Adds a line to it.
# bench_connect PAIRING
#	Ends any connection and makes one in that pairing. Sets BENCH_FILE.
# bench_prove PAIRING
#	Fails unless the loaded modules are the pairing's.
# bench_work KEY=VALUE... -- WARM-UP-MS MS ROW...
#	Runs rows on BENCH_FILE, and records a sample of each with those labels.

# shellcheck source=scripts/lab/lab.sh
. /src/scripts/lab/lab.sh
# shellcheck source=tests/bench/rates.sh
. /src/tests/bench/rates.sh
# shellcheck source=tests/bench/instructions.sh
. /src/tests/bench/instructions.sh
# shellcheck source=tests/bench/memory.sh
. /src/tests/bench/memory.sh

# The debug kernel's figures would say nothing about the modules.
export LAB_KERNEL=stock

BENCH_ALL_PAIRINGS='c-c ours-c c-ours ours-ours'
bench_protocol() {
	# shellcheck source=tests/bench/iser.sh
	. "/src/tests/bench/$1.sh"
}

# bench_is_built PAIRING
bench_is_built() {
	[[ $1 != ours-* || -e /out/stock/modules/${PROTOCOL_MODULES[0]}.ko ]] &&
		[[ $1 != *-ours || -e /out/stock/modules/${PROTOCOL_MODULES[1]}.ko ]]
}

bench_choose_pairings() {
	local pairing

	BENCH_PAIRINGS=()
	for pairing in $BENCH_ALL_PAIRINGS; do
		(($# == 0)) || [[ " c-c $* " == *" $pairing "* ]] || continue
		if bench_is_built "$pairing"; then
			BENCH_PAIRINGS+=("$pairing")
		elif (($#)); then
			die "$pairing needs a module of ours that is not built"
		fi
	done
}

bench_begin() {
	mkdir -p /out/bench
	BENCH_SAMPLES=$(mktemp "/out/bench/$(date +%Y%m%d-%H%M%S)-XXX.samples")
	bench_record run "protocol=${PROTOCOL_NAME// /_}" "kernel=$(</lab/kernel/stock/release)" \
		"server=${PROTOCOL_SIDES[0]}" "client=${PROTOCOL_SIDES[1]}" \
		"accelerator=$(image_make stock && qemu_accelerator stock)" "cpus=${VERBENA_CPUS:-1}"
	say "the samples go to $(host_path "$BENCH_SAMPLES")"
}

bench_record() {
	echo "$*" >>"$BENCH_SAMPLES"
}

bench_try_connect() {
	BENCH_FILE=$({ protocol_disconnect && protocol_connect "$1"; } 2>"$LAB_RUN/connect.log")
}

bench_cannot_connect() {
	cat "$LAB_RUN/connect.log" >&2
	die "cannot connect in the pairing $1"
}

bench_connect() {
	bench_try_connect "$1" || bench_cannot_connect "$1"
}

bench_prove() {
	assert_module server "${PROTOCOL_MODULES[0]}" "${1%-*}"
	assert_module client "${PROTOCOL_MODULES[1]}" "${1#*-}"
}

bench_work() {
	local labels=() sample

	while [[ $1 != -- ]]; do
		labels+=("$1")
		shift
	done
	protocol_work "${@:2}" | while read -r sample; do
		bench_record "${labels[@]}" "$sample"
	done
}
