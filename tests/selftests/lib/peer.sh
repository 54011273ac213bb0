# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The scripted peer in tests/peer. It runs in the same guest as the module under test,
# so that a scenario can look at sysfs and the log between two messages.
#
# peer_start GUEST [ARGUMENT...]
#	Starts the peer, with the arguments of its scenarios' Bench. lab_reset ends it.
# peer_cases PACKAGE.MODULE...
#	Declares a case NAME for each function test_NAME in those modules.
# peer_unload MODULE
#	The last case: the scenarios have left nothing that keeps our module loaded.

PEER=/src/tests/peer
PEER_SOCKET=/run/peer.socket
LAB_RESET_HOOKS+=(peer_stop)

guest_peer_start() {
	python3 "$@" &>/run/peer.log || die "$(</run/peer.log)"
}

peer_start() {
	PEER_GUEST=$1
	call "$1" guest_peer_start "$PEER/serve.py" "$PEER_SOCKET" "${@:2}"
}

peer_ask() {
	on -i "$PEER_GUEST" socat -t 300 - "unix-connect:$PEER_SOCKET" <<<"$*"
}

peer_stop() {
	[[ -z ${PEER_GUEST:-} ]] || peer_ask
	PEER_GUEST=
}

peer_scenario() {
	local output

	output=$(peer_ask "$@")
	echo "$output"
	[[ ${output##*$'\n'} == passed ]] || fail "the scenario ended with: ${output##*$'\n'}"
}

peer_unload() {
	assert_module "$PEER_GUEST" "$1" ours
	assert_eq "$(on "$PEER_GUEST" ls /sys/kernel/verbena/connections)" "" "the list of connections"
	iser_teardown
	nfs_teardown
	unload_module "$PEER_GUEST" "$1"
	on "$PEER_GUEST" test ! -e /sys/module/verbena_core
}

peer_cases() {
	local module name

	for module; do
		while read -r name; do
			test_case "$name" peer_scenario "$module" "$name"
		done < <(sed -n 's/^def test_\(\w*\)(.*/\1/p' "$PEER/${module//.//}.py")
	done
}
