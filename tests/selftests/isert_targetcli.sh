#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The target, set up as its users do it.

# shellcheck source=tests/selftests/iser/lib.sh
. /src/tests/selftests/iser/lib.sh

TPG=/iscsi/$ISER_IQN/tpg1

# One run for all commands, since it takes seconds to start. Its status then says
# nothing about them, so callers check their effect. It will not start without a D-Bus.
targetcli() {
	# shellcheck disable=SC2016
	printf '%s\n' "set global auto_save_on_exit=false auto_add_default_portal=false" "$@" exit |
		on -i server dbus-run-session -- sh -c 'DBUS_SYSTEM_BUS_ADDRESS=$DBUS_SESSION_BUS_ADDRESS targetcli'
}

assert_serves() {
	assert_module server ib_isert ours
	assert_eq "$(call server verbena listeners protocol address state)" \
		"isert $SERVER_IP:3260 listening" "the list of listeners"
	disk=$(quiet_login)
}

life_cycle() {
	local disk sum saved=/tmp/disks/saveconfig.json

	select_module server ib_isert ours
	targetcli "/backstores/fileio create disk /tmp/disks/a 1M" \
		"/iscsi create $ISER_IQN" \
		"$TPG/luns create /backstores/fileio/disk" \
		"$TPG/acls create $ISER_INITIATOR" \
		"$TPG/portals create $SERVER_IP" \
		"$TPG/portals/$SERVER_IP:3260 enable_iser true" \
		"saveconfig $saved"
	assert_serves
	call client round_trip "$disk"
	sum=$(call client checksum "$disk")
	iser_logout

	targetcli "clearconfig confirm=true"
	assert_eq "$(call server verbena listeners address)" "" "the list of listeners"
	unload_module server ib_isert

	on server targetctl restore "$saved"
	assert_serves
	assert_eq "$(call client checksum "$disk")" "$sum" "the restored disk's sum"
	iser_logout

	targetcli "$TPG/portals/$SERVER_IP:3260 enable_iser false"
	assert_eq "$(call server verbena listeners address)" "" "the list of listeners"
	assert_eq "$(login_status tcp)" 0 "the status of a login over TCP"
}

# The warning comes once for each load of the module.
protection() {
	local disk

	reload server
	iser_target_add --size 1
	call server put "$(iser_tpg)/attrib/t10_pi" 1
	call server put "$(iser_tpg)/attrib/fabric_prot_type" 1
	disk=$(quiet_login)
	assert_match "$(kernel_log server)" "T10-PI is not supported" "the log"
	assert_match "$(on client sg_inq "$disk")" "Protect=0" "the disk's inquiry data"
	call client round_trip "$disk"
	assert_undisturbed
}

paired_case server life_cycle life_cycle
paired_case server t10_pi protection
run_cases "$@"
