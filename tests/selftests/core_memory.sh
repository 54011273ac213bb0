#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The buffer cache and the receive pool keep to their limits.

# shellcheck source=tests/selftests/iser/lib.sh
. /src/tests/selftests/iser/lib.sh

KIB=1024

device() {
	call server verbena devices "$@"
}

drop_caches() {
	call server put /proc/sys/vm/drop_caches 2
}

# Small buffers of unsignalled responses stay in use; these large ones come back at once.
read_blocks() {
	on client dd if="$disk" of=/dev/null iflag=direct "bs=$1" "count=$2"
}

is_at_most() {
	(($(device "$1") <= $2))
}

serve() {
	iser_target_add --size 16
	disk=$(quiet_login)
}

hits() {
	local hits misses

	serve
	read_blocks 256k 1
	read -r hits misses <<<"$(device cache_hits cache_misses)"
	read_blocks 256k 32
	assert_eq $(($(device cache_hits cache_misses | tr ' ' +) - hits - misses)) 32 "the lookups"
	# A command can overtake the completion that frees the last one's buffer.
	assert_le $(($(device cache_misses) - misses)) 4 "the misses among 32 reads of one size"
}

shrinker() {
	serve
	read_blocks 512k 2
	iser_logout
	wait_until prints "" call server verbena connections state
	assert_ge "$(device cache_idle)" $((512 * KIB)) "the idle part of the cache"
	assert_eq "$(device cache_size)" "$(device cache_idle)" "the cache's size"
	drop_caches
	assert_eq "$(device cache_size cache_idle)" "0 0" "the cache"
}

limit() {
	local above

	drop_caches
	set_for_case server $SETTINGS/core/cache_limit 1m
	set_for_case server $SETTINGS/core/cache_watermark 640k
	assert_eq "$(device cache_limit)" $((1024 * KIB)) "the device's limit"
	serve

	above=$(device cache_misses_above_limit)
	fio_verify --name=deep --filename="$disk" --size=4m --bs=512k --iodepth=8
	assert_ge "$(device cache_misses_above_limit)" $((above + 1)) "the misses above the limit"
	wait_until is_at_most cache_size $((1024 * KIB))
	assert_undisturbed
}

# Two size classes fit under the limit, and a third does not.
watermark() {
	local size

	set_for_case server $SETTINGS/core/cache_limit 4m
	set_for_case server $SETTINGS/core/cache_watermark 1g
	serve
	drop_caches
	read_blocks 256k 1
	read_blocks 128k 1
	size=$(device cache_size)
	assert_ge "$size" $((384 * KIB)) "the cache's size"

	call server put_all $SETTINGS/core cache_limit=$((size + 511 * KIB)) cache_watermark=512k
	read_blocks 512k 1
	# Trimming only to the limit would have left the 128 KiB.
	wait_until is_at_most cache_size $((639 * KIB))
	assert_ge "$(device cache_size)" $((512 * KIB)) "the cache's size"
}

# With unsolicited data, each command of the window needs dozens of receives.
GREEDY=(node.session.iscsi.InitialR2T=No node.session.iscsi.FirstBurstLength=262144)

pool_limit() {
	local disk

	iser_target_add --size 1
	call server put_all "$(iser_tpg)/param" InitialR2T=No FirstBurstLength=262144
	set_for_case server $SETTINGS/core/receive_pool_limit 1m
	assert_eq "$(device receive_pool_limit receive_pool_size)" "$((1024 * KIB)) 0" "the pool"
	disk=$(quiet_login "${GREEDY[@]}")

	ISER_IQN=$ISER_IQN-2 iser_target_add --size 1
	call server put_all "$(ISER_IQN=$ISER_IQN-2 iser_tpg)/param" InitialR2T=No FirstBurstLength=262144
	assert_ne "$(ISER_IQN=$ISER_IQN-2 login_status iser "${GREEDY[@]}")" 0 "the second login's status"
	wait_until has_failure server "^isert $CLIENT_IP:[0-9]+: login: the adapter's receive pool is at its limit"
	assert_le "$(device receive_pool_size)" $((1024 * KIB)) "the pool's size"
	call client round_trip "$disk" 256k

	iser_logout
	wait_until prints 0 device receive_pool_size
	assert_eq "$(ISER_IQN=$ISER_IQN-2 login_status iser "${GREEDY[@]}")" 0 "its status once there is room"
}

connection_limit() {
	serve
	set_for_case server $SETTINGS/isert/max_connections 1
	ISER_IQN=$ISER_IQN-2 iser_target_add --size 1
	assert_ne "$(ISER_IQN=$ISER_IQN-2 login_status iser)" 0 "the second login's status"
	has_failure server "^isert $CLIENT_IP:[0-9]+: accept: the limit of 1 connections is reached"
	assert_ge "$(call server verbena listeners refused)" 1 "the listener's refusals"
	call client round_trip "$disk"
}

paired_case server cache_hits hits
paired_case server cache_shrinker shrinker
paired_case server cache_limit limit
paired_case server cache_watermark watermark
paired_case server receive_pool_limit pool_limit
paired_case server max_connections connection_limit
run_cases "$@"
