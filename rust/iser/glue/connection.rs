// SPDX-License-Identifier: GPL-2.0

//! The life of a connection of libiscsi's, which is bound to one endpoint after another.
//!
//! The callbacks are `unsafe` because only the iSCSI class may call them. While a connection is
//! bound, its private data is an `Arc<Endpoint>`, which changes under the session's `frwd_lock`.

#![allow(clippy::missing_safety_doc)]

use core::ptr::{self, NonNull};

use kernel::{
    error::{from_result, to_result},
    prelude::*,
    sync::{Arc, ArcBorrow},
};
use verbena_wire::iser::SEGMENT;

use super::{session::Locked, transport::endpoint_of, Session};
use crate::{
    bindings::{self, iscsi_cls_conn, iscsi_conn},
    endpoint::Endpoint,
};

/// The class's connection must be one of this transport's.
unsafe fn conn_of(conn: *mut iscsi_cls_conn) -> *mut iscsi_conn {
    // SAFETY: By the caller's promise.
    unsafe { (*conn).dd_data.cast() }
}

/// The endpoint of `conn`. The caller must hold its `ep_mutex` or the session's `frwd_lock`.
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

pub(super) unsafe extern "C" fn create_conn(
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

pub(super) unsafe extern "C" fn bind_conn(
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
        let endpoint = endpoint_of(ep.as_ptr());
        bindings::iscsi_put_endpoint(ep.as_ptr());
        let endpoint = endpoint?;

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

pub(super) unsafe extern "C" fn start_conn(cls_conn: *mut iscsi_cls_conn) -> c_int {
    // SAFETY: The class holds the connection's `ep_mutex`, and no command is under way.
    from_result(|| unsafe {
        let conn = conn_of(cls_conn);
        let session = (*conn).session;
        let unasked = if (*session).initial_r2t_en == 0 {
            (*session).first_burst
        } else {
            0
        };
        let endpoint = bound(conn).ok_or(ENOTCONN)?;
        (*conn).max_xmit_dlength = endpoint.start((*conn).max_xmit_dlength, unasked)?;
        Ok(bindings::iscsi_conn_start(cls_conn))
    })
}

pub(super) unsafe extern "C" fn unbind_conn(conn: *mut iscsi_cls_conn, is_active: bool) {
    // SAFETY: The arguments are the class's.
    unsafe {
        bindings::iscsi_conn_unbind(conn, is_active);
        detach(conn_of(conn));
    }
}

pub(super) unsafe extern "C" fn stop_conn(conn: *mut iscsi_cls_conn, flag: c_int) {
    // SAFETY: The arguments are the class's.
    unsafe {
        detach(conn_of(conn));
        bindings::iscsi_conn_stop(conn, flag);
    }
}

pub(super) unsafe extern "C" fn destroy_conn(conn: *mut iscsi_cls_conn) {
    // SAFETY: The argument is the class's.
    unsafe {
        detach(conn_of(conn));
        bindings::iscsi_conn_teardown(conn);
    }
}
