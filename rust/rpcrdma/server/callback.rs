// SPDX-License-Identifier: GPL-2.0

//! nfsd's calls to a client, over the client's connection.

use kernel::{new_mutex, prelude::*, static_lock_class, sync::Mutex};
use verbena_core::Gate;
use verbena_wire::rpcrdma::credits::{Credits, Exhausted, BACK};

use super::Endpoint;
use crate::{
    glue::{Rqst, Xprt},
    plain,
};

#[derive(Default)]
struct State {
    credits: Credits,
    /// The XID of each call that holds a credit, and whether its task still waits.
    calls: [Option<(u32, bool)>; BACK as usize],
}

impl State {
    fn find(&mut self, xid: u32) -> Option<&mut Option<(u32, bool)>> {
        self.calls
            .iter_mut()
            .find(|call| call.is_some_and(|(ours, _)| ours == xid))
    }
}

#[pin_data]
pub(crate) struct Callbacks {
    /// Open from the first callback until the connection is detached.
    #[pin]
    pub(crate) xprt: Gate<Xprt>,
    #[pin]
    state: Mutex<State>,
}

impl Callbacks {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            xprt <- Gate::new(c"Callbacks::xprt", static_lock_class!()),
            state <- new_mutex!(State::default(), "Callbacks::state"),
        })
    }

    /// Takes the client's `reply`, or its refusal. One that belongs to no call is dropped.
    pub(super) fn answered(&self, xid: u32, grant: u32, reply: Option<&[u8]>) {
        let mut state = self.state.lock();
        let Some((_, wanted)) = state.find(xid).and_then(Option::take) else {
            return;
        };
        state.credits.answered(grant, wanted);
        let Some(xprt) = self.xprt.enter() else {
            return;
        };
        xprt.credit_returned();
        match reply {
            Some(reply) => drop(xprt.answer(xid, |room| room.write(0, reply))),
            None => xprt.refuse(xid),
        }
    }
}

impl Endpoint {
    /// Sends a callback. Its errors are those of a client's call.
    pub(crate) fn call_back(&self, rqst: &mut Rqst<'_>) -> Result {
        let link = self.connection.link().ok_or(ENOTCONN)?;
        let mut state = self.callbacks.state.lock();
        let credit = match state.find(rqst.xid()) {
            Some(_) => Err(Exhausted::Lost),
            None => state.credits.take(BACK),
        };
        match credit {
            Ok(()) => {}
            Err(Exhausted::Wait) => return Err(rqst.wait_for_credit()),
            Err(Exhausted::Lost) => {
                self.connection
                    .fail(format_args!("the client does not answer callbacks"));
                return Err(ENOTCONN);
            }
        }
        plain::send(&link, rqst, self.agreement.send).inspect_err(|_| state.credits.untake())?;
        if let Some(free) = state.calls.iter_mut().find(|call| call.is_none()) {
            *free = Some((rqst.xid(), true));
        }
        Ok(())
    }

    /// Gives up the callback `xid`, unless it has ended.
    pub(crate) fn release_callback(&self, xid: u32) {
        let mut state = self.callbacks.state.lock();
        if let Some(call @ Some((_, true))) = state.find(xid) {
            *call = Some((xid, false));
            state.credits.abandon();
            self.callbacks
                .xprt
                .enter()
                .inspect(|xprt| xprt.credit_returned());
        }
    }
}
