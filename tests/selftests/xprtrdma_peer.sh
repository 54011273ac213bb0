#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Our NFS client against a scripted server.

# shellcheck source=tests/selftests/lib/lib.sh
. /src/tests/selftests/lib/lib.sh
# shellcheck source=tests/selftests/lib/peer.sh
. /src/tests/selftests/lib/peer.sh

setup() {
	rdma_add server
	use_module server rpcrdma ours
	nfs_serve --tcp
	# The peer's own connection to nfsd has no reserved port.
	on server exportfs -o rw,no_root_squash,no_subtree_check,fsid=root,insecure "$SERVER_IP:$NFS_EXPORT"
	peer_start server "$SERVER_IP" "$NFS_EXPORT"
}

peer_cases xprtrdma.replies
test_case unload peer_unload rpcrdma
run_cases "$@"
