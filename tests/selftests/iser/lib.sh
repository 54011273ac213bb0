# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the iSER tests with real programs source. It includes ../lib/pairing.sh.
#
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

# shellcheck source=tests/selftests/lib/pairing.sh
. /src/tests/selftests/lib/pairing.sh
# shellcheck source=tests/selftests/iser/io.sh
. /src/tests/selftests/iser/io.sh
guest_library /src/tests/selftests/iser/guest.sh

# shellcheck disable=SC2034
declare -A MODULE=([server]=ib_isert [client]=ib_iser)

end_sessions() {
	call client log_out_of_all
	call server remove_targets
}

assert_undisturbed() {
	assert_no_failure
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
