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
	local wanted device passed unwanted='^#'

	# LIO's own EXTENDED COPY has a work item on its stack, which the debug kernel warns of.
	[[ $LAB_KERNEL != debug ]] || unwanted+='|^ExtendedCopy\.'
	mapfile -t wanted < <(grep -vE "$unwanted" "$CU_LISTS-$1.txt" | grep -E "${@:2}")
	assert_ge ${#wanted[@]} 1 "the number of tests"
	device=$(cu_device "$1")
	passed=$(cu_passes "$device" "${wanted[@]}")
	assert_eq "$(comm -23 <(printf '%s\n' "${wanted[@]}" | sort) <(sort <<<"$passed") | xargs)" "" \
		"the list of tests that pass only with C"
	note "${#wanted[@]} tests of iscsi-test-cu passed"
}

paired_case server target conforms target -v "$SLOW"
paired_case client initiator conforms initiator -v "$SLOW"
if [[ -n ${VERBENA_SLOW:-} ]]; then
	paired_case server target_slow conforms target "$SLOW"
	paired_case client initiator_slow conforms initiator "$SLOW"
fi
run_cases "$@"
