// SPDX-License-Identifier: GPL-2.0

//! Setting a connection up.

use kernel::{prelude::*, sync::Arc};

use super::{attributes::ATTRIBUTES, Connection, Parts, Place, State};
use crate::{
    cm::{CmId, Event, Incoming},
    device::Device,
    failure::Name,
    link::Queues,
    qp::{Depths, Qp},
    Acceptor, Handler, Offer, Shape,
};

impl Connection {
    /// Answers a connection request, from within its handler. Returns whether it accepted.
    pub(crate) fn accept(
        this: Arc<Self>,
        request: Incoming<'_>,
        event: &Event<'_>,
        acceptor: &dyn Acceptor,
    ) -> bool {
        this.advance(State::Connecting, Name::new(format_args!("accept")));
        let mut parts = this.parts.lock();
        // SAFETY: By the invariant. Only the supervisor drops the id.
        parts.id = Some(unsafe { request.adopt(&*this) });
        let result = Self::try_accept(&this, &mut parts, event, acceptor);
        drop(parts);

        match result {
            Ok(()) => {}
            Err(error) if error == ENOBUFS => {
                this.abort(format_args!("the adapter's receive pool is at its limit"));
            }
            Err(error) => this.abort(format_args!("cannot set up the connection: {error:?}")),
        }
        Self::start(this);
        result.is_ok()
    }

    fn try_accept(
        this: &Arc<Self>,
        parts: &mut Parts,
        event: &Event<'_>,
        acceptor: &dyn Acceptor,
    ) -> Result {
        let id = parts.id.as_ref().ok_or(EINVAL)?;
        let device = this.settle(id)?;
        let offer = Offer {
            private_data: event.private_data(),
            can_invalidate: device.can_invalidate(),
        };
        let terms = acceptor.accept(this, &offer)?;
        parts.handler = Some(terms.handler.clone());
        parts.timers.set_handshake(terms.shape.handshake_timeout);

        let most = device
            .limits()
            .max_qp_init_rd_atom
            .try_into()
            .unwrap_or(u8::MAX);
        let read_depth = event.read_depth().min(most);
        this.build(id, device, terms.handler, terms.shape, read_depth)?;
        let directory = &this.member.core.connection_directory;
        parts.directory = Some(directory.child(this.id, this.clone(), ATTRIBUTES)?);
        id.accept(&terms.private_data, read_depth)?;
        parts.joined = true;
        Ok(())
    }

    /// Ties the connection to the device of `id`, unless that is being removed.
    fn settle(&self, id: &CmId) -> Result<Arc<Device>> {
        let ((raw, port), local) = (id.port(), id.local()?);
        let lists = self.member.core.lists.lock();
        let adapter = lists
            .adapters
            .iter()
            .find(|adapter| adapter.device.as_ptr() == raw);
        let device = &adapter.ok_or(ENODEV)?.device;
        self.place.populate(Place {
            device: device.clone(),
            port,
            local,
        });
        Ok(device.clone())
    }

    /// Makes the queues, and posts the first receives.
    fn build(
        &self,
        id: &CmId,
        device: Arc<Device>,
        handler: Arc<dyn Handler>,
        shape: Shape,
        read_depth: u8,
    ) -> Result {
        let depths = Depths {
            send: shape.send_depth,
            receive: shape.receive_depth,
            transfers: shape.transfers,
        };
        let room = KBox::<Queues>::new_uninit(GFP_KERNEL)?;
        // SAFETY: `settle` found the device from `id`. Nothing fails between here and the
        // gate, which has never been open, so only teardown drops the queue pair.
        let qp = unsafe { Qp::new(self, id, &device, depths) }?;
        let init = Queues::new(
            qp,
            device,
            self.member.core.clone(),
            handler,
            shape,
            read_depth,
        );
        let Ok(queues) = room.write_pin_init(init);
        self.queues.open(queues).map_err(|_| EINVAL)?;

        let link = self.link().ok_or(EINVAL)?;
        link.queues().sender.reserve(link.queues())?;
        link.provide_receives(shape.receives, shape.receives)
    }

    /// Hands the connection to its two jobs.
    fn start(this: Arc<Self>) {
        // SAFETY: Both are fields of the connection. Only the supervisor stops one, and it
        // starts last.
        unsafe {
            this.poller.start(this.clone());
            this.supervisor.start(this.clone());
        }
    }
}
