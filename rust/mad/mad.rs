// SPDX-License-Identifier: GPL-2.0

//! Transactions over InfiniBand management datagrams, also on RoCE.
//!
//! A [`Registration`] for a [`Class`] on a [`Port`] gives a [`Client`], which makes calls, and
//! has its [`Handler`] given the [`Request`]s of others. Everything here needs process context.
//! `include/verbena_mad.h` is the same for C.
//!
//! The module's own clients are a ping and a query of statistics.

#![deny(unsafe_code)]

use kernel::{configfs::Subsystem, miscdevice::MiscDeviceRegistration, prelude::*};

#[path = "../bindings/bindings.rs"]
mod bindings;

mod client;
mod counters;
#[allow(unsafe_code)]
mod glue;
mod message;
mod registration;
mod registry;
mod services;

pub use client::{CallId, Client, Finish, Request};
pub use message::{Message, Options, MAX_SIZE};
pub use registration::{Config, Handler, Path, Registration};
pub use verbena_core::{Network, Peer, Port, Way};
pub use verbena_wire::mad::{method, status, Class, Header};

module! {
    type: Module,
    name: "verbena_mad",
    authors: ["The Verbena developers"],
    description: "Management datagram transactions, ping and statistics (Verbena)",
    license: "GPL v2",
}

/// The fields drop in order.
struct Module {
    _queries: Pin<KBox<MiscDeviceRegistration<services::Queries>>>,
    _responders: Pin<KBox<Subsystem<services::Responders>>>,
    _registry: registry::Published,
}

impl kernel::Module for Module {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        Ok(Self {
            _registry: registry::Published::new()?,
            _responders: KBox::pin_init(services::Responders::register(), GFP_KERNEL)?,
            _queries: KBox::pin_init(services::Queries::register(), GFP_KERNEL)?,
        })
    }
}
