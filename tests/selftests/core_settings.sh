#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Settings take what people type, refuse the rest, and are all documented.

# shellcheck source=tests/selftests/iser/lib.sh
. /src/tests/selftests/iser/lib.sh

LIMIT=$SETTINGS/core/cache_limit

# type_in FILE TEXT
#
# Prints the error, if any, and then the value. TEXT may have escapes such as \n.
type_in() {
	local error

	error=$({ printf %b "$2" >"$1" || true; } 2>&1)
	echo "${error:+${error##*: }, }$(<"$1")"
}

good_values() {
	local each

	set_for_case server $LIMIT 1
	for each in 4096=4096 '8192\n=8192' '  12 \n=12' '\t7\r\n=7' 64k=65536 64K=65536 '3M\n=3145728' \
		2g=2147483648 0x10=16 0=0 1T=1099511627776; do
		assert_eq "$(call server type_in $LIMIT "${each%=*}")" "${each#*=}" "the result of '${each%=*}'"
	done
}

# refuses FILE OLD-VALUE TEXT...
refuses() {
	local text

	for text in "${@:3}"; do
		assert_eq "$(call server type_in "$1" "$text")" "Invalid argument, $2" "the result of '$text'"
	done
}

bad_values() {
	local bad=('\n' lots -1 1.5 '1 2' 12x 64kk k 0x '\xff' 2T 18446744073709551617 16E 0x10000000000000001)

	set_for_case server $LIMIT 777
	refuses $LIMIT 777 "${bad[@]}"
	assert_eq "$(kernel_log server | grep -c "cache_limit takes a value from 0 to 1099511627776")" \
		${#bad[@]} "the number of complaints"
	refuses $SETTINGS/isert/login_timeout 15 0 301
	assert_match "$(kernel_log server)" "login_timeout takes a value from 1 to 300" "the log"
}

# one_value GUEST PARAMETER FIRST SECOND THIRD
one_value() {
	local parameter=/sys/module/${MODULE[$1]}/parameters/$2 setting=$SETTINGS/${MODULE[$1]#ib_}/$2

	reload "$1" "$2=$3"
	assert_eq "$(on "$1" cat "$parameter" "$setting" | xargs)" "$3 $3" "$2 after loading"
	call "$1" put "$setting" "$4"
	assert_eq "$(on "$1" cat "$parameter")" "$4" "the parameter"
	call "$1" put "$parameter" "$5"
	assert_eq "$(on "$1" cat "$setting")" "$5" "the setting"
	assert_eq "$(call "$1" type_in "$parameter" 0)" "Invalid argument, $5" "the result of 0"

	unload_module "$1" "${MODULE[$1]}"
	assert_fails on "$1" modprobe "${MODULE[$1]}" "$2=0"
	assert_match "$(kernel_log "$1")" "$2 takes a value from" "the log"
}

debug_level() {
	iser_target_add --size 1
	login_status iser
	[[ $(kernel_log server) != *"logged in"* ]] || fail "a login was logged at level 0"
	set_for_case server /sys/module/ib_isert/parameters/debug_level 1
	login_status iser
	assert_match "$(kernel_log server)" "$CLIENT_IP:[0-9]+: logged in" "the log"
}

# Reads every attribute, and prints its name as the documentation would.
attributes() {
	local file

	find /sys/kernel/verbena /sys/kernel/config/verbena -type f | while read -r file; do
		[[ $(<"$file") != *$'\n'* ]] || die "$file has more than one line"
		echo "$file"
	done | sed -E 's,/[0-9]+/,/<id>/,'
}

documented() {
	local present described

	iser_target_add --size 1
	quiet_login
	# Puts an entry among the failures.
	ISER_IQN=$ISER_IQN-none login_status iser
	wait_until has_failure server "login rejected"

	use_module server rpcrdma ours
	defer unload_module server rpcrdma
	use_module server rds_rdma ours
	defer unload_module server rds_rdma
	present=$({ call server attributes && call client attributes; } | sort -u)
	described=$(grep -rh '^What:' /src/Documentation/ABI | awk '{ print $2 }' |
		grep -E '^/sys/kernel/(verbena/.*/<id>|config/verbena/[^/]+)/[^/]+$' | sort -u)
	assert_eq "$(comm -23 <(echo "$present") <(echo "$described"))" "" "the list of undocumented attributes"
	assert_eq "$(comm -13 <(echo "$present") <(echo "$described"))" "" "the list of missing attributes"
}

paired_case server good_values good_values
paired_case server bad_values bad_values
paired_case server sg_tablesize one_value server sg_tablesize 256 512 1024
paired_case client max_sectors one_value client max_sectors 256 512 2048
paired_case server debug_level debug_level
paired_case both documented documented
run_cases "$@"
