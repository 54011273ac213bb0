// SPDX-License-Identifier: GPL-2.0
/* The parameters of ib_iser, and the inline functions and macros that it calls. */

#include <linux/delay.h>
#include <linux/module.h>
#include <scsi/libiscsi.h>
#include <scsi/scsi_cmnd.h>
#include <scsi/scsi_device.h>
#include <scsi/scsi_host.h>
#include <scsi/scsi_transport_iscsi.h>
#include <verbena_setting.h>

VERBENA_PARAM(always_register, iser_always_register, 0444,
	      "Ignored: memory is always registered for one command at a time (default: Y)");
VERBENA_PARAM(debug_level, iser_debug_level, 0644,
	      "Log each session's start and end if above 0 (default: 0)");
VERBENA_PARAM(max_lun, iser_max_lun, 0444, "LUNs in a session (default: 512)");
VERBENA_PARAM(max_sectors, iser_max_sectors, 0644, "Sectors in one command (default: 1024)");
VERBENA_PARAM(pi_enable, iser_pi_enable, 0444, "T10-PI, which is not supported (default: N)");

struct Scsi_Host *verbena_shim_iscsi_session_to_shost(struct iscsi_cls_session *session)
{
	return iscsi_session_to_shost(session);
}

void *verbena_shim_iscsi_host_priv(struct Scsi_Host *host)
{
	return iscsi_host_priv(host);
}

void verbena_shim_spin_lock_bh(spinlock_t *lock)
{
	spin_lock_bh(lock);
}

void verbena_shim_spin_unlock_bh(spinlock_t *lock)
{
	spin_unlock_bh(lock);
}
