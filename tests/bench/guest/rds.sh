# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Guest side of ../rds.sh.

qperf_serve() {
	setsid --fork qperf &>/dev/null
}

# qperf_run stream|pingpong SIZE SECONDS
#
# qperf's client can come before its server listens, and then has to try again.
qperf_run() {
	local -A tests=([stream]=rds_bw [pingpong]=rds_lat)

	retry 2 qperf_try "${tests[$1]}" "${2/k/K}" "$3"
	cat qperf.before qperf.out /proc/{net/dev,uptime}
}

qperf_try() {
	cat /proc/{net/dev,uptime} >qperf.before
	qperf "$SERVER_IP" --time "$3" --msg_size "$2" --unify_units --precision 9 -vv "$1" &>qperf.out
}

# qperf_measure SECONDS ROW...
#
# Prints a sample for each row. An I/O is a datagram that has arrived, or a round trip.
qperf_measure() {
	local row pattern size

	for row in "${@:2}"; do
		IFS=: read -r pattern size _ <<<"$row"
		qperf_run "$pattern" "$size" "$1" | awk -v row="$row" '
			$1 == "eth0:" { packets = $3 + $11 - packets }
			/^[0-9.]+ [0-9.]+$/ { busy = ($1 - $2) * 1000 - busy }
			$1 ~ /^(loc_)?recv_msgs$/ { ios = $3 }
			$1 ~ /^(recv|loc)_real_time$/ { ms = $3 / 1e6 }
			END {
				printf "row=%s ios=%d ms=%d packets=%.0f busy_ms=%.0f\n", row, ios, ms, packets, busy
				exit !ios
			}
		'
	done
}
