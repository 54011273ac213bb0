#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Data arrives intact: every size and depth, both back ends, and a file system.

# shellcheck source=tests/selftests/iser/lib.sh
. /src/tests/selftests/iser/lib.sh

ext4() {
	local disk

	iser_target_add --size 16 --backing /dev/ram0
	disk=$(quiet_login)
	call client ext4_round_trip "$disk"
	on server e2fsck -fn /dev/ram0
	assert_undisturbed
}

# Immediate data stays in its receive buffer, where pscsi could not take it from.
passthrough() {
	iser_target_add --size 8 --backing pscsi
	call client round_trip "$(quiet_login)" 4K 4
	assert_undisturbed
}

paired_case either file every_size /tmp/disks/a
paired_case server block every_size /dev/ram0
[[ ${LAB_KERNEL:-} == debug ]] || paired_case server pscsi passthrough
paired_case either ext4 ext4
run_cases "$@"
