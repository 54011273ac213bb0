# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Guest side of ../memory.sh.

MEMORY_EVENT=/sys/kernel/tracing/events/kmem/mm_page_alloc
MEMORY_HISTOGRAM=hist:keys=order,common_stacktrace
# Slabs and the network take blocks up to order 3 all the time, for everyone. Movable
# blocks belong to programs and the page cache.
MEMORY_FILTER='if order > 3 && migratetype != 1'

# Starts to note large allocations.
memory_watch() {
	put $MEMORY_EVENT/trigger "$MEMORY_HISTOGRAM $MEMORY_FILTER"
}

# Prints the largest allocation since the last call, and who asked for it.
memory_largest() {
	awk '
		/^\{ order:/ { order = $3 + 0; caller = ""; ignored = 0 }
		# The lab itself: its root is on 9p.
		/\[(9p|9pnet|9pnet_virtio|netfs)\]/ { ignored = 1 }
		# These take large blocks when there are some, but can do with single pages.
		/^ *_*k?vmalloc/ { ignored = 1 }
		/\+0x/ && !caller && $1 !~ /^_*(alloc_|folio_|get_free|kmalloc)|_noprof/ {
			caller = $1
			sub(/[.+].*/, "", caller)
		}
		/hitcount: +[0-9]/ && !ignored && order > largest { largest = order; owner = caller }
		END { printf "largest_kib=%d caller=%s\n", largest ? 4 * 2 ^ largest : 0, owner }
	' $MEMORY_EVENT/hist
	echo "$MEMORY_HISTOGRAM:clear $MEMORY_FILTER" >>$MEMORY_EVENT/trigger
}

# Prints the KiB in our buffer caches.
memory_cache() {
	local file bytes=0

	for file in /sys/kernel/verbena/devices/*/cache_size; do
		bytes=$((bytes + $(<"$file")))
	done
	echo $((bytes / 1024))
}

# Frees what the kernel would free under pressure, our buffer cache included.
memory_reclaim() {
	local slab

	put /proc/sys/vm/drop_caches 3
	# Much is freed only after an RCU grace period.
	sleep 1
	put /proc/sys/vm/drop_caches 3
	for slab in /sys/kernel/slab/*; do
		[[ -L $slab ]] || put "$slab/shrink" 1
	done
	put /proc/sys/vm/stat_refresh 1
}

# Prints the free KiB, with the per-CPU lists. Cached files count as free too: which of
# them stay depends on the programs that happen to run.
memory_free() {
	awk '
		$1 == "pages" && $2 == "free" { pages += $3 }
		$1 == "count:" || $1 ~ /^nr_(in)?active_file$/ { pages += $2 }
		END { print pages * 4 }
	' /proc/zoneinfo
}

# Writes a sample to $LAB_SCRATCH/memory-GUEST.
memory_sample() {
	local largest cache free kept

	largest=$(memory_largest)
	cache=$(memory_cache)
	memory_reclaim
	free=$(memory_free)
	kept=$(memory_cache)
	echo "free_kib=$free cache_kib=$cache cache_kept_kib=$kept $largest" \
		>"$LAB_SCRATCH/memory-$LAB_GUEST"
}
