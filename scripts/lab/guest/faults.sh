# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Guest side: allocation failures, on the debug kernel.

FAILSLAB=/sys/kernel/debug/failslab
FAILSLAB_BUDGET=1000000000

# Fails every allocation from the core's kmem caches.
starve_caches() {
	local cache

	[[ -d $FAILSLAB ]] || mount -t debugfs debugfs /sys/kernel/debug
	for cache in /sys/kernel/slab/verbena_*; do
		put "$cache/failslab" 1
	done
	put $FAILSLAB/cache-filter Y
	put $FAILSLAB/ignore-gfp-wait N
	put $FAILSLAB/verbose 0
	put $FAILSLAB/times $FAILSLAB_BUDGET
	put $FAILSLAB/probability 100
}

feed_caches() {
	put $FAILSLAB/probability 0
}

# Prints how many allocations have failed since starve_caches.
refused_allocations() {
	echo $((FAILSLAB_BUDGET - $(<$FAILSLAB/times)))
}
