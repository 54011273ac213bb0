// SPDX-License-Identifier: GPL-2.0

//! `struct iscsi_transport`, and the life of endpoints and connections.
//!
//! The callbacks are `unsafe` because only the iSCSI class may call them. The private data of
//! an endpoint is an `Arc<Endpoint>`. So is that of a connection while it is bound, and there
//! it changes only under the connection's `ep_mutex` and the session's `frwd_lock`.

#![allow(clippy::missing_safety_doc)]

use core::{
    mem,
    ptr::{self, NonNull},
};

use kernel::{
    error::{from_result, to_result},
    module::this_module,
    prelude::*,
    sync::{global_lock, Arc, ArcBorrow},
};
use verbena_core::{read_address, Registration};
use verbena_wire::iser::SEGMENT;

use super::{host, parameters, session::Locked, task, Session};
use crate::{
    bindings::{self, iscsi_cls_conn, iscsi_conn, iscsi_endpoint},
    endpoint::Endpoint,
};

struct Operations(bindings::iscsi_transport);

// SAFETY: Nothing writes to it.
unsafe impl Sync for Operations {}

static OPERATIONS: Operations = Operations(bindings::iscsi_transport {
    owner: this_module::<crate::Module>().as_ptr().cast(),
    name: kernel::str::as_char_ptr_in_const_context(c"iser").cast_mut(),
    caps: bindings::CAP_RECOVERY_L0 | bindings::CAP_MULTI_R2T | bindings::CAP_TEXT_NEGO,
    ep_connect: Some(ep_connect),
    ep_poll: Some(ep_poll),
    ep_disconnect: Some(ep_disconnect),
    create_session: Some(host::create_session),
    destroy_session: Some(host::destroy_session),
    session_recovery_timedout: Some(bindings::iscsi_session_recovery_timedout),
    create_conn: Some(create_conn),
    bind_conn: Some(bind_conn),
    start_conn: Some(start_conn),
    unbind_conn: Some(unbind_conn),
    stop_conn: Some(stop_conn),
    destroy_conn: Some(destroy_conn),
    send_pdu: Some(bindings::iscsi_conn_send_pdu),
    alloc_pdu: Some(task::alloc_pdu),
    xmit_task: Some(task::xmit_task),
    cleanup_task: Some(task::cleanup_task),
    attr_is_visible: Some(parameters::attr_is_visible),
    set_param: Some(parameters::set_param),
    get_ep_param: Some(parameters::get_ep_param),
    get_stats: Some(parameters::get_stats),
    get_conn_param: Some(bindings::iscsi_conn_get_param),
    get_session_param: Some(bindings::iscsi_session_get_param),
    get_host_param: Some(bindings::iscsi_host_get_param),
    set_host_param: Some(bindings::iscsi_host_set_param),
    // SAFETY: Zero is valid for every field.
    ..unsafe { mem::zeroed() }
});

pub(super) fn raw() -> *mut bindings::iscsi_transport {
    (&raw const OPERATIONS.0).cast_mut()
}

struct Registered {
    protocol: Registration,
    class_template: *mut bindings::scsi_transport_template,
    /// An endpoint does not pin the module, and outlasts an iscsid that is killed.
    endpoints: KVec<NonNull<iscsi_endpoint>>,
}

// SAFETY: The class's functions take any thread.
unsafe impl Send for Registered {}

global_lock! {
    // SAFETY: `Transport::register` initialises it, before the class knows of the transport.
    unsafe(uninit) static REGISTERED: Mutex<Option<Registered>> = None;
}

pub(super) fn class_template() -> *mut bindings::scsi_transport_template {
    REGISTERED
        .lock()
        .as_ref()
        .map_or(ptr::null_mut(), |registered| registered.class_template)
}

/// The transport, registered with the iSCSI class. Each session pins the module.
pub(crate) struct Transport(());

impl Transport {
    /// Only the module's `init` calls it.
    pub(crate) fn register(protocol: Registration) -> Result<Self> {
        // SAFETY: The module is initialised once, and has no host yet.
        unsafe {
            REGISTERED.init();
            host::finish_template();
        }
        let mut registered = REGISTERED.lock();
        // SAFETY: The operations are static, and the class only reads them.
        let class_template = unsafe { bindings::iscsi_register_transport(raw()) };
        if class_template.is_null() {
            return Err(EEXIST);
        }
        *registered = Some(Registered {
            protocol,
            class_template,
            endpoints: KVec::new(),
        });
        Ok(Self(()))
    }
}

impl Drop for Transport {
    fn drop(&mut self) {
        // SAFETY: It is registered. This waits for the class's calls.
        unsafe { bindings::iscsi_unregister_transport(raw()) };
        let registered = REGISTERED.lock().take();
        for ep in registered
            .iter()
            .flat_map(|registered| &registered.endpoints)
        {
            // SAFETY: It was never disconnected, and with no session left it is not bound.
            unsafe { ep_disconnect(ep.as_ptr()) };
        }
    }
}

/// `ep` must come from [`ep_connect`], and not go through [`ep_disconnect`] during `'a`.
pub(super) unsafe fn endpoint_of<'a>(ep: *mut iscsi_endpoint) -> ArcBorrow<'a, Endpoint> {
    // SAFETY: By the caller's promise.
    unsafe { ArcBorrow::from_raw((*ep).dd_data.cast()) }
}

unsafe extern "C" fn ep_connect(
    _host: *mut bindings::Scsi_Host,
    peer: *mut bindings::sockaddr,
    non_blocking: c_int,
) -> *mut iscsi_endpoint {
    let connect = || {
        // SAFETY: iscsid's request holds a whole address.
        let peer = unsafe { read_address(peer.cast()) }?;
        let mut registered = REGISTERED.lock();
        let registered = registered.as_mut().ok_or(ENODEV)?;
        registered.endpoints.reserve(1, GFP_KERNEL)?;
        let endpoint = Endpoint::connect(&registered.protocol, peer)?;

        let made = match non_blocking {
            0 => endpoint.connection.wait_until_connected(u32::MAX),
            _ => Ok(true),
        };
        // SAFETY: It has no preconditions.
        let ep = made.and_then(|_| {
            NonNull::new(unsafe { bindings::iscsi_create_endpoint(0) }).ok_or(ENOMEM)
        });
        let ep = ep.inspect_err(|_| endpoint.disconnect())?;
        // SAFETY: The class calls one operation at a time, so nothing has seen the endpoint.
        unsafe { (*ep.as_ptr()).dd_data = endpoint.into_raw().cast_mut().cast() };
        registered.endpoints.push_within_capacity(ep)?;
        Ok(ep.as_ptr())
    };
    connect().unwrap_or_else(Error::to_ptr)
}

unsafe extern "C" fn ep_poll(ep: *mut iscsi_endpoint, limit: c_int) -> c_int {
    // SAFETY: The kernel disconnects only a bound endpoint, and iscsid polls only one that is not.
    let connection = unsafe { endpoint_of(ep) }.connection.clone();
    from_result(|| {
        connection
            .wait_until_connected(limit.try_into()?)
            .map(c_int::from)
    })
}

unsafe extern "C" fn ep_disconnect(ep: *mut iscsi_endpoint) {
    if let Some(registered) = REGISTERED.lock().as_mut() {
        registered.endpoints.retain(|other| other.as_ptr() != ep);
    }
    // SAFETY: This is the last call for the endpoint.
    unsafe {
        Arc::from_raw((*ep).dd_data.cast::<Endpoint>()).disconnect();
        bindings::iscsi_destroy_endpoint(ep);
    }
}

/// The class's connection must be one of this transport's.
unsafe fn conn_of(conn: *mut iscsi_cls_conn) -> *mut iscsi_conn {
    // SAFETY: By the caller's promise.
    unsafe { (*conn).dd_data.cast() }
}

/// The endpoint of `conn`. The caller must hold one of the two locks that keep it.
pub(super) unsafe fn bound(conn: *mut iscsi_conn) -> Option<Arc<Endpoint>> {
    // SAFETY: By the caller's promise.
    unsafe {
        NonNull::new((*conn).dd_data)
            .map(|raw| ArcBorrow::from_raw(raw.cast::<Endpoint>().as_ptr()).into())
    }
}

/// Replaces the endpoint of `conn`, which must be alive.
unsafe fn set_bound(conn: *mut iscsi_conn, endpoint: Option<Arc<Endpoint>>) {
    let new = endpoint.map_or(ptr::null(), Arc::into_raw);
    // SAFETY: By the caller's promise. The old pointer also came from `into_raw`.
    let _old = unsafe {
        let _locked = Locked::new(&raw mut (*(*conn).session).frwd_lock);
        let old = (&raw mut (*conn).dd_data).replace(new.cast_mut().cast());
        NonNull::new(old).map(|old| Arc::<Endpoint>::from_raw(old.cast().as_ptr()))
    };
}

/// Parts `conn`, which must be alive, from its endpoint, once that has returned all memory.
unsafe fn detach(conn: *mut iscsi_conn) {
    // SAFETY: By the caller's promise.
    unsafe {
        let locked = Locked::new(&raw mut (*(*conn).session).frwd_lock);
        let Some(endpoint) = bound(conn) else { return };
        drop(locked);
        endpoint.unbind();
        endpoint.session.close();
        set_bound(conn, None);
    }
}

unsafe extern "C" fn create_conn(
    session: *mut bindings::iscsi_cls_session,
    id: u32,
) -> *mut iscsi_cls_conn {
    // SAFETY: The arguments are the class's. With no private bytes, the pointer starts as null.
    unsafe {
        let conn = bindings::iscsi_conn_setup(session, 0, id);
        if !conn.is_null() {
            (*conn_of(conn)).max_recv_dlength = SEGMENT;
        }
        conn
    }
}

unsafe extern "C" fn bind_conn(
    session: *mut bindings::iscsi_cls_session,
    cls_conn: *mut iscsi_cls_conn,
    handle: u64,
    leading: c_int,
) -> c_int {
    // SAFETY: The arguments are the class's. The `Session` is reachable only through the gate,
    // which `detach` closes before the connection is torn down.
    from_result(|| unsafe {
        let conn = NonNull::new(conn_of(cls_conn)).ok_or(EINVAL)?;
        let ep = NonNull::new(bindings::iscsi_lookup_endpoint(handle)).ok_or(EINVAL)?;
        let ours = REGISTERED
            .lock()
            .as_ref()
            .filter(|registered| registered.endpoints.contains(&ep))
            .map(|_| Arc::<Endpoint>::from(endpoint_of(ep.as_ptr())));
        bindings::iscsi_put_endpoint(ep.as_ptr());
        let endpoint = ours.ok_or(EINVAL)?;

        detach(conn.as_ptr());
        to_result(bindings::iscsi_conn_bind(session, cls_conn, leading))?;
        // With the link held, a connection that is closing will still find the session to tell.
        let _link = endpoint.connection.link().ok_or(ENOTCONN)?;
        endpoint
            .session
            .open(Session::new(conn))
            .map_err(|_| EBUSY)?;
        set_bound(conn.as_ptr(), Some(endpoint.clone()));
        Ok(0)
    })
}

unsafe extern "C" fn start_conn(cls_conn: *mut iscsi_cls_conn) -> c_int {
    // SAFETY: The class holds the connection's `ep_mutex`, and no command is under way.
    from_result(|| unsafe {
        let conn = conn_of(cls_conn);
        let segment = bound(conn).ok_or(ENOTCONN)?.start()?;
        (*conn).max_xmit_dlength = (*conn).max_xmit_dlength.min(segment);
        Ok(bindings::iscsi_conn_start(cls_conn))
    })
}

unsafe extern "C" fn unbind_conn(conn: *mut iscsi_cls_conn, is_active: bool) {
    // SAFETY: The arguments are the class's.
    unsafe {
        bindings::iscsi_conn_unbind(conn, is_active);
        detach(conn_of(conn));
    }
}

unsafe extern "C" fn stop_conn(conn: *mut iscsi_cls_conn, flag: c_int) {
    // SAFETY: The arguments are the class's.
    unsafe {
        detach(conn_of(conn));
        bindings::iscsi_conn_stop(conn, flag);
    }
}

unsafe extern "C" fn destroy_conn(conn: *mut iscsi_cls_conn) {
    // SAFETY: The argument is the class's.
    unsafe {
        detach(conn_of(conn));
        bindings::iscsi_conn_teardown(conn);
    }
}
