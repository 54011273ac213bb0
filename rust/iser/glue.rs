// SPDX-License-Identifier: GPL-2.0

//! libiscsi and the SCSI layer, as seen from safe code.
//!
//! libiscsi lets go of a command under a spinlock, too late to revoke a key. So a task whose
//! memory is lent to the connection has an extra reference, which is dropped when the core
//! returns the memory. Whatever ends the task, its command completes no earlier.

use verbena_core::Setting;

mod connection;
mod host;
mod parameters;
mod session;
mod task;
mod transport;

pub(crate) use session::Session;
pub(crate) use task::Command;
pub(crate) use transport::Transport;

// The module parameters, which `bindings/iser.c` declares by these names.

#[export_name = "iser_always_register"]
pub(crate) static ALWAYS_REGISTER: Setting = Setting::flag(c"always_register", true);

#[export_name = "iser_debug_level"]
pub(crate) static DEBUG_LEVEL: Setting = Setting::number(c"debug_level", 0, 0..=i32::MAX as u64);

#[export_name = "iser_max_lun"]
pub(crate) static MAX_LUN: Setting = Setting::number(c"max_lun", 512, 1..=u32::MAX as u64);

#[export_name = "iser_max_sectors"]
pub(crate) static MAX_SECTORS: Setting = Setting::number(c"max_sectors", 1024, 1..=u32::MAX as u64);

#[export_name = "iser_pi_enable"]
pub(crate) static PI_ENABLE: Setting = Setting::flag(c"pi_enable", false);
