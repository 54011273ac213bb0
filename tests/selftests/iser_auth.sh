#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# ACLs and CHAP give the same verdicts over iSER as over TCP.

# shellcheck source=tests/selftests/iser/lib.sh
. /src/tests/selftests/iser/lib.sh

# iscsiadm's statuses
ACCEPTED=0
DISTRUSTED=19
REFUSED=24

AUTH=node.session.auth
CHAP=("$AUTH.authmethod=CHAP" "$AUTH.username=alice" "$AUTH.password=alice-secret-1")
MUTUAL=("${CHAP[@]}" "$AUTH.username_in=target" "$AUTH.password_in=target-secret-2")

# verdict WHAT STATUS CAUSE [SETTING=VALUE...]
#
# CAUSE is what our target must record, or empty for nothing.
verdict() {
	call server forget_failures
	assert_eq "$(login_status tcp "${@:4}")" "$2" "the status for $1 over TCP"
	assert_eq "$(login_status iser "${@:4}")" "$2" "the status for $1 over iSER"

	[[ $pairing == ours-* ]] || return 0
	wait_until prints "" call server verbena connections state
	if [[ $3 ]]; then
		has_failure server "^isert $CLIENT_IP:[0-9]+: login: $3"
	else
		assert_eq "$(failures server)" "" "the list of failures"
	fi
}

closed_target() {
	iser_target_add --size 1
	call server put_all "$(iser_tpg)/attrib" generate_node_acls=0 cache_dynamic_acls=0
	acl=$(iser_tpg)/acls/$ISER_INITIATOR
}

acls() {
	closed_target
	verdict "a stranger" $REFUSED "login rejected: the initiator may not use this target"
	on server mkdir "$acl"
	verdict "a listed initiator" $ACCEPTED ""
}

chap_target() {
	closed_target
	on server mkdir "$acl"
	call server put "$(iser_tpg)/attrib/authentication" 1
	call server put_all "$acl/auth" userid=alice password=alice-secret-1
}

chap() {
	chap_target
	verdict "no secret" $REFUSED "login rejected: authentication failed"
	verdict "a wrong secret" $REFUSED "login rejected: authentication failed" \
		"${CHAP[@]}" "$AUTH.password=not-the-secret"
	verdict "the right secret" $ACCEPTED "" "${CHAP[@]}"
	mutual_verdicts
}

mutual_chap() {
	chap_target
	mutual_verdicts
}

mutual_verdicts() {
	call server put_all "$acl/auth" userid_mutual=target password_mutual=target-secret-2
	verdict "a target with a wrong secret" $DISTRUSTED "the peer disconnected" \
		"${MUTUAL[@]}" "$AUTH.password_in=not-the-secret"
	verdict "both secrets" $ACCEPTED "" "${MUTUAL[@]}"
}

paired_case server acls acls
# The C target usually disconnects before its refusal has left, whoever the initiator is.
paired_case served chap chap
paired_case client mutual_chap mutual_chap
run_cases "$@"
