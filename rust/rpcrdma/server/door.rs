// SPDX-License-Identifier: GPL-2.0

//! A listener's connections, until a thread of nfsd's takes them.

use kernel::{
    new_mutex,
    prelude::*,
    static_lock_class,
    sync::{Arc, Mutex},
};
use verbena_core::{Acceptor, Connection, Gate, Offer, Terms};

use super::Endpoint;
use crate::{glue::Svc, MAX_CONNECTIONS};

#[pin_data]
pub(crate) struct Door {
    /// The longest call that the service takes.
    max_call: u32,
    #[pin]
    svc: Gate<Svc>,
    #[pin]
    waiting: Mutex<KVec<Arc<Endpoint>>>,
}

impl Door {
    pub(crate) fn new(max_call: u32) -> Result<Arc<Self>> {
        let init = pin_init!(Self {
            max_call,
            svc <- Gate::new(c"Door::svc", static_lock_class!()),
            waiting <- new_mutex!(KVec::new(), "Door::waiting"),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    pub(crate) fn open(&self, svc: Svc) {
        let _ = self.svc.open(svc);
        self.review(&self.waiting.lock());
    }

    /// Tells the threads whether any connection is `waiting`.
    fn review(&self, waiting: &[Arc<Endpoint>]) {
        match self.svc.enter() {
            Some(svc) if waiting.is_empty() => svc.drained(),
            Some(svc) => svc.announce(),
            None => {}
        }
    }

    pub(crate) fn next(&self) -> Option<Arc<Endpoint>> {
        let mut waiting = self.waiting.lock();
        let next = waiting.remove(0).ok();
        self.review(&waiting);
        next
    }

    /// Turns away those that are waiting, after the listener has gone.
    pub(crate) fn close(&self) {
        self.svc.close();
        for endpoint in self.waiting.lock().drain_all() {
            endpoint.connection.close();
        }
    }
}

impl Acceptor for Door {
    fn max_connections(&self) -> u32 {
        MAX_CONNECTIONS.get_u32()
    }

    fn accept(&self, connection: &Arc<Connection>, offer: &Offer<'_>) -> Result<Terms> {
        let (endpoint, terms) = Endpoint::new(connection, offer, self.max_call)?;
        let mut waiting = self.waiting.lock();
        // A service without threads takes none.
        waiting.retain(|endpoint| !endpoint.connection.is_closing());
        waiting.push(endpoint, GFP_KERNEL)?;
        self.review(&waiting);
        Ok(terms)
    }
}
