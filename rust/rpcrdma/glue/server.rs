// SPDX-License-Identifier: GPL-2.0

//! The class `rdma` of server transports.
//!
//! A request's context is a boxed [`Call`].

use core::{mem, net::SocketAddr, ptr, ptr::NonNull};

use kernel::{
    error::{from_result, to_result},
    prelude::*,
    str::as_char_ptr_in_const_context,
    sync::{global_lock, Arc},
};
use verbena_core::{read_address, write_address, Listener, Net, Registration};

use super::{Svc, Table, Xdr};
use crate::{
    bindings::{self, svc_rqst, svc_xprt},
    server::{Call, Door, Endpoint, MAX_PAYLOAD},
};

global_lock! {
    // SAFETY: `ServerClass::register` initialises it, before sunrpc knows of the class.
    unsafe(uninit) static PROTOCOL: Mutex<Option<Registration>> = None;
}

static OPS: bindings::svc_xprt_ops = bindings::svc_xprt_ops {
    xpo_create: Some(create),
    xpo_accept: Some(accept),
    xpo_has_wspace: Some(has_wspace),
    xpo_recvfrom: Some(recvfrom),
    xpo_sendto: Some(sendto),
    xpo_result_payload: Some(result_payload),
    xpo_release_ctxt: Some(release_ctxt),
    xpo_detach: Some(detach),
    xpo_free: Some(free),
    xpo_kill_temp_xprt: Some(kill_temp_xprt),
    xpo_handshake: None,
};

static CLASS: Table<bindings::svc_xprt_class> = Table::new(bindings::svc_xprt_class {
    xcl_name: as_char_ptr_in_const_context(c"rdma"),
    xcl_ops: &OPS,
    xcl_max_payload: MAX_PAYLOAD,
    xcl_ident: bindings::XPRT_TRANSPORT_RDMA as c_int,
    // SAFETY: Zero is valid for every field.
    ..unsafe { mem::zeroed() }
});

/// The class, registered with sunrpc. Each of its transports pins the module.
pub(crate) struct ServerClass(());

impl ServerClass {
    /// Only the module's `init` calls it.
    pub(crate) fn register(module: &'static ThisModule, protocol: Registration) -> Result<Self> {
        // SAFETY: This runs once, so nobody else has the lock or the class yet.
        let result = unsafe {
            PROTOCOL.init();
            *PROTOCOL.lock() = Some(protocol);
            (*CLASS.get()).xcl_owner = module.as_ptr().cast();
            bindings::svc_reg_xprt_class(CLASS.get())
        };
        to_result(result).inspect_err(|_| *PROTOCOL.lock() = None)?;
        Ok(Self(()))
    }
}

impl Drop for ServerClass {
    fn drop(&mut self) {
        // SAFETY: It is registered.
        unsafe { bindings::svc_unreg_xprt_class(CLASS.get()) };
        let _protocol = PROTOCOL.lock().take();
    }
}

enum Role {
    /// Only `detach` touches the listener.
    Listener(Arc<Door>, Option<Listener>),
    Connection(Arc<Endpoint>),
}

#[repr(C)]
struct Transport {
    xprt: mem::MaybeUninit<svc_xprt>,
    role: Role,
}

impl Transport {
    /// Makes a transport that is busy, so that no thread comes before sunrpc has listed it.
    ///
    /// # Safety
    ///
    /// `net` and `service` must be alive.
    unsafe fn create(
        net: *mut bindings::net,
        service: *mut bindings::svc_serv,
        role: Role,
    ) -> Result<NonNull<svc_xprt>> {
        let xprt = mem::MaybeUninit::uninit();
        let this = NonNull::from(KBox::leak(KBox::new(Self { xprt, role }, GFP_KERNEL)?));
        // SAFETY: By the caller's promise. The call initialises all of it.
        unsafe {
            let xprt = this.cast().as_ptr();
            bindings::svc_xprt_init(net, CLASS.get(), xprt, service);
            // NFSv4 refuses transports without this.
            bindings::test_and_set_bit(bindings::XPT_CONG_CTRL, &raw mut (*xprt).xpt_flags);
        }
        Ok(this.cast())
    }
}

/// The endpoint behind `xprt`, if that is a connection of this class.
///
/// # Safety
///
/// `xprt` must be null, or alive for as long as the result is used.
pub(super) unsafe fn endpoint<'a>(xprt: *mut svc_xprt) -> Option<&'a Arc<Endpoint>> {
    // SAFETY: By the caller's promise. A connection's role never changes.
    unsafe {
        if xprt.is_null() || (*xprt).xpt_class != CLASS.get() {
            return None;
        }
        match &(*xprt.cast::<Transport>()).role {
            Role::Connection(endpoint) => Some(endpoint),
            Role::Listener(..) => None,
        }
    }
}

/// # Safety
///
/// The transport must be new.
unsafe fn set_addresses(xprt: NonNull<svc_xprt>, local: SocketAddr, peer: Option<SocketAddr>) {
    let len = match local {
        SocketAddr::V4(_) => size_of::<bindings::sockaddr_in>(),
        SocketAddr::V6(_) => size_of::<bindings::sockaddr_in6>(),
    };
    // SAFETY: By the caller's promise. The storage is longer than either.
    unsafe {
        let local = write_address(local);
        bindings::svc_xprt_set_local(xprt.as_ptr(), ptr::from_ref(&local).cast(), len);
        if let Some(peer) = peer.map(write_address) {
            bindings::svc_xprt_set_remote(xprt.as_ptr(), ptr::from_ref(&peer).cast(), len);
        }
    }
}

unsafe extern "C" fn create(
    service: *mut bindings::svc_serv,
    net: *mut bindings::net,
    address: *mut bindings::sockaddr,
    _len: c_int,
    _flags: c_int,
) -> *mut svc_xprt {
    // SAFETY: sunrpc lends the service, the namespace and a whole address. `detach` closes the
    // gate.
    let listen = || unsafe {
        let (address, namespace) = (read_address(address.cast())?, Net::get(net.cast())?);
        let door = Door::new((*service).sv_max_mesg)?;
        let protocol = PROTOCOL.lock().clone().ok_or(ENODEV)?;
        let listener = Listener::new(&protocol, namespace, address, door.clone())?;
        let xprt = Transport::create(net, service, Role::Listener(door.clone(), Some(listener)))
            .inspect_err(|_| door.close())?;
        bindings::test_and_set_bit(bindings::XPT_LISTENER, &raw mut (*xprt.as_ptr()).xpt_flags);
        set_addresses(xprt, address, None);
        door.open(Svc::new(xprt));
        Ok(xprt.as_ptr())
    };
    listen().unwrap_or_else(Error::to_ptr)
}

unsafe extern "C" fn accept(listener: *mut svc_xprt) -> *mut svc_xprt {
    // SAFETY: The listener is ours, and busy, so not being detached. `detach` closes the gate.
    let take = || unsafe {
        let Role::Listener(door, _) = &(*listener.cast::<Transport>()).role else {
            return None;
        };
        let endpoint = door.next()?;
        let (local, mut peer) = (endpoint.connection.local()?, endpoint.connection.peer());
        let (net, service) = ((*listener).xpt_net, (*listener).xpt_server);
        let xprt = Transport::create(net, service, Role::Connection(endpoint.clone()))
            .inspect_err(|&error| endpoint.connection.setup_failed(error))
            .ok()?;
        // A client that reconnects has a new port, and must find its replies in nfsd's cache.
        peer.set_port(0);
        set_addresses(xprt, local, Some(peer));
        bindings::test_and_set_bit(
            bindings::XPT_CACHE_AUTH,
            &raw mut (*xprt.as_ptr()).xpt_flags,
        );
        endpoint.open(Svc::new(xprt));
        Some(xprt.as_ptr())
    };
    take().unwrap_or(ptr::null_mut())
}

/// Replies never wait. An endpoint with too many stops taking calls instead.
unsafe extern "C" fn has_wspace(_xprt: *mut svc_xprt) -> c_int {
    1
}

unsafe extern "C" fn recvfrom(rqst: *mut svc_rqst) -> c_int {
    // SAFETY: The request is this thread's, and holds its transport. The context keeps what the
    // arguments describe until the request is released.
    unsafe {
        let xprt = (*rqst).rq_xprt;
        let call = endpoint(xprt).and_then(|endpoint| endpoint.next());
        bindings::svc_xprt_received(xprt);
        let Some(call) = call else { return 0 };

        let context = KBox::into_raw(call);
        let call = &mut *context;
        let arguments = &mut (*rqst).rq_arg;
        call.message
            .describe(call.layout, call.buffer.as_mut(), arguments);
        (*rqst).rq_xprt_ctxt = context.cast();
        (*rqst).rq_prot = bindings::IPPROTO_MAX;
        bindings::svc_xprt_copy_addrs(rqst, xprt);
        // The kernel's own client never binds a reserved port, and could use no default export.
        bindings::test_and_set_bit(bindings::RQ_SECURE, &raw mut (*rqst).rq_flags);
        (*rqst).rq_arg.len as c_int
    }
}

unsafe extern "C" fn result_payload(rqst: *mut svc_rqst, offset: c_uint, len: c_uint) -> c_int {
    // SAFETY: The request is this thread's, and with it the context.
    let call = unsafe { (*rqst).rq_xprt_ctxt.cast::<Call>().as_mut() };
    from_result(|| call.ok_or(EINVAL)?.mark(offset, len).map(|()| 0))
}

unsafe extern "C" fn sendto(rqst: *mut svc_rqst) -> c_int {
    // SAFETY: As in `result_payload`. All of a reply is in pages that are released after it, and
    // never used again.
    let (call, endpoint, reply) = unsafe {
        (
            (*rqst).rq_xprt_ctxt.cast::<Call>().as_mut(),
            endpoint((*rqst).rq_xprt),
            Xdr::new(&raw mut (*rqst).rq_res, true),
        )
    };
    from_result(|| {
        let (call, endpoint) = call.zip(endpoint).ok_or(EINVAL)?;
        endpoint.reply(call, &reply).map(|()| 0)
    })
}

unsafe extern "C" fn release_ctxt(xprt: *mut svc_xprt, context: *mut c_void) {
    if !context.is_null() {
        // SAFETY: `recvfrom` gave the call up, and the caller holds its transport.
        let (call, endpoint) = unsafe { (KBox::from_raw(context.cast::<Call>()), endpoint(xprt)) };
        if let Some(endpoint) = endpoint {
            endpoint.served(call);
        }
    }
}

unsafe extern "C" fn detach(xprt: *mut svc_xprt) {
    // SAFETY: The transport is ours. A listener has no other user while it is busy.
    unsafe {
        if let Some(endpoint) = endpoint(xprt) {
            endpoint.detach();
        } else if let Role::Listener(door, listener) = &mut (*xprt.cast::<Transport>()).role {
            *listener = None;
            door.close();
        }
    }
}

unsafe extern "C" fn free(xprt: *mut svc_xprt) {
    // SAFETY: `Transport::create` made it, and this is the last use.
    drop(unsafe { KBox::from_raw(xprt.cast::<Transport>()) });
}

/// Detaching, which follows, does all that is needed.
unsafe extern "C" fn kill_temp_xprt(_xprt: *mut svc_xprt) {}
