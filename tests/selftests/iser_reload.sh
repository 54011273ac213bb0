#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Loading, using and unloading the modules, again and again, leaves nothing behind.

# shellcheck source=tests/selftests/iser/lib.sh
. /src/tests/selftests/iser/lib.sh

resources() {
	rdma resource show
	echo /sys/kernel/verbena* /sys/kernel/config/verbena* /sys/module/verbena*
}

unload() {
	unload_module "$1" "${MODULE[$1]}"
}

cycles() {
	local guest round
	local -A before

	each_guest unload
	for guest in server client; do
		before[$guest]=$(call "$guest" resources)
	done
	for ((round = 0; round < $1; round++)); do
		each_guest prepare_guest rxe
		iser_target_add --size 1
		call client round_trip "$(quiet_login)"
		end_sessions
		assert_undisturbed
		each_guest unload
		for guest in server client; do
			wait_until prints "${before[$guest]}" call "$guest" resources
		done
	done
}

in_use() {
	local disk guest

	iser_target_add --size 1
	disk=$(quiet_login)
	for guest in $(our_guests); do
		assert_match "$(assert_fails on "$guest" rmmod "${MODULE[$guest]}" 2>&1)" "in use" "rmmod's message"
	done
	call client round_trip "$disk"
}

rounds=2
[[ ${LAB_KERNEL:-} != debug ]] || rounds=5
paired_case both cycles cycles $rounds
paired_case both in_use in_use
run_cases "$@"
