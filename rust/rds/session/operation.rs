// SPDX-License-Identifier: GPL-2.0

//! The RDMA and atomic operations that messages carry.
//!
//! None is ever started twice. One that the connection's end interrupts is reported as failed,
//! and its message is not sent again.

use kernel::prelude::*;
use verbena_core::{Atomic, Direction, Link, Request};

use super::{Session, OPERATION};
use crate::{
    counters::Counter,
    glue::{Kind, Message, Outcome, Statistic},
};

/// An operation that has been posted.
pub(super) struct Operation {
    message: Message,
    kind: Kind,
}

impl Operation {
    pub(super) fn sequence(&self) -> u64 {
        self.message.sequence()
    }
}

impl Session {
    /// A request for an operation. Only the sender adds to the operations, so there is room for it.
    fn request<'a>(&self, link: &'a Link<'a>) -> Result<Request<'a>> {
        self.room(link)?;
        if self.state.lock().operations.is_full() {
            return Err(ENOMEM);
        }
        let mut request = link.request().map_err(|_| ENOMEM)?;
        request.report(OPERATION);
        Ok(request)
    }

    /// Notes an operation that is about to be posted.
    fn begin(&self, link: &Link<'_>, message: &Message, kind: Kind) {
        let operation = Operation {
            message: message.clone(),
            kind,
        };
        let _never_full = self.state.lock().operations.push(operation);
        if message.ends_with(kind) && message.is_silent() {
            self.pass_over(link, message);
        }
        if self.polling {
            link.wake();
        }
    }

    /// Notes that nothing of `message` will be posted but any datagram.
    fn skip(&self, link: &Link<'_>, message: &Message, silent: bool) {
        if silent {
            self.pass_over(link, message);
            link.wake();
        }
        message.unmapped();
    }

    pub(crate) fn start_rdma(&self, message: &Message) -> Result {
        let link = self.link()?;
        if !message.ends_with(Kind::Rdma) {
            let (operation, word, _) = message.atomic()?;
            if link.check_atomic(operation, word).is_err() {
                // `start_atomic` does the rest.
                message.report(Kind::Rdma, Outcome::Impossible);
                return Ok(());
            }
        }
        let mut request = self.request(&link)?;
        let (pages, remote, direction) = message.rdma().map_err(|_| ENOMEM)?;
        self.begin(&link, message, Kind::Rdma);
        if direction == Direction::ToDevice {
            Statistic::Written.add(pages.size().into());
            request.write_pages(pages, remote);
            request.post_more();
        } else {
            Statistic::Read.add(pages.size().into());
            request.fetch_pages(pages, remote);
        }
        Ok(())
    }

    pub(crate) fn start_atomic(&self, message: &Message) -> Result {
        let link = self.link()?;
        // It was done on an earlier connection, which lost only the datagram or its acknowledgement.
        if message.atomic_was_started() {
            self.skip(&link, message, message.is_silent());
            return Ok(());
        }
        let mut request = self.request(&link)?;
        let prepared = message.atomic().and_then(|(operation, word, result)| {
            request.atomic(operation, word, result).map(|()| operation)
        });
        match prepared {
            Ok(Atomic::Add { .. }) => Counter::Add.count(),
            Ok(Atomic::Swap { .. }) => Counter::Swap.count(),
            Err(error) if error == ENOMEM => return Err(error),
            Err(error) => {
                self.connection.complain(format_args!(
                    "{}",
                    match error == EOPNOTSUPP {
                        true => "the adapter does not have that atomic operation",
                        false => "an atomic operation's address is not a multiple of 8",
                    }
                ));
                message.withhold_datagram();
                message.report(Kind::Atomic, Outcome::Impossible);
                self.skip(&link, message, true);
                return Ok(());
            }
        }
        message.start_atomic();
        self.begin(&link, message, Kind::Atomic);
        request.post_more();
        Ok(())
    }

    /// The oldest operation is done.
    pub(super) fn finish_operation(&self) {
        let Some(Operation { message, kind }) = self.state.lock().operations.pop() else {
            return;
        };
        // If an RDMA operation's datagram is lost, `rds.ko` drops it. So the sender hears of
        // success only with the acknowledgement, which `rds.ko` sees to.
        if kind == Kind::Atomic || message.is_silent() {
            message.report(kind, Outcome::Done);
        }
        if message.ends_with(kind) {
            message.unmapped();
        }
    }

    /// The connection has closed.
    pub(super) fn fail_operations(&self) {
        let mut denied = self.state.lock().denied;
        loop {
            let Some(Operation { message, kind }) = self.state.lock().operations.pop() else {
                return;
            };
            let outcome = match core::mem::take(&mut denied) {
                true => Outcome::Denied,
                false => Outcome::Interrupted,
            };
            message.report(kind, outcome);
            message.unmapped();
        }
    }
}
