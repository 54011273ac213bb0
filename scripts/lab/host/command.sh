# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Commands in guests. They travel over a serial port, never over the links.
#
# on [-t SECONDS] [-i] GUEST PROGRAM [ARGUMENT...]
#	Runs a program as root in /tmp, with exactly these arguments: no shell reads
#	them. Its output, errors and status come back. Any number can run at once;
#	killing a background "on" ends its program. Daemons that it starts stay.
#	-t	The time limit: default $LAB_TIMEOUT, or 300; 0 for none.
#	-i	Read all of standard input first and give it to the program,
#		which otherwise gets none.
#	The status is 124 after the time limit, and 125 if the guest is gone.
# call [-t SECONDS] [-i] GUEST FUNCTION [ARGUMENT...]
#	The same for a bash function, run under errexit, nounset, pipefail and
#	nullglob. It comes from guest/lib.sh, from a guest_library, or from the calling
#	script. In the last case only that function is sent: it sees none of the
#	script's variables or other functions.
#		call server put /sys/module/ib_isert/parameters/debug_level 1
# guest_library FILE
#	Makes the functions in a file under /src available to "call".
# each_guest on|call COMMAND...
#	Runs a command on all guests at once, and fails if any of them does.
# console GUEST
#	An interactive shell in a guest.

LAB_LIBRARIES=(/src/scripts/lab/guest/lib.sh)

on() {
	local limit=${LAB_TIMEOUT:-300} input=no-stdin

	while [[ ${1:-} == -[ti] ]]; do
		case $1 in
		-t) limit=$2 && shift ;;
		-i) input=stdin ;;
		esac
		shift
	done
	if (($# < 2)); then
		say "usage: on [-t SECONDS] [-i] server|client PROGRAM [ARGUMENT...]"
		return 125
	fi
	python3 -S /src/scripts/lab/agent/request.py "$LAB_RUN/$1" "$limit" "$input" "${@:2}"
}

call() {
	local options=() script

	while [[ ${1:-} == -[ti] ]]; do
		[[ $1 == -i ]] || { options+=("$1") && shift; }
		options+=("$1")
		shift
	done
	printf -v script '. %q\n' "${LAB_LIBRARIES[@]}"
	script+=$(declare -f -- "${2:-}" || true)$'\n"$@"'
	on "${options[@]}" "${1:-}" bash -c "$script" bash "${@:2}"
}

guest_library() {
	LAB_LIBRARIES+=("$(realpath "$1")")
}

each_guest() {
	local guest job jobs=() status=0

	for guest in $(lab_guests); do
		"$1" "$guest" "${@:2}" &
		jobs+=($!)
	done
	for job in "${jobs[@]}"; do
		wait "$job" || status=$?
	done
	return "$status"
}

guest_terminal() {
	exec <>/dev/hvc0 >&0 2>&0
	stty sane rows "$2" cols "$3"
	TERM=$1 setsid --ctty --fork --wait bash -i || true
}

# The guest's terminal has no end of file, so the end of its shell stops socat.
console() (
	local size

	qemu_runs "${1:-}" || die "usage: console server|client, while that guest runs"
	size=$(stty size) || exit
	socat -d0 -,rawer "unix-connect:$LAB_RUN/$1/terminal" <&0 &
	call -t 0 "$1" guest_terminal "${TERM:-vt100}" "${size% *}" "${size#* }" || true
	kill $! 2>/dev/null || true
	wait
)
