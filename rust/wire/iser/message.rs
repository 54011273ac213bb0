// SPDX-License-Identifier: GPL-2.0

//! The three kinds of iSER message, and the header that precedes an iSCSI PDU.

use super::{
    hello::{Hello, HelloReply},
    pdu::{Bhs, Pdu},
    Malformed,
};
use crate::Remote;

/// The length of the iSER header of a control-type PDU.
const HEADER: usize = 28;

/// The bytes before a PDU's additional headers and data.
pub const HEADERS: usize = HEADER + size_of::<Bhs>();

/// The longest run of additional header segments.
pub const MAX_AHS: usize = 255 * 4;

pub(super) const CONTROL: u8 = 1;
pub(super) const HELLO: u8 = 2;
pub(super) const HELLO_REPLY: u8 = 3;

const WRITE_VALID: u8 = 0x08;
const READ_VALID: u8 = 0x04;

/// The initiator's buffers for one command.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Buffers {
    /// Where the target fetches a SCSI write's data.
    pub write: Option<Remote>,
    /// Where the target places a SCSI read's data.
    pub read: Option<Remote>,
}

impl Buffers {
    /// The key that the command's response may invalidate.
    #[inline]
    pub fn key(&self) -> Option<u32> {
        self.read.or(self.write).map(|remote| remote.key)
    }

    /// The iSER header that advertises them.
    #[inline]
    pub fn encode(&self) -> [u8; HEADER] {
        let mut header = [0; HEADER];
        header[0] = CONTROL << 4;
        if let Some(Remote { key, address }) = self.write {
            header[0] |= WRITE_VALID;
            header[4..8].copy_from_slice(&key.to_be_bytes());
            header[8..16].copy_from_slice(&address.to_be_bytes());
        }
        if let Some(Remote { key, address }) = self.read {
            header[0] |= READ_VALID;
            header[16..20].copy_from_slice(&key.to_be_bytes());
            header[20..28].copy_from_slice(&address.to_be_bytes());
        }
        header
    }

    #[inline]
    fn decode(header: &[u8; HEADER]) -> Self {
        let remote = |valid: u8, fields: &[u8]| {
            let (key, rest) = fields
                .split_first_chunk()
                .filter(|_| header[0] & valid != 0)?;
            Some(Remote {
                key: u32::from_be_bytes(*key),
                address: u64::from_be_bytes(*rest.first_chunk()?),
            })
        };
        Self {
            write: remote(WRITE_VALID, &header[4..16]),
            read: remote(READ_VALID, &header[16..28]),
        }
    }
}

/// One received Send.
pub enum Message<'a> {
    /// An iSCSI PDU.
    Control(Buffers, Pdu<'a>),
    /// The initiator's optional first message.
    Hello(Hello),
    /// The target's answer to it.
    HelloReply(HelloReply),
}

impl<'a> Message<'a> {
    /// Checks the lengths in `bytes` and tells which message they are.
    #[inline]
    pub fn parse(bytes: &'a mut [u8]) -> Result<Self, Malformed> {
        let received = bytes.len();
        let truncated = Malformed::Truncated { received };

        match bytes.first().ok_or(truncated)? >> 4 {
            CONTROL => {
                let (header, rest) = bytes.split_first_chunk_mut().ok_or(truncated)?;
                let bhs = Bhs(*rest.first_chunk().ok_or(truncated)?);
                let declared = HEADER.saturating_add(bhs.pdu_len());
                let pdu = Pdu::new(bhs, rest).ok_or(Malformed::Length { received, declared })?;
                Ok(Self::Control(Buffers::decode(header), pdu))
            }
            HELLO => Hello::parse(bytes).map(Self::Hello),
            HELLO_REPLY => HelloReply::parse(bytes).map(Self::HelloReply),
            opcode => Err(Malformed::Opcode(opcode)),
        }
    }
}
