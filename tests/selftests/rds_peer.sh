#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Our RDS transport against a scripted peer.

# shellcheck source=tests/selftests/lib/lib.sh
. /src/tests/selftests/lib/lib.sh
# shellcheck source=tests/selftests/lib/peer.sh
. /src/tests/selftests/lib/peer.sh

setup() {
	rdma_add server
	use_module server rds_rdma ours
	peer_start server "$SERVER_IP"
}

unload() {
	assert_module server rds_rdma ours
	unload_module server rds_rdma
	on server modprobe -r rds_tcp
	on server test ! -e /sys/module/verbena_core
}

peer_cases rds.faults
test_case unload unload
run_cases "$@"
