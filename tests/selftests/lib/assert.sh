# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Assertions. WHAT names the value in the message.
#
# fail MESSAGE
# assert_eq ACTUAL EXPECTED [WHAT]
# assert_ne ACTUAL UNWANTED [WHAT]
# assert_le ACTUAL LIMIT [WHAT]		integers
# assert_ge ACTUAL LIMIT [WHAT]		integers
# assert_match ACTUAL REGEX [WHAT]	an extended regular expression, unanchored
# assert_fails COMMAND...
#	The command must fail of its own accord: a time limit, a dead guest or a
#	missing program does not count. Use this and not "! COMMAND", which bash
#	never treats as an error. To check its message:
#		assert_match "$(assert_fails on client ... 2>&1)" 'refused'
# wait_until [-t SECONDS] COMMAND...
#	Repeats a command until it succeeds, by default for up to 120 s. Arguments are
#	expanded only once, so put "$(...)" and pipelines in a function, or use:
# prints EXPECTED COMMAND...
#	Succeeds if the command prints just that:
#		wait_until prints running on client cat /sys/block/sda/device/state

# Notes why the case has failed. A file, so that it counts from any subshell.
record_failure() {
	echo "$*" >>"${KTAP_FAILURES:-/dev/stderr}"
}

fail() {
	local frame=0

	while [[ ${BASH_SOURCE[frame + 1]:-} == "${BASH_SOURCE[0]}" ]]; do
		frame=$((frame + 1))
	done
	record_failure "${BASH_SOURCE[frame + 1]##*/}:${BASH_LINENO[frame]}: $*"
	exit 1
}

assert_eq() {
	[[ $1 == "$2" ]] || fail "${3:-the value} is '$1', expected '$2'"
}

assert_ne() {
	[[ $1 != "$2" ]] || fail "${3:-the value} is '$1', expected anything else"
}

assert_le() {
	[[ $1 =~ ^-?[0-9]+$ && $1 -le $2 ]] || fail "${3:-the value} is '$1', expected at most $2"
}

assert_ge() {
	[[ $1 =~ ^-?[0-9]+$ && $1 -ge $2 ]] || fail "${3:-the value} is '$1', expected at least $2"
}

assert_match() {
	[[ $1 =~ $2 ]] || fail "${3:-the value} does not match /$2/: '$1'"
}

# attempt COMMAND...
#
# Runs a command that may fail, and sets "status". In "COMMAND || ..." bash would
# turn errexit off inside COMMAND; inside a job it stays on.
attempt() {
	(
		trap - ERR
		KTAP_FAILURES=/dev/stderr
		"$@"
	) <&0 &
	status=0
	wait $! || status=$?
}

assert_fails() {
	local status

	attempt "$@"
	((status)) || fail "this succeeded, but should have failed: $*"
	((status < 124 || status > 127)) || fail "this hung or could not run (status $status): $*"
}

wait_until() {
	local limit=120 start=$SECONDS status output

	if [[ $1 == -t ]]; then
		limit=$2
		shift 2
	fi
	output=$(mktemp)
	while true; do
		attempt "$@" >"$output" 2>&1
		((status && status != 125 && SECONDS - start < limit)) || break
		sleep $((SECONDS - start > 60 ? 5 : 0)).25
	done
	cat "$output" >&2
	rm "$output"
	((!status)) || fail "still failing after $((SECONDS - start)) s (status $status): $*"
}

prints() {
	local actual

	actual=$("${@:2}") || return
	[[ $actual != "$1" ]] || return 0
	echo "it printed '$actual'" >&2
	return 1
}
