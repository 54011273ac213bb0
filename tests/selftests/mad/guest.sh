# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Guest side of lib.sh.

MAD=/sys/kernel/verbena/mad
RESPONDERS=/sys/kernel/config/verbena_mad
TESTER=/proc/verbena_mad_test

# Loads what is missing, and proves that the module is ours.
mad_prepare() {
	[[ -d /sys/module/ib_umad ]] || modprobe ib_umad
	soft_rdma_add rxe eth0
	[[ -e $TESTER ]] || modprobe verbena_mad_test
	kmod_assert verbena_mad ours
}

# Leaves no client and no responder.
mad_clean() {
	local directory

	for directory in "$RESPONDERS"/*; do
		rmdir "$directory"
	done
	[[ ! -e $TESTER ]] || tester release -- close -- release
}

# mad_begin [NAME=VALUE...]
#
# Starts afresh, with the test module's client open.
mad_begin() {
	mad_prepare
	mad_clean
	tester open "$@"
}

# write_error FILE TEXT
#
# Writes once, and prints the error or "ok".
write_error() {
	local error

	error=$({ printf %b "$2" >"$1" || true; } 2>&1)
	error=${error##*: }
	echo "${error:-ok}"
}

# tester COMMAND [NAME=VALUE...] [-- COMMAND ...]...
#
# The top of tests/modules/mad_test.c lists the commands.
tester() {
	local line="$* -- "

	while [[ $line ]]; do
		put $TESTER "${line%% -- *}"
		line=${line#* -- }
	done
}

tester_error() {
	write_error $TESTER "$*"
}

# Prints the test module's counts of those names.
counts() {
	local name value values=()
	local -A all

	while read -r name value; do
		all[$name]=$value
	done <<<"$(<$TESTER)"
	for name; do
		values+=("${all[$name]}")
	done
	echo "${values[*]}"
}

# counters CLIENT-NAME|DEVICE:PORT ATTRIBUTE...
counters() {
	local directory=$MAD/ports/$1 each values=()

	for each in "$MAD"/clients/*; do
		[[ $(<"$each/name") != "$1" ]] || directory=$each
	done
	for each in "${@:2}"; do
		values+=("$(<"$directory/$each")")
	done
	echo "${values[*]}"
}

# await EXPECTED COMMAND...
#
# Waits until the command prints just that.
await() {
	local tries=600 actual

	until actual=$("${@:2}") && [[ $actual == "$1" ]]; do
		((tries--)) || die "'${*:2}' still prints '$actual', not '$1'"
		sleep 0.1
	done
}

# respond NAME=VALUE...
#
# Sets attributes of the responders on rxe0.
respond() {
	local each

	[[ -d $RESPONDERS/rxe0:1 ]] || mkdir $RESPONDERS/rxe0:1
	for each; do
		put "$RESPONDERS/rxe0:1/${each%%=*}" "${each#*=}"
	done
}

# query WORD...
#
# Prints the answer, or the error.
query() {
	local error

	{
		error=$({ echo "$*" >&3 || true; } 2>&1)
		[[ ! $error ]] || echo "${error##*: }"
		cat <&3
	} 3<>/dev/verbena_mad
}

# gid_index REGEX
gid_index() {
	local file

	file=$(grep -lE "^$1" /sys/class/infiniband/rxe0/ports/1/gids/[0-9] 2>/dev/null || true)
	echo "${file##*/}"
}

# umad MODE [ADDRESS ARGUMENT...]
#
# Runs tests/peer/mad/umad.c from the global IPv6 address.
umad() {
	"$LAB_SCRATCH/umad" "$1" "$(gid_index 2001:)" "${@:2}"
}

# umad_start ARGUMENT...
#
# Leaves it running until umad_stop.
umad_start() {
	rm -f umad.ready
	"$LAB_SCRATCH/umad" "$@" >umad.log 2>&1 &
	echo $! >umad.pid
	retry 120 test -e umad.ready
}

umad_stop() {
	local pid

	pid=$(<umad.pid)
	kill "$pid" || die "umad has ended: $(<umad.log)"
	retry 120 test ! -e "/proc/$pid"
	rm umad.{pid,log,ready}
}
