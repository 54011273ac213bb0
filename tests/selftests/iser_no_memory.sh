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
	call "$1" starve_caches
	defer call "$1" feed_caches

	fio_verify --name=small --filename="$disk" --size=1m --bs=4k --iodepth=128 \
		--name=large --stonewall --filename="$disk" --size=2m --bs=32k --iodepth=64
	assert_ge "$(call "$1" refused_allocations)" 1 "the number of refused allocations"
	assert_undisturbed
}

if [[ ${LAB_KERNEL:-} == debug ]]; then
	paired_case server target starved server
	paired_case client initiator starved client
fi
run_cases "$@"
