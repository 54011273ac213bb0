#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Finding and reaching a target: discovery, addresses, and many sessions.

# shellcheck source=tests/selftests/iser/lib.sh
. /src/tests/selftests/iser/lib.sh

# Enough long names that the answer needs more than one PDU.
add_bare_targets() {
	local name tpg

	for name in "${@:2}"; do
		tpg=$LIO/iscsi/$name/tpgt_1
		mkdir -p "$tpg/np/$1"
		put_all "$tpg" "np/$1/iser=1" attrib/generate_node_acls=1 enable=1
	done
}

discovery() {
	local names padding before found

	printf -v padding '%0150d' 0
	names=("$ISER_IQN-$padding"-{10..45})
	iser_target_add --size 1
	call server add_bare_targets "$SERVER_IP:3260" "${names[@]}"
	iscsid_start

	before=$(rdma_messages)
	# iscsiadm misses a reply that arrives before its send has returned, with the kernel's modules
	# too. At a real-time priority, nothing on the guest's one CPU receives until it waits.
	found=$(on client chrt --fifo 1 \
		iscsiadm -m discovery -t sendtargets -p "$SERVER_IP" -I iser -o nonpersistent)
	assert_ge "$(rdma_messages)" $((before + 2)) "the target's count of RDMA messages"
	assert_eq "$(sort <<<"$found")" "$(printf "$SERVER_IP:3260,1 %s\n" "$ISER_IQN" "${names[@]}" | sort)" \
		"the list of targets"
	wait_until prints "" call server verbena connections state
	assert_undisturbed
}

# reachable PORTAL ADDRESS
reachable() {
	iser_target_add --size 1 --portal "$1"
	call client round_trip "$(quiet_login "$2")"
	assert_undisturbed
}

log_in_many() {
	local node=(iscsiadm -m node -T "$1" -p "$SERVER_IP" -I iser)

	"${node[@]}" -o new
	"${node[@]}" -o update -n node.session.nr_sessions -v "$2" -n 'node.conn[0].timeo.noop_out_interval' -v 0
	"${node[@]}" --login
}

open_disks() {
	local disk

	for disk in /dev/sd*; do
		true <"$disk"
		echo "$disk"
	done
}

has_disks() {
	(($(call client open_disks | wc -l) == $1))
}

many_sessions() {
	local count=8 disk jobs=()

	iser_target_add --size "$count"
	iscsid_start
	call client log_in_many "$ISER_IQN" "$count"
	wait_until has_disks "$count"
	for disk in $(call client open_disks); do
		jobs+=("--name=$disk" "--filename=$disk" "--offset=$((${#jobs[@]} / 3))m")
	done
	fio_verify --size=256k --bsrange=4k-32k --iodepth=8 "${jobs[@]}"
	assert_undisturbed
}

paired_case either discovery discovery
paired_case either ipv6 reachable "$SERVER_IP6" "$SERVER_IP6"
paired_case server any_ipv4 reachable 0.0.0.0 "$SERVER_IP"
paired_case server any_ipv6 reachable :: "$SERVER_IP6"
paired_case both many_sessions many_sessions
run_cases "$@"
