#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Portals and their connections, as adapters, addresses, links and targets come and go.

# shellcheck source=tests/selftests/iser/lib.sh
. /src/tests/selftests/iser/lib.sh

await_listener() {
	wait_until prints "$1" call server verbena listeners state waiting_for
}

assert_serves() {
	await_listener "listening nothing"
	call client round_trip "$(quiet_login "$@")"
}

# before_adapter PORTAL
before_adapter() {
	rdma_remove server
	iser_target_add --size 1 --portal "$1"
	await_listener "waiting adapter"
	assert_match "$(kernel_log server)" "isert $1:3260: waiting for its adapter" "the log"
	rdma_add server
	assert_serves
}

# before_address ADDRESS PREFIX-LENGTH
before_address() {
	local address=("$1/$2" dev eth0)

	iser_target_add --size 1 --portal "$1"
	await_listener "waiting address"
	on server ip address add "${address[@]}"
	assert_serves "$1"
	iser_logout
	on server ip address delete "${address[@]}"
	await_listener "waiting address"
}

busy_session() {
	iser_target_add --size 4 --backing /tmp/disks/a
	disk=$(quiet_login node.session.timeo.replacement_timeout=600)
	churn_start "$disk"
}

adapter_returns() {
	busy_session
	rdma_remove server
	assert_eq "$(call server verbena connections state)" "" "the list of connections"
	assert_eq "$(call server verbena devices name)" "" "the list of devices"
	has_failure server "^isert $CLIENT_IP:[0-9]+: transfer: the adapter was removed"
	await_listener "waiting adapter"

	rdma_add server
	await_listener "listening nothing"
	await_io "$disk"
	churn_stop /tmp/disks/a
}

endless_load() {
	fio --name=load --filename="$1" --thread --ioengine=libaio --direct=1 --rw=randrw \
		--bsrange=4k-256k --iodepth=32 --time_based --runtime=1h
}

deleted_under_load() {
	local disk load

	iser_target_add --size 16
	disk=$(quiet_login node.session.timeo.replacement_timeout=1)
	assert_fails call client endless_load "$disk" &
	load=$!
	await_io "$disk"
	iser_target_remove
	wait "$load"
	wait_until prints "" call server verbena connections state
	assert_eq "$(call server verbena listeners state)" "" "the list of listeners"
	assert_eq "$(call server verbena devices receive_pool_size)" 0 "the receive pool"
	unload_module server ib_isert
}

paired_case server before_adapter before_adapter "$SERVER_IP"
paired_case server wildcard_before_adapter before_adapter 0.0.0.0
paired_case server before_address before_address 192.0.2.77 24
paired_case server adapter_returns adapter_returns
paired_case server deleted_under_load deleted_under_load
run_cases "$@"
