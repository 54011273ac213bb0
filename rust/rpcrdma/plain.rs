// SPDX-License-Identifier: GPL-2.0

//! Messages without chunks: callbacks, their replies, and refusals.

use kernel::prelude::*;
use verbena_core::Link;
use verbena_wire::rpcrdma::{
    credits::BACK,
    header::{Encoder, Refusal, PLAIN},
};

use crate::glue::Rqst;

/// Sends a callback or its reply. It fails with `EMSGSIZE` if that is longer than `threshold`.
pub(crate) fn send(link: &Link<'_>, rqst: &mut Rqst<'_>, threshold: u32) -> Result {
    let (xid, rpc) = (rqst.xid(), rqst.outgoing());
    let len = rpc.len().saturating_add(PLAIN);
    if len > threshold {
        return Err(EMSGSIZE);
    }
    let mut request = link.request()?;
    request.compose(len as usize, |room| {
        let (header, rest) = room.split_at_mut_checked(PLAIN as usize).ok_or(EINVAL)?;
        Encoder::plain(header, xid, BACK);
        rpc.read(0, rest)
    })?;
    request.post();
    Ok(())
}

/// Answers the call `xid` with an RDMA_ERROR.
pub(crate) fn refuse(link: &Link<'_>, xid: u32, credits: u32, refusal: Refusal) -> Result {
    let mut room = [0; PLAIN as usize];
    let len = Encoder::refusal(&mut room, xid, credits, refusal);
    let mut request = link.request()?;
    request.message(&[room.get(..len as usize).ok_or(EINVAL)?])?;
    request.post();
    Ok(())
}
