#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What sysfs and the tracepoints say about a connection is true.

# shellcheck source=tests/selftests/iser/lib.sh
. /src/tests/selftests/iser/lib.sh

TRACING=/sys/kernel/tracing
# The iSER and iSCSI headers of every message.
HEADERS=76
COUNTERS=(messages_received bytes_received messages_sent bytes_sent rdma_bytes_read
	rdma_bytes_written doorbells signals)

# Reads an endpoint from the RDMA core's own list of connections.
cm_address() {
	on "$1" rdma resource show cm_id | sed -En "/state CONNECT/s/.* $2-addr ([^ ]+).*/\1/p"
}

identity() {
	local guest protocol

	iser_target_add --size 1
	quiet_login
	for guest in $(our_guests); do
		protocol=${MODULE[$guest]#ib_}
		assert_eq "$(call "$guest" verbena connections protocol state device port local peer)" \
			"$protocol established rxe0 1 $(cm_address "$guest" src) $(cm_address "$guest" dst)" \
			"the connection on $guest"
		assert_eq "$(call "$guest" verbena devices name transport ports ports_active)" \
			"rxe0 roce 1 1" "the device on $guest"
	done
	assert_eq "$(call server verbena listeners accepted refused)" "1 0" "the listener's counts"

	iser_logout
	for guest in $(our_guests); do
		wait_until prints "" call "$guest" verbena connections state
	done
	assert_undisturbed
}

# measure GUEST COMMAND...
#
# Sets "added" to what a command in the client adds to each of that guest's counters.
measure() {
	local before after index

	read -ra before <<<"$(call "$1" verbena connections "${COUNTERS[@]}")"
	on client "${@:2}"
	read -ra after <<<"$(call "$1" verbena connections "${COUNTERS[@]}")"
	declare -gA added
	for index in "${!COUNTERS[@]}"; do
		added[${COUNTERS[index]}]=$((after[index] - before[index]))
	done
}

# assert_added COUNTER=AMOUNT...
assert_added() {
	local each

	for each; do
		assert_eq "${added[${each%=*}]}" $((${each#*=})) "the growth of ${each%=*}"
	done
}

assert_within_queues() {
	local queue peak depth

	for queue in send_queue receive_queue; do
		read -r peak depth <<<"$(call "$1" verbena connections "${queue}_peak" "${queue}_depth")"
		assert_ge "$peak" 1 "${queue}_peak"
		assert_le "$peak" "$depth" "${queue}_peak"
	done
}

target_counters() {
	local disk

	iser_target_add --size 4
	disk=$(quiet_login)

	measure server dd if="$disk" of=/dev/null iflag=direct bs=4k count=256
	assert_added messages_received=256 bytes_received=256*$HEADERS messages_sent=256 \
		bytes_sent=256*$HEADERS rdma_bytes_written=256*4096 rdma_bytes_read=0 doorbells=256
	assert_ge "${added[signals]}" 1 "the signals for 256 reads"
	assert_le "${added[signals]}" 32 "the signals for 256 reads"

	# The first 8 KiB of each come with the command.
	measure server dd if=/dev/zero of="$disk" oflag=direct bs=64k count=16
	assert_added messages_received=16 "bytes_received=16*($HEADERS+8192)" messages_sent=16 \
		rdma_bytes_read=16*56*1024 rdma_bytes_written=0
	assert_within_queues server
}

initiator_counters() {
	local disk

	iser_target_add --size 4
	disk=$(quiet_login)

	measure client dd if=/dev/zero of="$disk" oflag=direct bs=4k count=256
	assert_added messages_sent=256 "bytes_sent=256*($HEADERS+4096)" messages_received=256 \
		bytes_received=256*$HEADERS rdma_bytes_read=0 rdma_bytes_written=0 doorbells=256

	# A write lends its pages until its send is known to be done, so a batch needs one signal.
	call client put "/sys/block/${disk##*/}/queue/nomerges" 2
	measure client fio --name=batches --filename="$disk" --thread --ioengine=libaio --direct=1 \
		--rw=randwrite --size=1m --iodepth=16 --iodepth_batch=16 --iodepth_batch_complete=16
	assert_added messages_sent=256
	assert_le "${added[doorbells]}" 64 "the doorbells for 16 batches of 16 writes"
	assert_le "${added[signals]}" 64 "the signals for 16 batches of 16 writes"

	# The registration goes out with its command.
	measure client dd if="$disk" of=/dev/null iflag=direct bs=4k count=256
	assert_added messages_sent=256 bytes_sent=256*$HEADERS messages_received=256 doorbells=256
	assert_within_queues client
}

tracepoints() {
	local disk id trace

	call server put $TRACING/trace ""
	set_for_case server $TRACING/events/verbena/enable 1
	iser_target_add --size 1
	disk=$(quiet_login)
	id=$(on server ls /sys/kernel/verbena/connections)
	on client dd if="$disk" of=/dev/null iflag=direct bs=12k count=40
	iser_logout
	wait_until prints "" call server verbena connections state

	trace=$(on server cat $TRACING/trace)
	assert_eq "$(sed -En "s/.*verbena_connection: id=$id protocol=isert peer=$CLIENT_IP:[0-9]+ //p" \
		<<<"$trace" | uniq)" \
		"$(printf 'state=%s cause=""\n' connecting negotiating established closing closed)" \
		"the connection's history"
	assert_eq "$(grep -c "verbena_post: id=$id .* send_bytes=$HEADERS rdma_bytes=12288 " <<<"$trace")" 40 \
		"the number of traced reads"
	assert_ge "$(grep -c "verbena_receive: id=$id bytes=$HEADERS$" <<<"$trace")" 40 "the traced commands"
	assert_match "$trace" "verbena_complete: id=$id ticket=[1-9]" "the trace"
}

paired_case both identity identity
paired_case server counters target_counters
paired_case client initiator_counters initiator_counters
paired_case server tracepoints tracepoints
run_cases "$@"
