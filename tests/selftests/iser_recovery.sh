#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The initiator carries on after errors: pings, aborts, resets, and lost targets and links.

# shellcheck source=tests/selftests/iser/lib.sh
. /src/tests/selftests/iser/lib.sh

PATIENT=node.session.timeo.replacement_timeout=600

await_session() {
	wait_until prints "$1" call client session_of "$disk" state
}

has_rdma_messages() {
	(($(rdma_messages) >= $1))
}

pings() {
	local disk

	iser_target_add --size 1
	disk=$(iser_login 'node.conn[0].timeo.noop_out_interval=1' 'node.conn[0].timeo.noop_out_timeout=60')
	# libiscsi sends no ping until the last is answered.
	wait_until has_rdma_messages $(($(rdma_messages) + 3))
	call client round_trip "$disk"
	assert_undisturbed
}

lun_reset() {
	local disk

	iser_target_add --size 4 --backing /tmp/disks/a
	disk=$(quiet_login "$PATIENT")
	churn_start "$disk"
	on client sg_reset --device --no-escalate "$disk"
	assert_eq "$(on server cat /sys/kernel/config/target/core/fileio_0/disk/statistics/scsi_tgt_dev/resets)" \
		1 "the target's count of resets"
	await_io "$disk"
	churn_stop /tmp/disks/a
}

# delay_disk MILLISECONDS
#
# Makes /dev/mapper/slow, or changes its delay.
delay_disk() {
	local table="0 8192 delay /dev/ram0 0 $1"

	if [[ -e /dev/mapper/slow ]]; then
		dmsetup reload slow --table "$table"
		dmsetup --noudevsync resume slow
	else
		modprobe brd rd_nr=1 rd_size=4096
		modprobe dm_delay
		dmsetup --noudevsync create slow --table "$table"
		dmsetup mknodes
	fi
}

has_aborted() {
	[[ $(kernel_log server) == *"ABORT_TASK: Found referenced"* ]]
}

abort() {
	local disk transfer

	call server delay_disk 0
	iser_target_add --backing /dev/mapper/slow
	disk=$(quiet_login "$PATIENT" node.session.err_timeo.abort_timeout=60)
	call client round_trip "$disk"
	call client put "/sys/block/${disk##*/}/device/timeout" 1

	call server delay_disk 6000
	call client round_trip "$disk" &
	transfer=$!
	wait_until has_aborted
	call server delay_disk 0
	wait "$transfer"
	assert_stored "$disk" /dev/ram0
	assert_undisturbed

	iser_logout
	iser_target_remove
	on server dmsetup --noudevsync remove --retry slow
	on server rm -f /dev/mapper/slow
}

# outage BREAK-COMMAND MEND-COMMAND CAUSE
outage() {
	local disk

	iser_target_add --size 4 --backing /tmp/disks/a
	disk=$(quiet_login "$PATIENT")
	churn_start "$disk"
	eval "$1"
	await_session FAILED
	eval "$2"
	await_session LOGGED_IN
	await_io "$disk"
	churn_stop /tmp/disks/a
	[[ $pairing != *-ours ]] || has_failure client "^iser $SERVER_IP:3260: transfer: $3"
}

target_returns() {
	outage iser_target_remove "iser_target_add --backing /tmp/disks/a" "the peer disconnected"
}

adapter_returns() {
	outage "rdma_remove client" "rdma_add client" "the adapter was removed"
}

# revive_link GUEST LINK
#
# A link that goes down takes rxe's management queue pair with it, for good.
revive_link() {
	rdma_remove "$1" "rxe${2#eth}"
	on "$1" ip link set "$2" up
	rdma_add "$1" rxe "$2"
}

# The session is idle and has no pings, so no timeout can be what ends it. rxe stops its
# queue pairs just before it reports the port, so either may be given as the cause.
link_down() {
	local disk guest

	iser_target_add --size 1
	disk=$(quiet_login "$PATIENT")
	for guest in server client; do
		on $guest ip link set eth0 down
		wait_until has_failure $guest ": transfer: .*(the link was lost|the port went down)"
		assert_eq "$(call $guest verbena devices ports ports_active)" "1 0" "the count of ports"
	done
	wait_until prints "" call server verbena connections state
	each_guest revive_link eth0
	call client round_trip "$disk"
}

# The new adapter numbers its queue pairs as the old one did, and the target has not
# heard that the old connection is gone.
stale_connection() {
	local disk iscsid

	rdma_remove client
	rdma_add client
	iser_target_add --size 1
	disk=$(quiet_login "$PATIENT")
	# Or its first tries would use up that number.
	iscsid=$(call client session_of "$disk" creator)
	on client kill -STOP "$iscsid"
	on client tc qdisc add dev eth0 root netem loss 100%
	rdma_remove client
	rdma_add client
	on client tc qdisc delete dev eth0 root
	on client kill -CONT "$iscsid"

	call client round_trip "$disk"
	assert_ge "$(call client verbena connections stale_retries)" 1 "the count of stale retries"
}

# multipath_add DISK DISK
#
# With no queue_if_no_path, so that losing both paths would show as an error.
multipath_add() {
	modprobe -a dm_multipath dm_service_time
	dmsetup --noudevsync create paths --table \
		"0 $(blockdev --getsz "$1") multipath 0 0 1 1 service-time 0 2 0 $1 $2"
	dmsetup mknodes
}

has_path_states() {
	[[ $(on client dmsetup status paths) =~ \ $1\ .*\ $2\  ]]
}

multipath() {
	local first second hasty=node.session.timeo.replacement_timeout=1

	each_guest rdma_add rxe eth1
	iser_target_add --size 4 --backing /tmp/disks/a --portal "$SERVER_IP" --portal "$SERVER_IP_B"
	first=$(quiet_login "$SERVER_IP" $hasty)
	second=$(quiet_login "$SERVER_IP_B" $hasty)
	call client multipath_add "$first" "$second"
	churn_start /dev/dm-0
	await_io "$first"
	await_io "$second"

	on client ip link set eth1 down
	wait_until has_path_states A F
	await_io "$first"
	churn_stop /tmp/disks/a

	revive_link client eth1
	on client dmsetup --noudevsync remove --retry paths
	end_sessions
	each_guest rdma_remove rxe1
}

paired_case client pings pings
paired_case either lun_reset lun_reset
paired_case client target_returns target_returns
paired_case client adapter_returns adapter_returns
paired_case both link_down link_down
paired_case client stale_connection stale_connection
paired_case client multipath multipath
needs_debug_kernel
paired_case either abort abort
run_cases "$@"
