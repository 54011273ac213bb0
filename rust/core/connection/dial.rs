// SPDX-License-Identifier: GPL-2.0

//! The active side: address, route, connect.
//!
//! Each event of the connection manager names the next step, and the supervisor takes it.

use core::net::SocketAddr;

use kernel::{prelude::*, sync::Arc};

use super::{Connection, Parts, State};
use crate::{
    address::Net,
    bindings,
    cm::{CmId, Event},
    work, Registration, Terms,
};

/// How often to try again when the peer still has our last connection. Its rejection
/// also ends that one, so once is usually enough.
const STALE_RETRIES: u32 = 4;

#[derive(Clone, Copy)]
pub(super) enum Step {
    Address,
    Route,
    Connect,
    Open,
}

impl Connection {
    /// Starts connecting to `peer` from the caller's network namespace. The route picks the
    /// source address.
    ///
    /// `terms` makes the transport's side, which is returned. A failure, now or later, is
    /// recorded with its stage.
    pub fn connect<T>(
        protocol: &Registration,
        peer: SocketAddr,
        terms: impl FnOnce(&Arc<Self>) -> Result<(T, Terms)>,
    ) -> Result<T> {
        let _no_io = work::NoIo::enter();
        let this = Self::new(protocol.member(), peer, None)?;
        this.begin_stage("address");

        let mut parts = this.parts.lock();
        let result = terms(&this).and_then(|(transport, terms)| {
            Self::adopt(&this, &mut parts, terms)?;
            parts.net = Some(Net::current()?);
            this.take_step(&mut parts, Step::Address)?;
            Ok(transport)
        });
        drop(parts);

        if let Err(error) = result {
            this.unreachable(error);
        }
        Self::start(this);
        result
    }

    pub(super) fn dial(&self, parts: &mut Parts, step: Step) {
        if let Err(error) = self.take_step(parts, step) {
            self.unreachable(error);
        }
    }

    fn take_step(&self, parts: &mut Parts, step: Step) -> Result {
        match step {
            Step::Address => {
                // A rejected queue pair cannot be used again.
                parts.id = None;
                parts.unopened = None;
                self.begin_stage("address");
                // SAFETY: By the invariant. Only the supervisor drops the id.
                let id = unsafe { CmId::new(parts.net.as_ref().ok_or(EINVAL)?, self) }?;
                parts.id.insert(id).resolve_address(self.peer)
            }
            Step::Route => {
                self.settle(parts)?;
                self.begin_stage("route");
                parts.id.as_ref().ok_or(EINVAL)?.resolve_route()
            }
            Step::Connect => {
                self.begin_stage("connect");
                let most = self.settle(parts)?.limits().max_qp_rd_atom;
                let read_depth = most.try_into().unwrap_or(u8::MAX);
                self.build(parts, read_depth)?;
                let (id, terms) = parts.id.as_ref().zip(parts.terms.as_ref()).ok_or(EINVAL)?;
                id.connect(&terms.private_data, read_depth)
            }
            Step::Open => {
                parts.joined = true;
                self.open(parts);
                self.advance(State::Negotiating, self.member.handshake);
                Ok(())
            }
        }
    }

    /// Handles an event that bears on connecting, and returns whether this was one.
    pub(super) fn dial_event(&self, event: &Event<'_>) -> bool {
        const STALE: c_int = bindings::IB_CM_REJ_STALE_CONN as c_int;
        const NO_SERVICE: c_int = bindings::IB_CM_REJ_INVALID_SERVICE_ID as c_int;

        let mut status = self.status.lock();
        let may_retry = status.state == State::Connecting && status.stale_retries < STALE_RETRIES;
        let step = match (event.kind(), event.status()) {
            (bindings::RDMA_CM_EVENT_ADDR_RESOLVED, _) => Ok(Step::Route),
            (bindings::RDMA_CM_EVENT_ROUTE_RESOLVED, _) => Ok(Step::Connect),
            (bindings::RDMA_CM_EVENT_ESTABLISHED, _) => Ok(Step::Open),
            (bindings::RDMA_CM_EVENT_REJECTED, STALE) if may_retry => {
                status.stale_retries += 1;
                Ok(Step::Address)
            }
            (bindings::RDMA_CM_EVENT_REJECTED, NO_SERVICE) => Err(ECONNREFUSED),
            (
                bindings::RDMA_CM_EVENT_ADDR_ERROR
                | bindings::RDMA_CM_EVENT_ROUTE_ERROR
                | bindings::RDMA_CM_EVENT_CONNECT_ERROR
                | bindings::RDMA_CM_EVENT_REJECTED,
                errno @ ..0,
            ) => Err(Error::from_errno(errno)),
            _ => return false,
        };
        status.step = step.ok();
        drop(status);

        match step {
            Ok(_) => self.supervisor.kick(),
            Err(error) => self.unreachable(error),
        }
        true
    }

    /// Puts an errno from any of the steps into words.
    fn unreachable(&self, error: Error) {
        const CAUSES: [(Error, &str); 7] = [
            (ENODEV, "no RDMA device for that address"),
            (EADDRNOTAVAIL, "no RDMA device for that address"),
            (ENETUNREACH, "no route to that address"),
            (EHOSTUNREACH, "no route to that address"),
            (ETIMEDOUT, "the peer does not answer"),
            (ECONNREFUSED, "nobody is listening"),
            (ECONNRESET, "the peer rejected us"),
        ];
        match CAUSES.iter().find(|(known, _)| *known == error) {
            Some((_, cause)) => self.abort(format_args!("{cause}")),
            None => self.setup_failed(error),
        }
    }
}
