#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# verbena_mad's transactions, through a module that uses its C interface.

# shellcheck source=tests/selftests/lib/lib.sh
. /src/tests/selftests/lib/lib.sh
# shellcheck source=tests/selftests/mad/lib.sh
. /src/tests/selftests/mad/lib.sh

# From tests/modules/mad_protocol.h and include/verbena_mad.h.
HOLD=attribute=0x11
SLOW=attribute=0x12
RELAY=attribute=0x13
SHARED=path=1
ALTERNATE=path=2

V4=to=$SERVER_IP
V6=to=$SERVER_IP6
IDLE=(counters test messages_active sends_active callbacks_active)

setup() {
	build_umad
}

# begin [SERVER-OPTIONS [CLIENT-OPTIONS]]
begin() {
	local job

	call server mad_begin "${1:-path=0}" &
	job=$!
	call client mad_begin "${2:-path=0}"
	wait $job
}

# Around the ends of one segment and of the first window, in both directions.
guest_sizes() {
	local size

	for size in 0 216 217 432 433 7128 7129; do
		tester call "$@" method=2 send=$size -- call "$@" want=$size
	done
	tester call "$@" method=2 send=0 rmpp=1 -- call "$@" method=2 send=20000 want=30000
}

# sizes CLIENT-OPTIONS TO
sizes() {
	begin "" "$1"
	call client guest_sizes "$2"
	call client tester start "$2" count=50 want=100 -- call "$2" method=3 oneway=1 -- \
		call "$2" method=3 oneway=1 send=1000
	call client await "50 50 0" counts ended replied twice
	call server await "68 0 0" counts served corrupt in_place
	each_guest call await "0 0 0" "${IDLE[@]}"
	assert_eq "$(call client counters test calls timeouts rmpp_errors)" "68 0 0" "the counters"
}

direct() {
	begin direct=1 direct=1
	call client tester call "$V4" count=3 -- start "$V4" count=5 want=1000
	call client await "5 5" counts ended replied
	assert_eq "$(call server counts served in_place)" "8 8" "the callbacks in ib_mad's context"
}

blocking_call_in_callback() {
	begin
	call client tester call "$V4" $RELAY
	assert_eq "$(call client counts served)" 1 "the requests that came back"
}

alternate() {
	local qpn

	begin "$ALTERNATE qkey=0x1234" "$ALTERNATE qkey=0x1234"
	qpn=$(call server counters test qpn)
	assert_ge "$qpn" 2 "the queue pair"
	call client tester call "$V4" "qpn=$qpn" method=2 send=3000 want=3000
	assert_eq "$(call client tester_error call "$V4" "qpn=$qpn" qkey=0x1235 timeout=100 retries=1)" \
		"Connection timed out" "a call with another Q_Key"
	assert_eq "$(call server counts served)" 1 "the requests"
}

guest_refusals() {
	local each

	tester close
	for each in device=none class=1 class=0x50 oui=0 class=4 queue=1025 limit=0x400001 path=3 \
		"path=2 pkey=0x8001"; do
		tester_error open "$each"
	done
	tester open class=9 oui=0
	tester_error call "to=$SERVER_IP" send=233
	tester close -- open
	for each in send=0x400001 timeout=0 method=0x81 qpn=0 to=192.0.2.99 to=ff02::1; do
		tester_error call "to=$SERVER_IP" "$each"
	done
}

refusals() {
	local invalid="Invalid argument" long="Message too long" expected

	begin limit=1000 ""
	expected=("No such device" "$invalid"{,,,,,,} "No such file or directory" "$long"{,} "$invalid"{,,}
		"No route to host" "$invalid")
	assert_eq "$(call client guest_refusals)" "$(printf '%s\n' "${expected[@]}")" "the errors"
	assert_match "$(kernel_log client)" "the queue limit is 1 to 1024" "the log"

	call client tester close -- open limit=1000 -- call "$V4" method=2 send=1000 want=1000
	assert_eq "$(call client tester_error call "$V4" method=2 send=1001)" "$long" "a long request"
	assert_eq "$(call client tester_error call "$V4" want=1001)" "$long" "a long reply"
	call server await "2 0" counters test rmpp_errors messages_active

	call server tester close
	assert_eq "$(call client tester_error call "$V4" method=2 send=1000)" "Protocol not supported" \
		"a long request that nobody serves"
}

retries_and_cancellation() {
	begin queue=1024
	assert_eq "$(call client tester_error call "$V4" $HOLD timeout=100 retries=3)" \
		"Connection timed out" "the call"
	assert_eq "$(call client counters test timeouts retries)" "1 3" "the counters"
	call server await "1 3" counters test requests duplicates

	assert_eq "$(call client tester_error start "$V4" qpn=0xfffff count=257 timeout=60000)" \
		"Resource temporarily unavailable" "one call too many"
	assert_eq "$(call client counters test messages_allocated messages_active)" "256 256" "the messages"
	call client tester cancel -- cancel
	call client await "256 256 0" counts ended cancelled twice

	# The reply finds no call.
	call server tester release
	call client await "0 1" counters test messages_allocated unexpected
}

guest_abandon_replies() {
	for _ in {1..6}; do
		tester_error call "$1" want=0x400000
	done | uniq -c | xargs
}

stored_replies() {
	begin
	assert_eq "$(call client guest_abandon_replies "$V4")" "6 Message too long" "the errors"
	assert_le "$(call server counters test messages_allocated)" 4 "the replies of 4 MiB that are kept"
	call client tester call "$V4" count=1100
	assert_le "$(call server counters test messages_allocated)" 1024 "the replies that are kept"
}

guest_interrupt() {
	tester call "$@" timeout=60000 &
	await 1 counters test messages_active
	kill $!
	wait $! || true
	await 0 counters test messages_allocated
	counters test timeouts
}

signal() {
	begin
	assert_eq "$(call client guest_interrupt "$V4" qpn=0xfffff)" 0 "the timeouts"
}

busy() {
	begin queue=2
	call client tester start "$V4" $HOLD count=2 timeout=60000
	call server await 2 counts held
	assert_eq "$(call client tester_error call "$V4" retries=2)" "Device or resource busy" "the call"
	assert_eq "$(call client counters test busy_received)" 3 "the refusals"

	call client tester start "$V4" method=2 send=1000 retries=200
	wait_until is_busy_again
	call server tester release
	call client await "3 3" counts ended replied
}

is_busy_again() {
	(($(call server counters test busy_sent) > 3))
}

guest_close_while_slow() {
	await 1 counts sleeping
	tester close &
	await "" ls "$MAD/clients"
	sleep 0.5
	kill -0 $! || die "closing has not waited"
	counters rxe0:1 callbacks_active
	tester release
	wait $!
	counts sleeping late
}

close_waits() {
	begin "$1"
	call client tester start "$V4" $SLOW timeout=60000
	assert_eq "$(call server guest_close_while_slow | xargs)" "1 0 0" "the callbacks"
	call client tester close
	assert_eq "$(call client counts started ended late)" "1 1 0" "the calls"
}

guest_impair() {
	tc qdisc add dev eth0 root netem limit 10000 loss 5% duplicate 5% delay 2ms reorder 95%
}

impaired() {
	begin
	call client tester call "$V4"
	each_guest call guest_impair
	defer each_guest call links_reset
	call client tester call "$V4" method=2 send=1048576 want=1048576 timeout=2000 retries=20
	call client tester start "$V4" count=50 timeout=200 retries=200
	call client await "50 50 0" counts ended replied twice
	assert_eq "$(call server counts served corrupt)" "52 0" "the requests"
	each_guest call guest_has_repaired
}

guest_has_repaired() {
	(($(counters test retries) > 100 && $(counters test duplicates) > 100))
}

# guest_addresses add|delete
guest_addresses() {
	printf "address $1 192.0.2.%d/32 dev eth0\n" {100..169} | ip -batch -
	[[ $1 == delete ]] || retry 60 grep -qs ':c000:02a9$' /sys/class/infiniband/rxe0/ports/1/gids/[67]?
}

guest_call_many() {
	local host

	for host in {100..169} 100; do
		tester call "to=192.0.2.$host"
	done
	counters test address_handles
}

address_handles() {
	begin
	call server guest_addresses add
	defer call server guest_addresses delete
	assert_eq "$(call client guest_call_many)" 64 "the client's address handles"
	assert_le "$(call server counters test address_handles)" 64 "the server's address handles"
}

# Soft-RoCE stops a queue pair that has no route for a packet. The client's own must restart, and
# the server's queue pair 1 must be spared.
lost_route() {
	local route=(2001:db8::/64 dev eth0 proto kernel metric 256) qpn

	begin
	qpn=$(call client counters test qpn)
	call client tester call "$V6"
	on "$1" ip route delete "${route[@]}"
	assert_eq "$(call client tester_error call "$V6" timeout=100 retries=1)" "Connection timed out" \
		"a call without a route"
	wait_until has_failed_sends "$1"
	on "$1" ip route add "${route[@]}"
	call client tester call "$V6"
	assert_eq "$(call client counters test qpn)" "$qpn" "the queue pair"
}

has_failed_sends() {
	(($(call "$1" counters test sends_failed) > 0))
}

outside_client() {
	begin
	call client umad call "$SERVER_IP6" 0 100
	call client umad call "$SERVER_IP6" 50000 70001
	call server await "0 0 0" "${IDLE[@]}"
	assert_eq "$(call server counters test requests rmpp_errors timeouts)" "2 0 0" "the counters"
}

outside_server() {
	begin serve=0
	call server umad_start serve
	defer call server umad_stop
	call client guest_sizes "$V6"
	call server tester close
	assert_eq "$(call server tester_error open)" "Address already in use" "serving a class that is taken"
}

faults() {
	local qpn

	begin limit=10000
	call server respond "allow=$CLIENT_IP" stats=1
	qpn=$(call server counters test qpn)
	call client guest_faults "$qpn"
	call server await "10 6 0" counters test malformed unexpected messages_active
	call client await "1 1 0" counts ended replied corrupt
	call client await 2 counters test unexpected
	assert_match "$(kernel_log server)" "rxe0:1: a malformed datagram of 100 bytes from $CLIENT_IP" "the log"
}

guest_faults() {
	python3 /src/tests/peer/mad/faults.py "$(gid_index '0000:.*:ffff:')" "$CLIENT_IP" "$SERVER_IP" "$1"
}

rust_client() {
	begin
	on server modprobe verbena_mad_sample
	assert_eq "$(call server counters sample calls requests)" "1 1" "its counters"
	on server rmmod verbena_mad_sample
}

# Leaves each guest with calls that wait, requests that it holds, and a transfer in each direction.
keep_busy() {
	begin
	call client tester start "$V4" $HOLD count=10 timeout=60000
	call server tester start "to=$CLIENT_IP6" $HOLD count=10 timeout=60000
	each_guest call await 10 counts held
	each_guest on tc qdisc add dev eth0 root netem delay 300ms
	defer each_guest call links_reset
	call client tester start "$V4" method=2 send=1048576 timeout=60000 -- \
		start "$V4" want=1048576 timeout=60000
	call server await 22 counters test messages_active
}

guest_remove_device() {
	soft_rdma_remove rxe0
	await "$1 $1 $1 1 0" counts started ended no_device removed twice
	tester_error call "to=$SERVER_IP"
	counters rxe0:1 messages_allocated sends_active
	tester release -- close
	ls "$MAD/ports"
}

device_removal() {
	keep_busy
	assert_eq "$(call server guest_remove_device 10 | xargs)" "No such device 0 0" "the server"
	assert_eq "$(call client guest_remove_device 12 | xargs)" "No such device 0 0" "the client"
}

# The test module warns unless each call has ended once, and before it was unregistered.
unload() {
	keep_busy
	each_guest call kmod_unload verbena_mad
	each_guest on test ! -e /sys/module/verbena_core
}

guest_starved() {
	starve_caches
	tester_error call "$1" timeout=100 retries=1
	feed_caches
	tester call "$1"
	counters test sends_failed sends_active
}

no_memory() {
	begin
	assert_match "$(call client guest_starved "$V4" | xargs)" "^Connection timed out 2 " "the result"
}

test_case ipv4 sizes "" "$V4"
test_case ipv6 sizes "" "$V6"
test_case through_ib_mad sizes $SHARED "$V6"
test_case direct direct
test_case blocking_call_in_callback blocking_call_in_callback
test_case alternate alternate
test_case refusals refusals
test_case retries_and_cancellation retries_and_cancellation
test_case stored_replies stored_replies
test_case signal signal
test_case busy busy
test_case close_waits close_waits direct=0
test_case close_waits_direct close_waits direct=1
test_case impaired impaired
test_case address_handles address_handles
test_case client_loses_route lost_route client
test_case server_loses_route lost_route server
test_case outside_client outside_client
test_case outside_server outside_server
test_case faults faults
test_case rust_client rust_client
debug_case no_memory no_memory
test_case device_removal device_removal
test_case unload unload
run_cases "$@"
