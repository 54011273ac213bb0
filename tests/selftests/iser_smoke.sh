#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# In each pairing of target and initiator: log in, write, verify, log out.

# shellcheck source=tests/selftests/lib/lib.sh
. /src/tests/selftests/lib/lib.sh

write_and_verify() {
	local disk

	iser_setup "$1" --size 32
	defer iser_teardown
	disk=$(iser_login)
	assert_match "$(on client iscsiadm -m session)" '^iser: ' "the session"
	assert_eq "$(on client blockdev --getsize64 "$disk")" $((32 << 20)) "the disk's size"

	on client fio --name=smoke --filename="$disk" --size=8M --rw=randwrite --bsrange=4k-256k \
		--ioengine=libaio --direct=1 --iodepth=16 --verify=crc32c --verify_fatal=1

	iser_logout
	wait_until on client test ! -e "$disk"
}

for pairing in $(pairings ours-c); do
	test_case "$pairing" write_and_verify "$pairing"
done
run_cases "$@"
