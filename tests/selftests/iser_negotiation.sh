#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Whatever login settles about unsolicited data works.

# shellcheck source=tests/selftests/iser/lib.sh
. /src/tests/selftests/iser/lib.sh

# Either side of a segment of 1 or 8 KiB, and of a first burst of 64 or 256 KiB.
SIZES=512/:1k/:1536/:8k/:8704/:20k/:64k/:66048/:256k/:262656/

# offer NAME IMMEDIATE-DATA INITIAL-R2T [SETTING=VALUE...]
#
# Logs in to a new target that leaves the choice to the initiator, and adds a fio job.
# The sessions share one run of fio, which takes longer to start than to finish.
offer() {
	local ISER_IQN=$ISER_IQN-$1 disk settled

	iser_target_add --size 2 --backing "/tmp/disks/$1"
	call server put_all "$(iser_tpg)/param" InitialR2T=No FirstBurstLength=262144
	disk=$(quiet_login "node.session.iscsi.ImmediateData=$2" "node.session.iscsi.InitialR2T=$3" "${@:4}")
	settled=$(call client session_of "$disk" immediate_data initial_r2t)
	settled=${settled//1/Yes}
	assert_eq "${settled//0/No}" "$2 $3" "what $1 settled on"
	jobs+=("--name=$1" "--filename=$disk")
	disks[$1]=$disk
}

# with_offers FUNCTION
with_offers() {
	local jobs=() name
	local -A disks

	"$1"
	fio_verify --bssplit="$SIZES" --iodepth=8 "${jobs[@]}"
	for name in "${!disks[@]}"; do
		assert_stored "${disks[$name]}" "/tmp/disks/$name"
	done
	assert_undisturbed
}

unsolicited() {
	offer immediate Yes Yes node.session.iscsi.FirstBurstLength=65536
	offer both Yes No node.session.iscsi.FirstBurstLength=65536
	offer neither No Yes node.session.iscsi.FirstBurstLength=65536
	offer data-out No No node.session.iscsi.FirstBurstLength=65536
}

segments() {
	local key='node.conn[0].iscsi.Max'

	offer large Yes No "${key}XmitDataSegmentLength=262144" "${key}RecvDataSegmentLength=262144"
	offer small Yes No "${key}XmitDataSegmentLength=1024" "${key}RecvDataSegmentLength=1024" \
		node.session.iscsi.FirstBurstLength=16384
	assert_eq "$(call client session_of "${disks[small]}" max_xmit_dlength)" 1024 "the small segment"
}

page_segments() {
	offer page Yes No 'node.conn[0].iscsi.MaxXmitDataSegmentLength=4096'
}

paired_case either unsolicited with_offers unsolicited
# The C target agrees to both of these sizes, and can receive neither.
paired_case served segments with_offers segments
paired_case client page_segments with_offers page_segments
run_cases "$@"
