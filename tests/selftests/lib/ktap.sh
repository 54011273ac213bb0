# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Cases, and their results as KTAP.
#
# test_case NAME COMMAND...
#	Declares a case. It runs in a subshell, with its output in a log, and must
#	work alone as well as after the others.
# debug_case NAME COMMAND...
#	A case that is only in the debug kernel's plan.
# needs_debug_kernel
#	Makes every later test_case a debug_case.
# needs_no_guests
#	For a script whose cases all run on the host side: it boots nothing.
# boot_options [OPTION...]
#	The lab_start options for the cases declared after it:
#		boot_options --append ib_core.force_mr=1
# setup
#	If the script defines it, it runs before the first case and after each reboot.
#	Cases see the variables that it sets.
# run_cases "$@"
#	The script's last line. Arguments are names of cases, or --list. A script
#	starts with clean guests, and lab_reset runs after its last case. After a
#	failure the guests are rebooted.
# defer COMMAND...
#	In a case: runs the command once the case has passed, last deferred first.
#	Background jobs that the case leaves are killed before that.
# note TEXT
#	Prints a diagnostic line among the results.
#
# Any failing command fails the case, also in a pipeline, a "$(...)" or a background
# job. For a job that may fail, write "{ COMMAND || true; } &" or
# "assert_fails COMMAND &". Bash checks nothing inside a function that is called
# from "if", "while" or "!", or on the left of "&&" or "||".

KTAP_NAMES=()
KTAP_COMMANDS=()
KTAP_BOOTS=()
KTAP_BOOT=
KTAP_DEBUG_ONLY=

test_case() {
	[[ $# -ge 2 && $1 =~ ^[[:alnum:]_.+=-]+$ ]] || die "bad case '$*': expected NAME COMMAND..."
	[[ " ${KTAP_NAMES[*]} " != *" $1 "* ]] || die "two cases are named $1"
	[[ -z $KTAP_DEBUG_ONLY || ${LAB_KERNEL:-} == debug ]] || return 0
	KTAP_NAMES+=("$1")
	shift
	KTAP_COMMANDS+=("${*@Q}")
	KTAP_BOOTS+=("$KTAP_BOOT")
}

debug_case() {
	KTAP_DEBUG_ONLY=yes test_case "$@"
}

needs_debug_kernel() {
	KTAP_DEBUG_ONLY=yes
}

# shellcheck disable=SC2317
needs_no_guests() {
	lab_start() { :; }
	lab_reset() { :; }
	lab_guests() { :; }
}

boot_options() {
	KTAP_BOOT=${*@Q}
}

defer() {
	KTAP_DEFERRED=("${*@Q}" "${KTAP_DEFERRED[@]}")
}

note() {
	printf '# %s\n' "${*//$'\n'/$'\n'# }" >&"$KTAP_OUTPUT"
}

# The ERR trap. The first command to fail is the cause; its callers follow from it.
ktap_on_error() {
	local status=$? frame trace=''

	[[ ! -s $KTAP_FAILURES ]] || return 0
	for ((frame = 1; frame < ${#FUNCNAME[@]}; frame++)); do
		[[ ${FUNCNAME[frame]} != ktap_* ]] || break
		trace+=$'\n'"  in ${FUNCNAME[frame]}, ${BASH_SOURCE[frame]##*/}:${BASH_LINENO[frame - 1]}"
	done
	record_failure "a command failed with status $status${trace:-: $BASH_COMMAND}"
}

# ktap_kill PID...
#
# Kills processes and their descendants, parents first so that none reports an error.
ktap_kill() {
	local process children

	for process; do
		kill -STOP "$process" 2>/dev/null || continue
		mapfile -t children < <(pgrep -P "$process" || true)
		kill -KILL "$process" 2>/dev/null || true
		ktap_kill "${children[@]}"
	done
}

ktap_kill_jobs() {
	local jobs

	mapfile -t jobs <<<"$(jobs -pr)"
	disown -a
	ktap_kill "${jobs[@]}"
}

# ktap_case COMMAND
ktap_case() (
	KTAP_DEFERRED=()
	trap ktap_kill_jobs EXIT
	eval "$1"
	ktap_kill_jobs
	for deferred in "${KTAP_DEFERRED[@]}"; do
		eval "$deferred"
	done
)

ktap_stop_if_failed() {
	[[ ! -s $KTAP_FAILURES ]] || exit 1
}

# Runs cases from KTAP_NEXT on, until one fails or needs another boot. It leaves the
# number of the case that it has reached in a file. Names here are visible to setup
# and the cases, hence the prefixes.
ktap_batch() {
	local ktap_boot=${KTAP_BOOTS[KTAP_PLAN[KTAP_NEXT]]} ktap_last='' ktap_start=$SECONDS ktap_index

	set -Eeuo pipefail
	shopt -s inherit_errexit
	trap ktap_on_error ERR
	trap ktap_kill_jobs EXIT

	eval "lab_start $ktap_boot"
	if declare -F setup >/dev/null; then
		setup
	fi
	health_check
	ktap_stop_if_failed

	until [[ $ktap_last ]]; do
		ktap_index=${KTAP_PLAN[KTAP_NEXT]}
		echo "$KTAP_NEXT" >"$KTAP_PROGRESS"
		echo "--- ${KTAP_NAMES[ktap_index]}"
		ktap_case "${KTAP_COMMANDS[ktap_index]}"
		ktap_stop_if_failed

		KTAP_NEXT=$((KTAP_NEXT + 1))
		if ((KTAP_NEXT == ${#KTAP_PLAN[@]})) ||
			[[ ${KTAP_BOOTS[KTAP_PLAN[KTAP_NEXT]]} != "$ktap_boot" ]]; then
			ktap_last=yes
			echo "--- cleaning up after the script"
			ktap_kill_jobs
			lab_reset
			health_check_leaks
		fi
		health_check
		ktap_stop_if_failed
		echo "ok $KTAP_NEXT ${KTAP_NAMES[ktap_index]} # $((SECONDS - ktap_start)) s" >&"$KTAP_OUTPUT"
		ktap_start=$SECONDS
		: >"$KTAP_LOG"
	done
}

# ktap_explain NAME
#
# Says why a case failed, and keeps its logs.
ktap_explain() {
	local script=${0##*/} logs

	logs=/out/logs/$(date +%Y%m%d-%H%M%S)-${LAB_RUN##*/}-${script%.sh}-$1
	mkdir -p "$logs"
	health_scan
	note "$(tail -n 20 "$KTAP_LOG")"
	note "$(sed '1s/^/FAILED: /' "$KTAP_FAILURES")"
	cat "$KTAP_LOG" "$KTAP_FAILURES" >"$logs/output.log"
	health_save_logs "$logs"
	note "logs: $(host_path "$logs")"
}

# Fills KTAP_PLAN with the indices of the named cases, or of all.
ktap_select() {
	local name index

	for name; do
		[[ " ${KTAP_NAMES[*]} " == *" $name "* ]] ||
			die "${0##*/} has no case $name on the ${LAB_KERNEL:-stock} kernel; it has: ${KTAP_NAMES[*]}"
	done
	KTAP_PLAN=()
	for index in "${!KTAP_NAMES[@]}"; do
		[[ $# -gt 0 && " $* " != *" ${KTAP_NAMES[index]} "* ]] || KTAP_PLAN+=("$index")
	done
}

run_cases() {
	local ktap_status ktap_end ktap_result=0

	if [[ ${1:-} == --list ]]; then
		ktap_select "${@:2}"
		for ktap_end in "${KTAP_PLAN[@]}"; do
			echo "${KTAP_NAMES[ktap_end]}"
		done
		exit 0
	fi
	ktap_select "$@"
	KTAP_NEXT=0 KTAP_LOG=$LAB_RUN/output KTAP_PROGRESS=$LAB_RUN/progress KTAP_FAILURES=$LAB_RUN/failures
	exec {KTAP_OUTPUT}>&1
	printf 'KTAP version 1\n1..%d\n' "${#KTAP_PLAN[@]}"

	# The batch must not be a tested command, or errexit would be off inside it.
	set +e
	while ((KTAP_NEXT < ${#KTAP_PLAN[@]})); do
		rm -f "$KTAP_LOG" "$KTAP_PROGRESS" "$KTAP_FAILURES"
		(ktap_batch) </dev/null >>"$KTAP_LOG" 2>&1
		ktap_status=$?

		if [[ -e $KTAP_PROGRESS ]]; then
			KTAP_NEXT=$(<"$KTAP_PROGRESS")
			ktap_end=$((KTAP_NEXT + 1))
			((ktap_status)) || { KTAP_NEXT=$ktap_end && continue; }
		else
			record_failure "the boot or setup failed, and with it all remaining cases"
			ktap_end=${#KTAP_PLAN[@]}
		fi
		ktap_result=1
		[[ -s $KTAP_FAILURES ]] || record_failure "the case exited with status $ktap_status"
		ktap_explain "${KTAP_NAMES[KTAP_PLAN[KTAP_NEXT]]}"
		for (( ; KTAP_NEXT < ktap_end; KTAP_NEXT++)); do
			echo "not ok $((KTAP_NEXT + 1)) ${KTAP_NAMES[KTAP_PLAN[KTAP_NEXT]]}"
		done
	done
	return "$ktap_result"
}
