# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# A workload that checks its data. BACKING is the disk's file or device in the server.
#
# every_size BACKING
#	A whole case: from 512 B to 4 MiB, at depths from 1 to 128, on a new target.

every_size() {
	local disk

	iser_target_add --size "$SIZES_MIB" --backing "$1"
	call server put "$(iser_tpg)/attrib/default_cmdsn_depth" 128
	disk=$(quiet_login node.session.cmds_max=256 node.session.queue_depth=128)
	assert_match "$(on client iscsiadm -m session)" '^iser: ' "the session"
	assert_eq "$(on client blockdev --getsize64 "$disk")" $((SIZES_MIB << 20)) "the disk's size"
	assert_eq "$(on client cat "/sys/block/${disk##*/}/device/queue_depth")" 128 "the queue's depth"

	# Merging would turn a deep queue of small requests into a shallow one.
	call client put "/sys/block/${disk##*/}/queue/nomerges" 2
	fio_sizes "$disk"
	assert_stored "$disk" "$1"
	iser_logout
	wait_until on client test ! -e "$disk"
	assert_undisturbed
}
