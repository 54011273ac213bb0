# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the tests with real programs source, in place of ../lib/lib.sh.
#
# paired_case ENDS NAME FUNCTION [ARGUMENT...]
#	Declares PAIRING.NAME for these pairings. VERBENA_PAIRINGS replaces them with
#	those of its own that match the pattern.
#		ENDS		pairings			pattern
#		target		ours-c				ours-*
#		served		ours-c ours-ours		ours-*
#		initiator	c-ours				*-ours
#		either		ours-c c-ours ours-ours		*
#		both		ours-ours			ours-ours
#	The function starts with rxe0 in both guests, the modules of $pairing loaded,
#	and no targets or sessions. It must undo what else it changes.
#	With RDMA_DRIVER=siw set for the declaration, it has siw0 instead.
# our_guests
#	Prints the guests that run our modules in $pairing.
# reload GUEST [PARAMETER=VALUE...]
#	Loads that guest's module of $pairing afresh, for this case only.
# set_for_case GUEST FILE VALUE
#	Writes an attribute, and restores it after the case.
# failures GUEST
#	Prints the core's failures since the case began, as the log would.
# has_failure GUEST REGEX
# assert_undisturbed
#	No connection has failed. libiscsi would hide that, by logging in again.
# quiet_login [PORTAL] [SETTING=VALUE...]
#	iser_login without pings, which add to counts and time out behind bulk data.
# rdma_messages
#	Prints how many messages the server's adapter has received.
# login_status TRANSPORT [PORTAL] [SETTING=VALUE...]
#	Tries once to log in, and prints iscsiadm's status. It leaves no session.
#
# A backing file goes in /tmp/disks, which is emptied after each case.
# guest.sh has the functions for "call", and io.sh the workloads.

# shellcheck source=tests/selftests/lib/lib.sh
. /src/tests/selftests/lib/lib.sh
# shellcheck source=tests/selftests/iser/io.sh
. /src/tests/selftests/iser/io.sh
guest_library /src/tests/selftests/iser/guest.sh

# shellcheck disable=SC2034
SETTINGS=/sys/kernel/config/verbena
declare -A MODULE=([server]=ib_isert [client]=ib_iser)

paired_case() {
	local defaults wanted each

	case $1 in
	target) defaults=(ours-c) wanted='^ours-' ;;
	served) defaults=(ours-c ours-ours) wanted='^ours-' ;;
	initiator) defaults=(c-ours) wanted='-ours$' ;;
	either) defaults=(ours-c c-ours ours-ours) wanted=. ;;
	both) defaults=(ours-ours) wanted=ours-ours ;;
	*) die "paired_case: unknown ends '$1'" ;;
	esac
	for each in $(pairings "${defaults[@]}"); do
		[[ ! $each =~ $wanted ]] || test_case "$each.$2" in_pairing "$each" "${RDMA_DRIVER:-rxe}" "${@:3}"
	done
}

kind_on() {
	if [[ $1 == server ]]; then echo "${pairing%-*}"; else echo "${pairing#*-}"; fi
}

prepare_guest() {
	call "$1" prepare "${MODULE[$1]}" "$(kind_on "$1")" "$2"
}

in_pairing() {
	pairing=$1

	each_guest prepare_guest "$2"
	"${@:3}"
	defer end_sessions
}

end_sessions() {
	call client log_out_of_all
	call server remove_targets
}

our_guests() {
	[[ $pairing != ours-* ]] || echo server
	[[ $pairing != *-ours ]] || echo client
}

reload() {
	use_module "$1" "${MODULE[$1]}" "$(kind_on "$1")" "${@:2}"
	call "$1" forget_failures
	defer unload_module "$1" "${MODULE[$1]}"
}

set_for_case() {
	defer call "$1" put "$2" "$(on "$1" cat "$2")"
	call "$1" put "$2" "$3"
}

failures() {
	call "$1" new_failures
}

has_failure() {
	local recorded

	recorded=$(failures "$1")
	echo "failures on $1: $recorded"
	grep -qE -- "$2" <<<"$recorded"
}

assert_undisturbed() {
	local guest

	for guest in $(our_guests); do
		assert_eq "$(failures "$guest")" "" "the list of failures on $guest"
	done
	[[ $(kernel_log client) != *"detected conn error"* ]] || fail "libiscsi saw a connection fail"
}

# shellcheck disable=SC2120
quiet_login() {
	iser_login "$@" 'node.conn[0].timeo.noop_out_interval=0' 'node.conn[0].timeo.noop_out_timeout=0'
}

rdma_messages() {
	on server cat /sys/class/infiniband/rxe0/ports/1/hw_counters/rdma_recvs
}

login_status() {
	local transport=$1 portal=$SERVER_IP
	shift

	if (($#)) && [[ $1 != *=* ]]; then
		portal=$1
		shift
	fi
	iscsid_start
	call client try_login "$transport" "$ISER_IQN" "$(iser_portal "$portal")" "$@"
}
