// SPDX-License-Identifier: GPL-2.0

//! Requests and replies, as their users see them.

use kernel::{prelude::*, time::Msecs};
use verbena_wire::mad::{Class, Header};

/// The most data in one message.
pub const MAX_SIZE: usize = 4 << 20;

/// The longest timeout for one try.
pub(crate) const MAX_TIMEOUT: Msecs = 60_000;

/// A request or a reply.
pub struct Message {
    /// Its header. The class and the transaction's number are filled in when it is sent.
    pub header: Header,
    /// Its data. Without RMPP there is no length, so it arrives padded with zeros.
    pub data: KVVec<u8>,
    /// Whether it travels by RMPP. One that does not fit a datagram always does.
    pub segmented: bool,
}

impl Message {
    /// A message with a copy of `data`.
    pub fn new(header: Header, data: &[u8]) -> Result<Self> {
        if data.len() > MAX_SIZE {
            return Err(EMSGSIZE);
        }
        let mut copy = KVVec::new();
        copy.extend_from_slice(data, GFP_KERNEL)?;
        Ok(Self {
            header,
            data: copy,
            segmented: false,
        })
    }

    /// Readies it for being sent in `class`.
    pub(crate) fn prepare(&mut self, class: Class, is_response: bool) -> Result {
        self.header.class = class;
        self.segmented |= self.data.len() > class.capacity();
        if self.data.len() > MAX_SIZE || self.segmented && !class.has_rmpp() {
            return Err(EMSGSIZE);
        }
        (self.header.is_response() == is_response)
            .then_some(())
            .ok_or(EINVAL)
    }
}

/// How long a call is tried.
#[derive(Clone, Copy)]
pub struct Options {
    /// How long to wait for the reply after each try: 1 to 60,000 ms.
    pub timeout: Msecs,
    /// How often to try again, after a timeout or a BUSY.
    pub retries: u8,
    /// Whether there is a reply. If not, the call ends when the request has been queued for the
    /// port or, by RMPP, acknowledged.
    pub wants_reply: bool,
}

impl Default for Options {
    #[inline]
    fn default() -> Self {
        Self {
            timeout: 1000,
            retries: 3,
            wants_reply: true,
        }
    }
}
