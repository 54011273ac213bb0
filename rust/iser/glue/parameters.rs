// SPDX-License-Identifier: GPL-2.0

//! What iscsid sets and reads, and what the iSCSI class shows in sysfs.
//!
//! The callbacks are `unsafe` because only the class may call them.

#![allow(clippy::missing_safety_doc)]

use kernel::{error::from_result, prelude::*};
use verbena_core::write_address;

use super::transport::endpoint_of;
use crate::bindings::{self, iscsi_cls_conn, iscsi_param};

pub(super) unsafe extern "C" fn set_param(
    conn: *mut iscsi_cls_conn,
    param: iscsi_param,
    value: *mut c_char,
    len: c_int,
) -> c_int {
    match param {
        // The size of a receive is the transport's choice.
        bindings::ISCSI_PARAM_MAX_RECV_DLENGTH => 0,
        bindings::ISCSI_PARAM_HDRDGST_EN
        | bindings::ISCSI_PARAM_DATADGST_EN
        | bindings::ISCSI_PARAM_IFMARKER_EN
        | bindings::ISCSI_PARAM_OFMARKER_EN => {
            // SAFETY: The class has checked that the value is a C string.
            if unsafe { CStr::from_char_ptr(value) } == c"0" {
                return 0;
            }
            pr_err!("login agreed on digests or markers, which iSER does not have\n");
            EPROTO.to_errno()
        }
        // SAFETY: The arguments are the class's.
        _ => unsafe { bindings::iscsi_set_param(conn, param, value, len) },
    }
}

pub(super) unsafe extern "C" fn get_ep_param(
    ep: *mut bindings::iscsi_endpoint,
    param: iscsi_param,
    page: *mut c_char,
) -> c_int {
    if !matches!(
        param,
        bindings::ISCSI_PARAM_CONN_ADDRESS | bindings::ISCSI_PARAM_CONN_PORT
    ) {
        return ENOSYS.to_errno();
    }
    from_result(|| {
        let mut address = write_address(endpoint_of(ep)?.connection.peer());
        // SAFETY: The address is whole, and the page is the class's.
        Ok(unsafe { bindings::iscsi_conn_get_addr_param((&raw mut address).cast(), param, page) })
    })
}

pub(super) unsafe extern "C" fn get_stats(
    conn: *mut iscsi_cls_conn,
    stats: *mut bindings::iscsi_stats,
) {
    // SAFETY: The class lends zeroed statistics, and libiscsi keeps the counts.
    unsafe {
        let conn = (*conn).dd_data.cast::<bindings::iscsi_conn>();
        (*stats).txdata_octets = (*conn).txdata_octets;
        (*stats).rxdata_octets = (*conn).rxdata_octets;
        (*stats).scsicmd_pdus = (*conn).scsicmd_pdus_cnt;
        (*stats).scsirsp_pdus = (*conn).scsirsp_pdus_cnt;
        (*stats).dataout_pdus = (*conn).dataout_pdus_cnt;
        (*stats).tmfcmd_pdus = (*conn).tmfcmd_pdus_cnt;
        (*stats).tmfrsp_pdus = (*conn).tmfrsp_pdus_cnt as u32;
    }
}

pub(super) extern "C" fn attr_is_visible(kind: c_int, param: c_int) -> bindings::umode_t {
    use bindings::*;

    let visible = match kind as iscsi_param_type {
        ISCSI_HOST_PARAM => matches!(
            param as iscsi_host_param,
            ISCSI_HOST_PARAM_HWADDRESS
                | ISCSI_HOST_PARAM_INITIATOR_NAME
                | ISCSI_HOST_PARAM_NETDEV_NAME
        ),
        ISCSI_PARAM => matches!(
            param as iscsi_param,
            ISCSI_PARAM_ABORT_TMO
                | ISCSI_PARAM_CONN_ADDRESS
                | ISCSI_PARAM_CONN_PORT
                | ISCSI_PARAM_DATADGST_EN
                | ISCSI_PARAM_DATASEQ_INORDER_EN
                | ISCSI_PARAM_DISCOVERY_SESS
                | ISCSI_PARAM_EXP_STATSN
                | ISCSI_PARAM_FAST_ABORT
                | ISCSI_PARAM_FIRST_BURST
                | ISCSI_PARAM_HDRDGST_EN
                | ISCSI_PARAM_IFACE_NAME
                | ISCSI_PARAM_IMM_DATA_EN
                | ISCSI_PARAM_INITIAL_R2T_EN
                | ISCSI_PARAM_INITIATOR_NAME
                | ISCSI_PARAM_LU_RESET_TMO
                | ISCSI_PARAM_MAX_BURST
                | ISCSI_PARAM_MAX_R2T
                | ISCSI_PARAM_MAX_RECV_DLENGTH
                | ISCSI_PARAM_MAX_XMIT_DLENGTH
                | ISCSI_PARAM_PASSWORD
                | ISCSI_PARAM_PASSWORD_IN
                | ISCSI_PARAM_PDU_INORDER_EN
                | ISCSI_PARAM_PERSISTENT_ADDRESS
                | ISCSI_PARAM_PERSISTENT_PORT
                | ISCSI_PARAM_PING_TMO
                | ISCSI_PARAM_RECV_TMO
                | ISCSI_PARAM_TARGET_NAME
                | ISCSI_PARAM_TGT_RESET_TMO
                | ISCSI_PARAM_TPGT
                | ISCSI_PARAM_USERNAME
                | ISCSI_PARAM_USERNAME_IN
        ),
        _ => false,
    };
    if visible {
        0o444
    } else {
        0
    }
}
