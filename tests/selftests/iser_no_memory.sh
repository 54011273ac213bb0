#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# With no memory for new handles or receives, a connection goes on with its reserve.

# shellcheck source=tests/selftests/iser/lib.sh
. /src/tests/selftests/iser/lib.sh

# starved GUEST
starved() {
	local disk

	iser_target_add --size 4
	disk=$(quiet_login node.session.cmds_max=256 node.session.queue_depth=128)
	call client put "/sys/block/${disk##*/}/queue/nomerges" 2
	fio_starved "$1" "$disk"
	assert_undisturbed
}

if [[ ${LAB_KERNEL:-} == debug ]]; then
	paired_case server target starved server
	paired_case client initiator starved client
fi
run_cases "$@"
