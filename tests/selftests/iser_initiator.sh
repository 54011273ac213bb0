#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What users see of the initiator: attributes, parameters, and why a connect failed.

# shellcheck source=tests/selftests/iser/lib.sh
. /src/tests/selftests/iser/lib.sh

# Prints every attribute with its value. Three values never repeat, and the C module does
# not set max_recv_dlength from what login settled.
interface() {
	local file value

	for file in /sys/class/iscsi_{transport/iser,session/*,connection/*,host/*}/* \
		/sys/class/scsi_host/*/{proc_name,cmd_per_lun,sg_tablesize} /sys/module/ib_iser/parameters/*; do
		[[ -f $file && $file != */uevent ]] || continue
		value=
		[[ $file == */@(handle|creator|exp_statsn|max_recv_dlength) ]] || read -r value 2>/dev/null <"$file" || true
		echo "$file=$value"
	done | sed -E 's,(session|connection|host)[0-9:]+/,\1N/,'
	stat -c '%n %a' /sys/module/ib_iser/parameters/*
}

interface_of() {
	use_module client ib_iser "$1" >&2
	iser_login >&2
	call client interface
	iser_logout
}

same_interface() {
	local c ours

	iser_target_add --size 1
	c=$(interface_of c)
	ours=$(interface_of ours)
	assert_match "$c" "iser/caps=0x" "the C module's interface"
	assert_eq "$(diff <(echo "$c") <(echo "$ours") || true)" "" "the difference from C"
}

pi_enable() {
	select_module client ib_iser ours
	assert_match "$(assert_fails on client modprobe ib_iser pi_enable=1 2>&1)" "not supported" "modprobe's message"
	assert_match "$(kernel_log client)" "T10-PI is not supported: .*pi_enable" "the log"
	on client test ! -e /sys/class/iscsi_transport/iser
}

always_register() {
	local disk keys

	reload client always_register=N
	assert_match "$(kernel_log client)" "always_register=N is ignored" "the log"
	iser_target_add --size 1
	disk=$(quiet_login)
	call client round_trip "$disk" 4k
	keys=$(on client rdma resource show pd)
	assert_match "$keys" "verbena_core" "the list of protection domains"
	[[ $keys != *unsafe_global_rkey* ]] || fail "there is a key to all of memory: $keys"
}

# unreachable ADDRESS:PORT STAGE CAUSE
unreachable() {
	iser_target_add --size 1
	assert_ne "$(login_status iser "$1")" 0 "iscsiadm's status"
	wait_until has_failure client "^iser $1: $2: $3$"
	assert_match "$(kernel_log client)" "iser $1: $2: $3" "the log"
	wait_until prints "" call client verbena connections state
}

# open-iscsi cannot pass an address to iSER, so the route is what chooses.
source_address() {
	local chosen=192.0.2.99

	on client ip address add $chosen/24 dev eth0
	defer on client ip address delete $chosen/24 dev eth0
	on client ip route add "$SERVER_IP" dev eth0 src $chosen
	iser_target_add --size 1
	call client round_trip "$(quiet_login)"
	assert_match "$(call client verbena connections local)" "^$chosen:" "the initiator's address"
	assert_match "$(on server rdma resource show cm_id)" "dst-addr $chosen:" "the target's connections"
	iser_logout
}

paired_case both same_interface same_interface
paired_case client pi_enable pi_enable
paired_case client always_register always_register
paired_case client no_adapter unreachable "$SERVER_IP_B:3260" address "no RDMA device for that address"
paired_case client no_route unreachable 203.0.113.1:3260 address "no route to that address"
paired_case client no_listener unreachable "$SERVER_IP:3261" connect "nobody is listening"
paired_case client source_address source_address
run_cases "$@"
