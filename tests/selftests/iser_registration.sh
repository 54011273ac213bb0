#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The data test where the target must register its buffers for RDMA Read: on iWARP,
# and with ib_core.force_mr.

# shellcheck source=tests/selftests/iser/lib.sh
. /src/tests/selftests/iser/lib.sh

memory_regions() {
	on server rdma resource show | sed -E 's/.* mr ([0-9]+).*/\1/'
}

forced() {
	iser_target_add --size 1
	quiet_login
	assert_ge "$(memory_regions)" 2 "the number of memory regions in the target"
	end_sessions
	every_size /tmp/disks/a
}

on_siw() {
	assert_eq "$(on client ls /sys/class/infiniband)" siw0 "the list of adapters"
	every_size /tmp/disks/a
}

if [[ ${LAB_KERNEL:-} == debug ]]; then
	RDMA_DRIVER=siw paired_case either siw on_siw
fi

boot_options --append ib_core.force_mr=1
paired_case server force_mr forced
run_cases "$@"
