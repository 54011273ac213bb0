# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# libiscsi's conformance tests, iscsi-test-cu. An END is "target", which they reach with
# libiscsi's own iSER initiator, or "initiator", whose disk they use.
#
# cu_device END
#	Sets up a disk, and prints the name that iscsi-test-cu takes for it.
# cu_passes DEVICE SUITE[.TEST]...
#	Runs them, and prints the SUITE.TEST of each that passes without skipping.

# shellcheck disable=SC2034
CU_LISTS=/src/tests/selftests/iser/libiscsi

cu_device() {
	# Without this directory LIO refuses persistent reservations.
	on server mkdir -p "$(on server cat /sys/kernel/config/target/dbroot)/pr"
	iser_target_add --size 64 --backing /tmp/disks/a
	call server put_all /sys/kernel/config/target/core/fileio_0/disk/attrib emulate_tpu=1 emulate_tpws=1
	if [[ $1 == target ]]; then
		echo "iser://$SERVER_IP/$ISER_IQN/0"
	else
		quiet_login
	fi
}

# Its status is no guide: skips count as passes, and it can crash on its way out.
cu_passes() {
	local IFS=, tests=("${@:2}") output=$LAB_SCRATCH/iscsi-test-cu

	on -t "${CU_TIMEOUT:-1800}" client stdbuf -o0 iscsi-test-cu --dataloss \
		--test="${tests[*]/#/ALL.}" "$1" >"$output" 2>&1 || true
	cat "$output" >&2
	awk '
		$1 == "Suite:" { suite = $2 }
		$1 == "Test:" { test = $2; sub(/^[^.]*\.\.\./, "") }
		/^passed/ && test != "" { print suite "." test }
		/^(passed|FAILED)|SKIPPED/ { test = "" }
	' "$output"
}
