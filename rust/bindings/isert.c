// SPDX-License-Identifier: GPL-2.0
/* The parameters of ib_isert, and the inline functions and macros that it calls. */

#include <linux/module.h>
#include <linux/scatterlist.h>
#include <linux/socket.h>
#include <target/target_core_base.h>
#include <target/target_core_backend.h>
#include <target/target_core_fabric.h>
#include <target/iscsi/iscsi_transport.h>
#include <verbena_setting.h>

VERBENA_PARAM(debug_level, isert_debug_level, 0644,
	      "Log each session's start and end if above 0 (default: 0)");
VERBENA_PARAM(sg_tablesize, isert_sg_tablesize, 0644,
	      "Pages in a typical large command, 128 to 4096; sizes the memory-region pool (default: 128)");

void verbena_shim_schedule_delayed_work(struct delayed_work *work)
{
	schedule_delayed_work(work, 0);
}

void verbena_shim_kref_get(struct kref *kref)
{
	kref_get(kref);
}

void verbena_shim_spin_lock_bh(spinlock_t *lock)
{
	spin_lock_bh(lock);
}

void verbena_shim_spin_unlock_bh(spinlock_t *lock)
{
	spin_unlock_bh(lock);
}

void verbena_shim_list_del_init(struct list_head *entry)
{
	list_del_init(entry);
}
