// SPDX-License-Identifier: GPL-2.0

//! `struct iscsi_transport`, and the handles by which iscsid names endpoints.
//!
//! A callback is `unsafe` if only the iSCSI class may call it.

#![allow(clippy::missing_safety_doc)]

use core::{
    mem,
    net::SocketAddr,
    ptr::{self, NonNull},
};

use kernel::{
    error::from_result,
    module::this_module,
    prelude::*,
    sync::{global_lock, Arc},
};
use verbena_core::{read_address, Registration};

use super::{connection, host, parameters, task};
use crate::{
    bindings::{self, iscsi_endpoint},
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
    create_conn: Some(connection::create_conn),
    bind_conn: Some(connection::bind_conn),
    start_conn: Some(connection::start_conn),
    unbind_conn: Some(connection::unbind_conn),
    stop_conn: Some(connection::stop_conn),
    destroy_conn: Some(connection::destroy_conn),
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
    endpoints: KVec<(*mut iscsi_endpoint, Arc<Endpoint>)>,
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
        if let Some(mut registered) = registered {
            registered.endpoints.drain_all().for_each(destroy);
        }
    }
}

/// The endpoint behind a handle. The class keeps a handle after it has disconnected it.
pub(super) fn endpoint_of(ep: *mut iscsi_endpoint) -> Result<Arc<Endpoint>> {
    let registered = REGISTERED.lock();
    let mut endpoints = registered
        .iter()
        .flat_map(|registered| &registered.endpoints);
    let (_, endpoint) = endpoints
        .find(|(handle, _)| *handle == ep)
        .ok_or(ENOTCONN)?;
    Ok(endpoint.clone())
}

fn connect(peer: SocketAddr, wait: bool) -> Result<*mut iscsi_endpoint> {
    let endpoint = Endpoint::connect(&REGISTERED.lock().as_ref().ok_or(ENODEV)?.protocol, peer)?;
    let publish = || {
        if wait {
            endpoint.connection.wait_until_connected(u32::MAX)?;
        }
        let mut registered = REGISTERED.lock();
        let endpoints = &mut registered.as_mut().ok_or(ENODEV)?.endpoints;
        endpoints.reserve(1, GFP_KERNEL)?;
        // SAFETY: It has no preconditions.
        let ep = NonNull::new(unsafe { bindings::iscsi_create_endpoint(0) }).ok_or(ENOMEM)?;
        endpoints.push_within_capacity((ep.as_ptr(), endpoint.clone()))?;
        Ok(ep.as_ptr())
    };
    publish().inspect_err(|_| endpoint.disconnect())
}

unsafe extern "C" fn ep_connect(
    _host: *mut bindings::Scsi_Host,
    peer: *mut bindings::sockaddr,
    non_blocking: c_int,
) -> *mut iscsi_endpoint {
    // SAFETY: iscsid's request holds a whole address.
    let peer = unsafe { read_address(peer.cast()) };
    peer.and_then(|peer| connect(peer, non_blocking == 0))
        .unwrap_or_else(Error::to_ptr)
}

extern "C" fn ep_poll(ep: *mut iscsi_endpoint, limit: c_int) -> c_int {
    from_result(|| {
        Ok(endpoint_of(ep)?
            .connection
            .wait_until_connected(limit.try_into()?)?
            .into())
    })
}

extern "C" fn ep_disconnect(ep: *mut iscsi_endpoint) {
    let entry = REGISTERED
        .lock()
        .as_mut()
        .and_then(|Registered { endpoints, .. }| {
            endpoints
                .remove(endpoints.iter().position(|(handle, _)| *handle == ep)?)
                .ok()
        });
    entry.into_iter().for_each(destroy);
}

/// Ends an entry that has been taken out of the table.
fn destroy((ep, endpoint): (*mut iscsi_endpoint, Arc<Endpoint>)) {
    endpoint.disconnect();
    // SAFETY: The table held the handle from its creation, and gives it up once.
    unsafe { bindings::iscsi_destroy_endpoint(ep) };
}
