#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What passes in iscsi-test-cu with the C modules passes with ours. The lists of those
# tests are in iser/, and iser/record-libiscsi makes them.
#
# The tests that sweep through hundreds of lengths take minutes. They are in the plan only
# with VERBENA_SLOW=1.

# shellcheck source=tests/selftests/iser/lib.sh
. /src/tests/selftests/iser/lib.sh

# shellcheck source=tests/selftests/iser/libiscsi.sh
. /src/tests/selftests/iser/libiscsi.sh

SLOW='^(Read|Write|Verify|WriteVerify|WriteSame|Unmap|CompareAndWrite)[0-9]*\.'
SLOW+='(Simple|BeyondEol|Async|Mis[a-zA-Z]*|Unmap|UnmapUntilEnd|Check)$|^Reserve6\.(ITNexusLoss|LUNReset)$'

# conforms target|initiator GREP-OPTION...
conforms() {
	local wanted device passed

	mapfile -t wanted < <(grep -v '^#' "$CU_LISTS-$1.txt" | grep -E "${@:2}")
	assert_ge ${#wanted[@]} 1 "the number of tests"
	device=$(cu_device "$1")
	passed=$(cu_passes "$device" "${wanted[@]}")
	assert_eq "$(comm -23 <(printf '%s\n' "${wanted[@]}" | sort) <(sort <<<"$passed") | xargs)" "" \
		"the list of tests that pass only with C"
	note "${#wanted[@]} tests of iscsi-test-cu passed"
}

for end in target initiator; do
	paired_case $end $end conforms $end -v "$SLOW"
	[[ -z ${VERBENA_SLOW:-} ]] || paired_case $end "${end}_slow" conforms $end "$SLOW"
done
run_cases "$@"
