// SPDX-License-Identifier: GPL-2.0

//! Sending nfsd's replies.
//!
//! A reply's requests hold references to its pages, so nfsd is free as soon as they are queued.

use kernel::prelude::*;
use verbena_core::{Link, Request};
use verbena_wire::rpcrdma::{
    header::{Body, Content, Message},
    reply::Plan,
};

use super::{Call, Endpoint};
use crate::{
    glue::{Bytes, Counter, Xdr},
    inline,
};

/// The XID and the chunks of a call that has been admitted.
fn chunks(message: &mut Bytes) -> Result<(u32, Body<'_>)> {
    match Message::parse(message.header()) {
        Ok(Message {
            xid,
            content: Ok(Content::Rpc(body)),
            ..
        }) => Ok((xid, body)),
        _ => Err(EINVAL),
    }
}

impl Call {
    /// Notes a result that may go into a Write chunk. It fails if the chunk is too small.
    pub(crate) fn mark(&mut self, offset: u32, len: u32) -> Result {
        let (_, body) = chunks(&mut self.message)?;
        self.results.mark(&body, offset, len).map_err(|_| E2BIG)
    }
}

/// A reply's requests. The last is held back, since the message can go in the same one.
struct Writes<'a> {
    link: &'a Link<'a>,
    last: Option<Request<'a>>,
}

impl<'a> Writes<'a> {
    fn next(&mut self) -> Result<&mut Request<'a>> {
        self.last.take().into_iter().for_each(Request::post_more);
        Counter::Write.count();
        Ok(self.last.insert(self.link.request_wait()?))
    }
}

impl Endpoint {
    pub(crate) fn reply(&self, call: &mut Call, rpc: &Xdr<'_>) -> Result {
        let link = self.connection.link().ok_or(ENOTCONN)?;
        let (xid, body) = chunks(&mut call.message)?;
        match Plan::new(&body, &call.results, rpc.len(), self.agreement.send) {
            Ok(plan) => self.send(&link, xid, &plan, rpc),
            Err(malformed) => self.refuse(&link, xid, malformed),
        }
        // The client sends the call again once it has reconnected.
        .inspect_err(|error| {
            self.connection
                .fail(format_args!("cannot reply: {error:?}"))
        })
    }

    fn send(&self, link: &Link<'_>, xid: u32, plan: &Plan<'_>, rpc: &Xdr<'_>) -> Result {
        let mut writes = Writes { link, last: None };
        for (part, to) in plan
            .placed()
            .flat_map(|(chunk, result)| chunk.place(result))
        {
            writes.next()?.write_pages(rpc.share(part)?, to);
        }
        if let Some(chunk) = plan.long {
            let mut buffer = link.buffer(plan.rest)?;
            rpc.gather_into(plan.remainder(), &mut buffer)?;
            let mut parts = chunk.place(0..plan.rest);
            let mut last = parts.next().ok_or(EINVAL)?;
            for next in parts {
                let (part, to) = core::mem::replace(&mut last, next);
                writes.next()?.write_pages(buffer.share(part)?, to);
            }
            writes.next()?.write(buffer, last.0, last.1);
        }

        let mut request = writes.last.map_or_else(|| link.request_wait(), Ok)?;
        let encode = |room: &mut [u8]| plan.encode(room, xid, self.grant(link));
        if plan.long.is_none() && plan.rest == rpc.len() {
            inline::whole(&mut request, plan.header, encode, rpc)?;
        } else {
            let parts = plan.remainder().filter(|_| plan.long.is_none());
            inline::parts(&mut request, plan.header, encode, rpc, parts)?;
        }
        if let Some(key) = plan.key().filter(|_| self.agreement.invalidate) {
            request.invalidate(key);
        }
        request.post();
        if link.waiting_requests() > 0 {
            Counter::Starved.count();
        }
        Ok(())
    }
}
