#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Our NFS server against a scripted client.

# shellcheck source=tests/selftests/lib/lib.sh
. /src/tests/selftests/lib/lib.sh
# shellcheck source=tests/selftests/lib/peer.sh
. /src/tests/selftests/lib/peer.sh

setup() {
	rdma_add server
	use_module server rpcrdma ours
	nfs_serve
	peer_start server "$SERVER_IP" "$NFS_EXPORT"
}

peer_cases svcrdma.{chunks,faults}
test_case unload peer_unload rpcrdma
run_cases "$@"
