// SPDX-License-Identifier: GPL-2.0

//! A transport's presence in the core.

use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

use crate::{configfs, failure::Name, registry::Core, Setting};

/// What the core needs to know about a transport.
pub struct Protocol {
    /// Its name in sysfs, configfs and the log.
    pub name: &'static CStr,
    /// What it calls the stage between connecting and [`Connection::established`].
    ///
    /// [`Connection::established`]: crate::Connection::established
    pub handshake: &'static str,
    /// Its settings, at most twelve.
    pub settings: &'static [&'static Setting],
}

/// The part of a registration that connections keep. It points into no transport module.
pub(crate) struct Member {
    pub(crate) core: Arc<Core>,
    pub(crate) name: Name,
    pub(crate) handshake: Name,
    /// Changes only under the lock of the core's lists.
    pub(crate) connections: Atomic<u32>,
}

/// A registered protocol.
///
/// When it and its listeners have been dropped, the protocol's connections are closed. The
/// last of those drops waits until the core has let go of their handlers.
#[derive(Clone)]
pub struct Registration(Arc<Registered>);

struct Registered {
    member: Arc<Member>,
    _settings: configfs::Group,
}

impl Registration {
    pub(crate) fn member(&self) -> &Arc<Member> {
        &self.0.member
    }
}

impl Protocol {
    /// Registers the protocol for the transport `module`.
    pub fn register(&self, module: &'static ThisModule) -> Result<Registration> {
        let core = Core::get()?;
        let settings = configfs::Group::register(&core.config, module, self.name, self.settings)?;
        let member = Member {
            core,
            name: Name::new(format_args!("{}", self.name.to_str()?)),
            handshake: Name::new(format_args!("{}", self.handshake)),
            connections: Atomic::new(0),
        };
        let registered = Registered {
            member: Arc::new(member, GFP_KERNEL)?,
            _settings: settings,
        };
        Ok(Registration(Arc::new(registered, GFP_KERNEL)?))
    }
}

impl Member {
    pub(crate) fn connections(&self) -> u32 {
        self.connections.load(Relaxed)
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        self.member.core.evict(
            |connection| Arc::ptr_eq(&connection.member, &self.member),
            |connection| connection.close(),
        );
        for adapter in &self.member.core.lists.lock().adapters {
            adapter.device.sharing.lock().release(&self.member);
        }
    }
}
