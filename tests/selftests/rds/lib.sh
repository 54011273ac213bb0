# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the RDS tests with real sockets source. It includes ../lib/pairing.sh.
#
# play MODULE.SCENARIO [SERVER-ADDRESS CLIENT-ADDRESS]
#	Runs a scenario in both guests: see play.py.
# set_ours NAME VALUE
#	Changes a setting in the guests that run our module.

# shellcheck source=tests/selftests/lib/pairing.sh
. /src/tests/selftests/lib/pairing.sh

# shellcheck disable=SC2034
declare -A MODULE=([server]=rds_rdma [client]=rds_rdma)

# The kernel's module leaks, and warns, when it is unloaded after it has received anything. So
# it stays, with its connections, until a reboot. This file names the pairing that has used it.
USED=$LAB_RUN/rds-pairing
LAB_RESET_HOOKS+=(leave_pairing)

# shellcheck disable=SC2154
enter_pairing() {
	[[ ! -e $USED || $(<"$USED") == "$pairing" ]] || leave_pairing
	# The kernel's module gives up on a peer after a second, which a busy host can take.
	each_guest call put /etc/modprobe.d/rds.conf "options rds_rdma rds_ib_retry_count=6"
}

leave_pairing() {
	local pairing guest

	[[ -e $USED ]] || return 0
	pairing=$(<"$USED")
	rm "$USED"
	for guest in $(our_guests); do
		unload_module "$guest" rds_rdma
	done
	health_check
	lab_reboot
}

# Only unloading ends a connection for good.
end_sessions() {
	[[ $pairing != ours-ours ]] || each_guest call kmod_unload rds_rdma
}

play() {
	[[ $pairing == ours-ours ]] || echo "$pairing" >"$USED"
	each_guest on env "MEETING_PLACE=$SERVER_IP_B" python3 -S /src/tests/selftests/rds/play.py \
		"$1" "$pairing" "${2:-$SERVER_IP}" "${3:-$CLIENT_IP}"
}

set_ours() {
	local guest

	for guest in $(our_guests); do
		if [[ $pairing == ours-ours ]]; then
			call "$guest" put "$SETTINGS/rds/$1" "$2"
		else
			set_for_case "$guest" "$SETTINGS/rds/$1" "$2"
		fi
	done
}
