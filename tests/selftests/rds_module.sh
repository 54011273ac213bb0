#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# RDS within one guest: the kernel's own selftest, settings, and where sockets can be bound.

# shellcheck source=tests/selftests/rds/lib.sh
. /src/tests/selftests/rds/lib.sh

SYSCTL=/proc/sys/net/rds/ib

# kernel_selftest [OPTION...]
kernel_selftest() {
	local output

	tar -C /lab/kernel/linux-source-* -c tools/net/ynl tools/testing/selftests/net/{lib,rds} |
		tar -C "$LAB_SCRATCH" -x
	rdma_remove server
	output=$(on -t 1800 server python3 "$LAB_SCRATCH/tools/testing/selftests/net/rds/test.py" -T rdma "$@")
	assert_match "$output" $'\nok 1 rds selftest rdma\n' "the selftest's output"
	assert_module server rds_rdma ours
}

sysctls() {
	assert_eq "$(on server ls $SYSCTL)" "$(on client ls $SYSCTL)" "the list of sysctls"
	assert_eq "$(on server ls /sys/module/rds_rdma/parameters)" \
		"$(on client ls /sys/module/rds_rdma/parameters)" "the list of parameters"
	call server put $SYSCTL/max_recv_wr 100
	assert_fails call server put $SYSCTL/max_recv_wr 0
	assert_eq "$(on server cat "$SETTINGS/rds/max_recv_wr")" 100 "the setting"
	reload server rds_ib_retry_count=3
	assert_eq "$(on server cat "$SETTINGS/rds/retry_count")" 3 "the setting after loading"
}

# pings LOCAL PEER
#
# Sends a ping, and fails if the socket cannot be bound.
pings() {
	PYTHONPATH=/src/tests/peer python3 -S -c 'import sys, sockets
sockets.Socket(sys.argv[1], 0).post(b"", (sys.argv[2], 0))' "$@"
}

unbindable() {
	assert_match "$(assert_fails call server pings "$1" "$CLIENT_IP" 2>&1)" 'Cannot assign' "the error"
}

nobody_listens() {
	unbindable "$SERVER_IP_B"
	unload_module client rds_rdma
	call server pings "$SERVER_IP" "$CLIENT_IP"
	wait_until has_failure server "^rds $CLIENT_IP:18634: connect: nobody is listening$"
}

resources() {
	rdma resource show | cut -d : -f 3
}

# The core stays, for another transport.
unload() {
	local before

	use_module server rpcrdma ours
	unload_module server rds_rdma
	before=$(call server resources)
	reload server
	play operations.transfers
	assert_ne "$(call server resources)" "$before" "the resources in use"
	unload_module server rds_rdma
	wait_until prints "$before" call server resources
	unload_module server rpcrdma
}

paired_case server kernel_selftest kernel_selftest
paired_case server kernel_selftest_with_loss kernel_selftest --loss 1
paired_case server sysctls sysctls
paired_case server nobody_listens nobody_listens
paired_case both unload unload
needs_debug_kernel
RDMA_DRIVER=siw paired_case server iwarp unbindable "$SERVER_IP"
run_cases "$@"
