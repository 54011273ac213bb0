# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Instructions, in one guest that is both server and client, and whose millisecond
# is a million instructions. fio's own clock leaves its start-up out.

INSTRUCTIONS_WARM_UP_MS=50
# fio reports whole milliseconds, so this resolves a quarter of a percent.
INSTRUCTIONS_MS=400
PROFILE_MS=1500

# measure_instructions ROW...
measure_instructions() {
	local pairing

	lab_start --icount --cpus 1
	for pairing in "${BENCH_PAIRINGS[@]}"; do
		say "instructions: $pairing"
		bench_connect "$pairing"
		bench_prove "$pairing"
		bench_fio instructions "pairing=$pairing" -- \
			"$INSTRUCTIONS_WARM_UP_MS" "$INSTRUCTIONS_MS" "$@"
	done
}

# measure_profile PAIRING ROW
measure_profile() {
	local pairing=$1 row=$2 sample

	say "profiling $row in $pairing"
	lab_start --icount --cpus 1
	bench_connect "$pairing"
	bench_prove "$pairing"
	# Taking samples costs instructions, so the total comes from a run without perf.
	sample=$(call client fio_measure "$BENCH_FILE" "$INSTRUCTIONS_WARM_UP_MS" "$INSTRUCTIONS_MS" "$row")
	call -t 900 client fio_profile "$BENCH_FILE" "$INSTRUCTIONS_WARM_UP_MS" "$PROFILE_MS" "$row"
	lab_stop
	echo
	# perf complains that the tree has no /sys, which it does not need for this.
	perf script --force -i "$LAB_SCRATCH/perf.data" -F ip 2> >(grep -v 'max cpus' >&2) |
		/src/tests/bench/symbols.py "$LAB_SCRATCH/kallsyms" "instructions pairing=$pairing $sample"
}
