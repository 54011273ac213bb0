# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Cases between two guests' modules. It includes lib.sh and io.sh. The protocol defines
# the array MODULE, with each guest's module, and end_sessions, which follows each case.
# It may define enter_pairing, which comes before each.
#
# paired_case ENDS NAME FUNCTION [ARGUMENT...]
#	Declares PAIRING.NAME for these pairings. VERBENA_PAIRINGS replaces them with
#	those of its own that match the pattern.
#		ENDS		pairings			pattern
#		server		ours-c				ours-*
#		served		ours-c ours-ours		ours-*
#		client		c-ours				*-ours
#		either		ours-c c-ours ours-ours		*
#		both		ours-ours			ours-ours
#	The function starts with rxe0 in both guests, the modules of $pairing loaded,
#	and nothing served. It must undo what else it changes.
#	With RDMA_DRIVER=siw set for the declaration, it has siw0 instead.
# by_pairing FUNCTION
#	Declares the function's paired cases one pairing after another, so that the
#	modules are seldom changed.
# our_guests
#	Prints the guests that run our modules in $pairing.
# reload GUEST [PARAMETER=VALUE...]
#	Loads that guest's module of $pairing afresh, for this case only.
# set_for_case GUEST FILE VALUE
#	Writes an attribute, and restores it after the case.
# failures GUEST
#	Prints the core's failures since the case began, as the log would.
# has_failure GUEST REGEX
# assert_no_failure
#
# guest.sh has the functions for "call".

# shellcheck source=tests/selftests/lib/lib.sh
. /src/tests/selftests/lib/lib.sh
# shellcheck source=tests/selftests/lib/io.sh
. /src/tests/selftests/lib/io.sh

guest_library /src/tests/selftests/lib/guest.sh

# shellcheck disable=SC2034
SETTINGS=/sys/kernel/config/verbena

paired_case() {
	local defaults wanted each

	case $1 in
	server) defaults=(ours-c) wanted='^ours-' ;;
	served) defaults=(ours-c ours-ours) wanted='^ours-' ;;
	client) defaults=(c-ours) wanted='-ours$' ;;
	either) defaults=(ours-c c-ours ours-ours) wanted=. ;;
	both) defaults=(ours-ours) wanted=ours-ours ;;
	*) die "paired_case: unknown ends '$1'" ;;
	esac
	for each in $(pairings "${defaults[@]}"); do
		[[ $each =~ $wanted && $each == "${ONLY_PAIRING:-$each}" ]] || continue
		test_case "$each.$2" in_pairing "$each" "${RDMA_DRIVER:-rxe}" "${@:3}"
	done
}

by_pairing() {
	local ONLY_PAIRING

	for ONLY_PAIRING in ours-c ours-ours c-ours c-c; do
		"$1"
	done
}

kind_on() {
	if [[ $1 == server ]]; then echo "${pairing%-*}"; else echo "${pairing#*-}"; fi
}

# shellcheck disable=SC2153
prepare_guest() {
	call "$1" prepare "${MODULE[$1]}" "$(kind_on "$1")" "$2"
}

in_pairing() {
	pairing=$1

	! declare -F enter_pairing >/dev/null || enter_pairing
	each_guest prepare_guest "$2"
	"${@:3}"
	defer end_sessions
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

assert_no_failure() {
	local guest

	for guest in $(our_guests); do
		assert_eq "$(failures "$guest")" "" "the list of failures on $guest"
	done
}
