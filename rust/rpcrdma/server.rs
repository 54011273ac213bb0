// SPDX-License-Identifier: GPL-2.0

//! The server: a [`Door`] for each of nfsd's listeners, and an [`Endpoint`] for each client.
//!
//! A call is put together, Read chunks and all, before any thread hears of it, and a reply only
//! has to be queued. So no thread of nfsd's ever waits for a client.

mod call;
mod callback;
mod door;
mod endpoint;
mod reply;

pub(crate) use call::Call;
pub(crate) use door::Door;
pub(crate) use endpoint::Endpoint;

/// The most file data in one call.
pub(crate) const MAX_PAYLOAD: u32 = 4 << 20;
