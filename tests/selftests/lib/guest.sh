# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Guest side of pairing.sh.

VERBENA=/sys/kernel/verbena

# prepare MODULE ours|c rxe|siw
#
# Loading takes seconds, so a module that the last case left is kept.
prepare() {
	local device

	mkdir -p /tmp/disks
	for device in /sys/class/infiniband/*; do
		[[ ${device##*/} == "$3"* ]] || soft_rdma_remove "$device"
	done
	soft_rdma_add "$3" eth0
	if [[ ! -d /sys/module/$1 ]] || ! (kmod_assert "$1" "$2") 2>/dev/null; then
		kmod_use "$1" "$2"
	fi
	forget_failures
}

forget_failures() {
	local failure last=0

	for failure in "$VERBENA"/failures/*; do
		((${failure##*/} < last)) || last=${failure##*/}
	done
	echo "$last" >/run/failures-seen
}

new_failures() {
	local failure

	for failure in "$VERBENA"/failures/*; do
		((${failure##*/} > $(</run/failures-seen))) || continue
		echo "$(<"$failure/protocol") $(<"$failure/peer"): $(<"$failure/stage"): $(<"$failure/cause")"
	done
}

# verbena devices|listeners|connections ATTRIBUTE...
#
# Prints a line for each directory of that kind, with those attributes.
verbena() {
	local directory name values

	for directory in "$VERBENA/$1"/*; do
		values=()
		for name in "${@:2}"; do
			values+=("$(<"$directory/$name")")
		done
		echo "${values[*]}"
	done
}

# checksum FILE
#
# Reads past the page cache, which on either end may be older than the disk.
checksum() {
	dd if="$1" bs=1M iflag=direct status=none | md5sum
}

# round_trip FILE [BLOCK-SIZE [COUNT]]
#
# Writes random blocks, one request at a time, and reads them back.
round_trip() {
	local blocks=("bs=${2:-128K}" "count=${3:-2}" status=none) data

	data=$(mktemp)
	dd if=/dev/urandom of="$data" iflag=fullblock "${blocks[@]}"
	dd if="$data" of="$1" oflag=direct conv=notrunc "${blocks[@]}"
	dd if="$1" iflag=direct "${blocks[@]}" | cmp - "$data"
	rm "$data"
}
