#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The initiator against tgt, a target that shares no code with LIO.

# shellcheck source=tests/selftests/iser/lib.sh
. /src/tests/selftests/iser/lib.sh

tgt_start() {
	local admin=(tgtadm --lld iser --tid 1)

	truncate -s "$3M" /tmp/disks/a
	setsid --fork tgtd --foreground --iser pool_sz_mb=128 >/run/tgtd.log 2>&1
	retry 60 tgtadm --mode system --op show
	"${admin[@]}" --mode target --op new --targetname "$1"
	"${admin[@]}" --mode logicalunit --op new --lun 1 --backing-store /tmp/disks/a
	# Over iSER it wants to find the initiator in both kinds of ACL.
	"${admin[@]}" --mode target --op bind --initiator-name "$2"
	"${admin[@]}" --mode target --op bind --initiator-address ALL
}

tgt_stop() {
	retry 60 tgtadm --lld iser --tid 1 --mode target --op delete
	tgtadm --mode system --op delete
	retry 60 eval '! pgrep -x tgtd'
}

serve() {
	local disk

	call server tgt_start "$ISER_IQN" "$ISER_INITIATOR" 16
	disk=$(quiet_login node.session.cmds_max=256 node.session.queue_depth=128)
	fio_sizes "$disk"
	assert_stored "$disk" /tmp/disks/a
	call client ext4_round_trip "$disk"
	on server e2fsck -fn /tmp/disks/a
	iser_logout
	assert_undisturbed
	call server tgt_stop
}

# The server's module plays no part.
paired_case client fio_and_ext4 serve
run_cases "$@"
