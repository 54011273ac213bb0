// SPDX-License-Identifier: GPL-2.0

//! The core's figures as text, for a reader on another host.

use core::fmt;

use kernel::{prelude::*, sync::atomic::Relaxed};

use crate::{device, registry::Core, sysfs};

/// Writes a line `PATH VALUE` for each attribute of each device, and for the traffic of each
/// connection. The paths are those below `/sys/kernel/verbena`.
///
/// It names no peer, no key and no address in memory.
pub fn write_statistics(out: &mut dyn fmt::Write) -> Result {
    let core = Core::get()?;
    let (mut devices, mut connections) = (KVec::new(), KVVec::new());
    {
        let lists = core.lists.lock();
        for adapter in &lists.adapters {
            devices.push(adapter.device.clone(), GFP_KERNEL)?;
        }
        for connection in lists.connections.values() {
            connections.push(connection.clone(), GFP_KERNEL)?;
        }
    }

    for device in &devices {
        if let Some(_present) = device.present.enter() {
            let (index, table) = (device.index, device::ATTRIBUTES);
            sysfs::list(out, &format_args!("devices/{index}"), &**device, table)?;
        }
    }
    for connection in &connections {
        let Some(link) = connection.link() else {
            continue;
        };
        let (id, queues) = (connection.id, link.queues());
        let sent = queues.sender.counts();
        writeln!(out, "connections/{id}/protocol {}", connection.member.name)?;
        for (name, value) in [
            ("messages_received", queues.receiver.messages.load(Relaxed)),
            ("bytes_received", queues.receiver.bytes.load(Relaxed)),
            ("messages_sent", sent.messages),
            ("bytes_sent", sent.message_bytes),
            ("rdma_bytes_read", sent.read_bytes),
            ("rdma_bytes_written", sent.written_bytes),
        ] {
            writeln!(out, "connections/{id}/{name} {value}")?;
        }
    }
    Ok(())
}
