# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034
#
# All that the benchmark knows about iSER. Another protocol defines the same names.
#
# protocol_connect PAIRING
#	Loads the pairing's modules, connects, and prints the client's file for fio.
# protocol_connect_more COUNT
#	Opens that many further connections, and prints a file for each.
# protocol_disconnect
#	Ends all connections, if any, so that the modules can be unloaded.
# protocol_work WARM-UP-MS MS ROW...
#	Prints a sample for each row, on BENCH_FILE.
# protocol_touch FILE...
#	Barely uses those connections.
# protocol_load FILE...
#	Uses them all hard.

# shellcheck source=tests/bench/storage.sh
. /src/tests/bench/storage.sh

PROTOCOL_NAME=iSER
# The server's, then the client's.
PROTOCOL_MODULES=(ib_isert ib_iser)
PROTOCOL_SIDES=(target initiator)
PROTOCOL_PATTERNS=$FIO_PATTERNS
PROTOCOL_ROWS=(randread:4k:1 randread:4k:32 randwrite:4k:1 randwrite:4k:32 read:512k:4 write:512k:4)

guest_library /src/tests/bench/guest/iser.sh

protocol_connect() {
	iser_setup "$1" --size 64 && iser_login
}

protocol_connect_more() {
	call client sessions_add "$1"
}

protocol_disconnect() {
	iser_teardown
}
