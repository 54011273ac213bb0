# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The one file that a selftest sources. A selftest is an executable NAME.sh beside
# "run", and runs in the tree on the host side:
#
#	# shellcheck source=tests/selftests/lib/lib.sh
#	. /src/tests/selftests/lib/lib.sh
#
#	setup() {
#		iser_setup ours-c --size 64
#		disk=$(iser_login)
#	}
#
#	has_size() {
#		assert_eq "$(on client blockdev --getsize64 "$disk")" "$1" "the disk's size"
#	}
#
#	test_case size has_size 67108864
#	run_cases "$@"
#
# Each file below documents its functions at its top:
#
#	/src/scripts/lab/lab.sh	guests, on, call, modules, iSER, NFS
#	ktap.sh			test_case, debug_case, boot_options, setup, defer, note
#	assert.sh		fail, assert_*, wait_until
#	health.sh		what is checked in the kernels after each case

# shellcheck source=scripts/lab/lab.sh
. /src/scripts/lab/lab.sh
# shellcheck source=tests/selftests/lib/assert.sh
. /src/tests/selftests/lib/assert.sh
# shellcheck source=tests/selftests/lib/health.sh
. /src/tests/selftests/lib/health.sh
# shellcheck source=tests/selftests/lib/ktap.sh
. /src/tests/selftests/lib/ktap.sh
