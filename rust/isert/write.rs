// SPDX-License-Identifier: GPL-2.0

//! Gathering the data of a SCSI write.
//!
//! It comes in up to three parts: with the command, in Data-Out PDUs that follow unasked,
//! and by RDMA Read. LIO sees none of this. It asks for the data once, when the command's
//! turn has come, and gets the whole buffer. Data that is all in the command's message
//! usually stays there.

use kernel::prelude::*;
use verbena_core::{Buffer, Link, Verdict};
use verbena_wire::iser::{burst::Burst, pdu::Pdu};

use crate::{
    glue::{Command, Write},
    session::{Session, State},
};

/// A write that was announced with Data-Out PDUs.
pub(crate) struct Unsolicited {
    task_tag: u32,
    tag: u32,
    buffer: Buffer,
    burst: Burst,
    /// LIO has asked for the data, and the command is parked.
    wanted: bool,
}

impl State {
    /// Removes the entry of LIO's command `tag`.
    pub(crate) fn take_unsolicited(&mut self, tag: u32) -> Option<(Buffer, u32)> {
        let place = self.unsolicited.iter().position(|entry| entry.tag == tag)?;
        let entry = self.unsolicited.remove(place).ok()?;
        Some((entry.buffer, entry.burst.received()))
    }

    /// How many commands still have Data-Out PDUs to come.
    pub(crate) fn bursts(&self) -> u32 {
        self.unsolicited
            .iter()
            .filter(|entry| !entry.burst.is_complete())
            .count() as u32
    }
}

impl Session {
    /// Takes a write's immediate data, and notes whether more is to come unasked.
    pub(crate) fn stage(
        &self,
        command: &mut Command<'_>,
        mut buffer: Buffer,
        pdu: &Pdu<'_>,
    ) -> Result {
        let (bhs, immediate) = (pdu.bhs(), pdu.bhs().data_len());
        buffer.write(0, pdu.data())?;
        if bhs.is_final() {
            command.data().staged = Some((buffer, immediate));
            return Ok(());
        }
        if self.parameters.initial_r2t {
            return Err(EPROTO);
        }

        let entry = Unsolicited {
            task_tag: bhs.task_tag(),
            tag: command.tag(),
            burst: Burst::new(immediate, buffer.size().min(self.parameters.first_burst)),
            buffer,
            wanted: false,
        };
        self.state.lock().unsolicited.push(entry, GFP_KERNEL)?;
        command.data().unsolicited = true;
        Ok(())
    }

    pub(crate) fn data_out(&self, link: &Link<'_>, pdu: &Pdu<'_>) -> Verdict {
        let bhs = pdu.bhs();
        if bhs.is_final() && link.request().is_err() {
            return Verdict::Later;
        }

        let mut state = self.state.lock();
        let mut entries = state.unsolicited.iter_mut();
        let Some(entry) = entries.find(|e| e.task_tag == bhs.task_tag() && !e.burst.is_complete())
        else {
            // A command that is refused has its answer before its data has come.
            return Verdict::Done;
        };
        match entry
            .burst
            .accept(bhs)
            .map(|offset| entry.buffer.write(offset, pdu.data()))
        {
            Ok(Ok(())) if entry.wanted && entry.burst.is_complete() => {
                let tag = entry.tag;
                drop(state);
                if let Some(write) = self.lio.resume_write(tag) {
                    self.gather(link, write);
                }
            }
            Ok(Ok(())) => {}
            Ok(Err(error)) => link
                .connection()
                .fail(format_args!("cannot place data: {error:?}")),
            Err(malformed) => link.connection().fail(format_args!("{malformed}")),
        }
        Verdict::Done
    }

    /// Answers LIO's call for a write's data, now or when the data is here.
    pub(crate) fn gather(&self, link: &Link<'_>, mut write: Write<'_>) {
        let (connection, tag) = (link.connection(), write.tag());
        if write.is_in_place() {
            return write.execute_in_place();
        }
        if write.data().unsolicited {
            let mut state = self.state.lock();
            let mut entries = state.unsolicited.iter_mut();
            if let Some(entry) = entries.find(|e| e.tag == tag && !e.burst.is_complete()) {
                entry.wanted = true;
                return write.park_with_timeout();
            }
            write.data().staged = state.take_unsolicited(tag);
            write.data().unsolicited = false;
        }

        let Some((buffer, received)) = write.data().staged.take() else {
            return connection.fail(format_args!("a write without a buffer"));
        };
        if received >= buffer.size() {
            return write.execute(buffer);
        }
        let Some(advertised) = write.data().buffers.write else {
            return connection.fail(format_args!("a write that names no buffer to read from"));
        };
        let Ok(request) = link.request() else {
            return connection.fail(format_args!("no memory for an RDMA Read"));
        };
        write.park();
        let rest = received..buffer.size();
        request.fetch(buffer, rest, self.peer.solicited(advertised, received), tag);
    }

    pub(crate) fn fetched(&self, tag: u32, buffer: Buffer) {
        if let Some(write) = self.lio.resume_write(tag) {
            write.execute(buffer);
        }
    }

    /// Whether LIO is waiting for unsolicited data.
    pub(crate) fn lacks_data(&self) -> bool {
        self.state
            .lock()
            .unsolicited
            .iter()
            .any(|entry| entry.wanted)
    }
}
