// SPDX-License-Identifier: GPL-2.0

//! Identifiers and events of the RDMA connection manager.

use core::{net::SocketAddr, ptr::NonNull, slice};

use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
};

use crate::{
    address::{read_address, write_address, Net},
    bindings, text,
    verbs::OWNER,
};

/// Retry for ever when the peer has no receive, and as often as possible on loss.
pub(crate) const RETRIES: u8 = 7;

/// The milliseconds that finding an address, or a path, may take.
const RESOLVE_LIMIT: c_ulong = 5000;

/// How many RDMA Reads can be outstanding, as we see them.
#[derive(Clone, Copy)]
pub(crate) struct Reads {
    pub(crate) issued: u8,
    pub(crate) served: u8,
}

impl Reads {
    pub(crate) const ALL: Self = Self {
        issued: u8::MAX,
        served: u8::MAX,
    };
}

/// A connection's way through the fabric.
#[derive(Clone, Copy, Default)]
pub struct Route {
    /// Our port's GID.
    pub local: [u8; 16],
    /// The peer's.
    pub peer: [u8; 16],
    /// The service level, or zero on iWARP.
    pub level: u8,
}

/// Something that takes a [`CmId`]'s events, one at a time, in process context.
pub(crate) trait Watcher: Sync {
    /// Handles an event. It must not drop the id that the event is for.
    fn event(&self, event: &Event<'_>);

    /// Handles a connection request to a listening id. Dropping `request` rejects it.
    fn request(&self, _request: Incoming<'_>, _event: &Event<'_>) {}
}

/// An event, during its handler.
pub(crate) struct Event<'a> {
    id: *mut bindings::rdma_cm_id,
    raw: &'a bindings::rdma_cm_event,
}

impl Event<'_> {
    pub(crate) fn kind(&self) -> bindings::rdma_cm_event_type {
        self.raw.event
    }

    pub(crate) fn name(&self) -> &'static str {
        // SAFETY: It returns a static string for any value.
        unsafe { text::from_c(bindings::rdma_event_msg(self.raw.event)) }
    }

    /// An errno, or for a rejection on InfiniBand and RoCE, its reason.
    pub(crate) fn status(&self) -> c_int {
        self.raw.status
    }

    /// The reason of a rejection.
    pub(crate) fn rejection(&self) -> &'static str {
        // SAFETY: The id is alive during the handler, and the result is a static string.
        unsafe { text::from_c(bindings::rdma_reject_msg(self.id, self.raw.status)) }
    }

    fn parameters(&self) -> &bindings::rdma_conn_param {
        // SAFETY: All our ids are reliable connections, for which this member is the one in use.
        unsafe { &self.raw.param.conn }
    }

    /// The peer's private data, with any padding that the fabric added.
    pub(crate) fn private_data(&self) -> &[u8] {
        let parameters = self.parameters();
        NonNull::new(parameters.private_data.cast_mut()).map_or(&[], |data| {
            // SAFETY: The event lends this many bytes for the handler.
            unsafe {
                slice::from_raw_parts(data.as_ptr().cast(), parameters.private_data_len.into())
            }
        })
    }

    /// The RDMA Reads that the peer offers.
    pub(crate) fn reads(&self) -> Reads {
        Reads {
            issued: self.parameters().initiator_depth,
            served: self.parameters().responder_resources,
        }
    }
}

/// # Safety
///
/// `id` must be alive.
unsafe fn addresses(id: *mut bindings::rdma_cm_id) -> Result<(SocketAddr, SocketAddr)> {
    // SAFETY: Both are whole socket addresses.
    unsafe {
        let local = read_address((&raw const (*id).route.addr.src_addr).cast())?;
        Ok((
            local,
            read_address((&raw const (*id).route.addr.dst_addr).cast())?,
        ))
    }
}

/// The id of a connection request. Unless it is adopted, rdma_cm rejects and destroys it.
pub(crate) struct Incoming<'a> {
    id: NonNull<bindings::rdma_cm_id>,
    adopted: &'a mut bool,
}

impl Incoming<'_> {
    pub(crate) fn peer(&self) -> Result<SocketAddr> {
        // SAFETY: The id is alive during the handler.
        Ok(unsafe { addresses(self.id.as_ptr()) }?.1)
    }

    /// Takes the id, and sends its events to `watcher` in place of the listener.
    ///
    /// # Safety
    ///
    /// `watcher` must outlive the result, which must not be dropped during this handler.
    pub(crate) unsafe fn adopt<W: Watcher>(self, watcher: &W) -> CmId {
        *self.adopted = true;
        let id = self.id.as_ptr();
        // SAFETY: rdma_cm holds the id's handler mutex, so no event can read these.
        unsafe {
            (*id).context = core::ptr::from_ref(watcher).cast_mut().cast();
            (*id).event_handler = Some(callback::<W>);
        }
        CmId(self.id)
    }
}

/// # Safety
///
/// Only rdma_cm may call it, for an id whose context is a `W`, or a child of one.
unsafe extern "C" fn callback<W: Watcher>(
    id: *mut bindings::rdma_cm_id,
    event: *mut bindings::rdma_cm_event,
) -> c_int {
    // SAFETY: The watcher outlives its id. A child starts with its listener's context,
    // and destroying the listener waits for this call.
    let (watcher, event) = unsafe { (&*(*id).context.cast::<W>(), Event { id, raw: &*event }) };
    let (bindings::RDMA_CM_EVENT_CONNECT_REQUEST, Some(id)) = (event.kind(), NonNull::new(id))
    else {
        watcher.event(&event);
        return 0;
    };
    let mut adopted = false;
    watcher.request(
        Incoming {
            id,
            adopted: &mut adopted,
        },
        &event,
    );
    // A result other than zero has rdma_cm destroy the id, which rejects the request.
    if adopted {
        0
    } else {
        ECONNREFUSED.to_errno()
    }
}

/// An identifier for a reliable connection or a listener.
///
/// Dropping it waits for its handler, so a handler must not. While it exists, the
/// device that it is bound to is not removed.
///
/// # Invariants
///
/// It owns the id, whose watcher outlives it.
pub(crate) struct CmId(NonNull<bindings::rdma_cm_id>);

// SAFETY: rdma_cm locks the id itself, and takes any thread.
unsafe impl Send for CmId {}
// SAFETY: As above.
unsafe impl Sync for CmId {}

impl CmId {
    /// # Safety
    ///
    /// `watcher` must outlive the result.
    pub(crate) unsafe fn new<W: Watcher>(net: &Net, watcher: &W) -> Result<Self> {
        // SAFETY: The id takes its own reference to the namespace, and the context is a `W`.
        let id = from_err_ptr(unsafe {
            bindings::__rdma_create_kernel_id(
                net.as_ptr(),
                Some(callback::<W>),
                core::ptr::from_ref(watcher).cast_mut().cast(),
                bindings::RDMA_PS_TCP,
                bindings::IB_QPT_RC,
                OWNER.as_char_ptr(),
            )
        })?;
        NonNull::new(id).map(Self).ok_or(ENOMEM)
    }

    pub(crate) fn as_ptr(&self) -> *mut bindings::rdma_cm_id {
        self.0.as_ptr()
    }

    /// The device and port, once the id is bound to one. The pointer is only for comparing.
    pub(crate) fn port(&self) -> (*mut bindings::ib_device, u32) {
        // SAFETY: By the invariant. They change only in calls that we make.
        unsafe { ((*self.as_ptr()).device, (*self.as_ptr()).port_num) }
    }

    pub(crate) fn local(&self) -> Result<SocketAddr> {
        // SAFETY: By the invariant.
        Ok(unsafe { addresses(self.as_ptr()) }?.0)
    }

    /// The index of the network interface, once the id is bound to one.
    pub(crate) fn interface(&self) -> u32 {
        // SAFETY: By the invariant.
        unsafe { (*self.as_ptr()).route.addr.dev_addr.bound_dev_if as u32 }
    }

    /// The route, which must have been resolved.
    pub(crate) fn route(&self) -> Route {
        let mut route = Route::default();
        // SAFETY: By the invariant. A GID is 16 bytes, which are copied without alignment.
        unsafe {
            let [mut local, mut peer] = [bindings::ib_gid { raw: [0; 16] }; 2];
            bindings::rdma_read_gids(self.as_ptr(), &mut local, &mut peer);
            (route.local, route.peer) = (local.raw, peer.raw);
            route.level = (*self.as_ptr())
                .route
                .path_rec
                .as_ref()
                .map_or(0, |path| path.sl);
        }
        route
    }

    /// Puts the resolved route on the level in the low bits of `service`, unless that is zero.
    pub(crate) fn set_service_level(&self, service: u8) {
        // SAFETY: By the invariant. rdma_cm reads the path only when it is asked to connect.
        match unsafe { (*self.as_ptr()).route.path_rec.as_mut() } {
            Some(path) if service != 0 => path.sl = service & 0xf,
            _ => {}
        }
    }

    /// Binds to one address family only, so that IPv4 and IPv6 can share a port.
    pub(crate) fn bind(&self, address: SocketAddr) -> Result {
        let mut address = write_address(address);
        // SAFETY: By the invariant, and the address is copied.
        unsafe {
            to_result(bindings::rdma_set_afonly(self.as_ptr(), 1))?;
            to_result(bindings::rdma_bind_addr(
                self.as_ptr(),
                (&raw mut address).cast(),
            ))
        }
    }

    pub(crate) fn listen(&self) -> Result {
        // SAFETY: By the invariant. Zero picks the default backlog.
        to_result(unsafe { bindings::rdma_listen(self.as_ptr(), 0) })
    }

    /// Starts finding the device and the link address that lead to `peer`.
    pub(crate) fn resolve_address(&self, peer: SocketAddr) -> Result {
        if let (SocketAddr::V6(peer), 0) = (peer, self.interface()) {
            // SAFETY: By the invariant. rdma_cm takes the scope only for an id that is not bound.
            unsafe { (*self.as_ptr()).route.addr.dev_addr.bound_dev_if = peer.scope_id() as c_int };
        }
        let peer = write_address(peer);
        let (source, peer) = (core::ptr::null_mut(), (&raw const peer).cast());
        // SAFETY: By the invariant, and the address is copied.
        to_result(unsafe {
            bindings::rdma_resolve_addr(self.as_ptr(), source, peer, RESOLVE_LIMIT)
        })
    }

    /// Starts finding the path, for the type of `service` unless that is zero.
    pub(crate) fn resolve_route(&self, service: u8) -> Result {
        // SAFETY: By the invariant.
        to_result(unsafe {
            if service != 0 {
                bindings::rdma_set_service_type(self.as_ptr(), service.into());
            }
            bindings::rdma_resolve_route(self.as_ptr(), RESOLVE_LIMIT)
        })
    }

    fn parameters(&self, private_data: &[u8], reads: Reads) -> Result<bindings::rdma_conn_param> {
        // SAFETY: By the invariant. Without this, a peer that finds no receive waits for 655 ms.
        unsafe {
            bindings::rdma_set_min_rnr_timer(self.as_ptr(), bindings::IB_RNR_TIMER_001_28 as u8)
        };
        Ok(bindings::rdma_conn_param {
            private_data: private_data.as_ptr().cast(),
            private_data_len: private_data.len().try_into()?,
            responder_resources: reads.served,
            initiator_depth: reads.issued,
            flow_control: 0,
            retry_count: RETRIES,
            rnr_retry_count: RETRIES,
            srq: 0,
            qp_num: 0,
            qkey: 0,
        })
    }

    /// Accepts the request, from within its handler.
    pub(crate) fn accept(&self, private_data: &[u8], reads: Reads) -> Result {
        let mut parameters = self.parameters(private_data, reads)?;
        // SAFETY: By the invariant, and the parameters are copied.
        to_result(unsafe { bindings::rdma_accept(self.as_ptr(), &mut parameters) })
    }

    /// Sends a request, from outside the handler.
    pub(crate) fn connect(&self, private_data: &[u8], reads: Reads, retries: u8) -> Result {
        let mut parameters = self.parameters(private_data, reads)?;
        parameters.retry_count = retries.min(RETRIES);
        // SAFETY: As in `accept`.
        to_result(unsafe { bindings::rdma_connect(self.as_ptr(), &mut parameters) })
    }

    /// Tells the peer that the connection is over.
    pub(crate) fn disconnect(&self) {
        // SAFETY: By the invariant. It fails only if there is nothing left to tell.
        unsafe { bindings::rdma_disconnect(self.as_ptr()) };
    }
}

impl Drop for CmId {
    fn drop(&mut self) {
        // SAFETY: The id is ours.
        unsafe { bindings::rdma_destroy_id(self.as_ptr()) }
    }
}
