#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Requests of awkward shapes: unaligned, in many segments, and very large.

# shellcheck source=tests/selftests/iser/lib.sh
. /src/tests/selftests/iser/lib.sh

# A block back end is the one that minds where in a page its data starts.
scattered() {
	local disk

	iser_target_add --size 2 --backing /dev/ram0
	call server put "$(iser_tpg)/param/InitialR2T" No
	disk=$(quiet_login)
	on client python3 -S /src/tests/selftests/iser/scatter.py "$disk"
	assert_stored "$disk" /dev/ram0
	assert_undisturbed
}

commands_at_target() {
	on server cat "$(iser_tpg)/lun/lun_0/statistics/scsi_tgt_port/in_cmds"
}

# A command has one key, and rxe promises only 512 pages for that. One may be needed
# for a buffer that starts within a page.
largest_from_kernel() {
	local disk queue kib before

	reload client max_sectors=16384
	iser_target_add --size 8 --backing /tmp/disks/a
	disk=$(quiet_login)
	queue=/sys/block/${disk##*/}/queue
	kib=$(on client cat "$queue/max_hw_sectors_kb")
	assert_ge "$kib" $((511 * 4)) "the largest request in KiB"
	call client put "$queue/max_sectors_kb" "$kib"

	before=$(commands_at_target)
	call client round_trip "$disk" "${kib}K" 1
	assert_eq $(($(commands_at_target) - before)) 2 "the commands for a write and a read of $kib KiB"
	call client round_trip "$disk" 8M 1
	assert_stored "$disk" /tmp/disks/a
	assert_undisturbed
}

# User space has no such limit.
largest_from_libiscsi() {
	local sum

	iser_target_add --size 8 --backing /tmp/disks/a
	sum=$(on client python3 -S /src/tests/selftests/iser/one_command.py \
		"iser://$SERVER_IP/$ISER_IQN/0" $((8 << 20)))
	assert_eq "$(call server checksum /tmp/disks/a)" "$sum  -" "the backing store's sum"
	assert_undisturbed
}

paired_case either scattered scattered
paired_case either 8MiB_request largest_from_kernel
paired_case server 8MiB_command largest_from_libiscsi
run_cases "$@"
