// SPDX-License-Identifier: GPL-2.0

//! iSER (RFC 7145), and as much of iSCSI (RFC 7143) as a transport must read.

use core::fmt;

pub mod burst;
pub mod hello;
pub mod message;
pub mod pdu;
pub mod private_data;
pub mod text;
pub mod window;

/// The data segment that every login PDU may carry, and the most that Verbena
/// agrees to receive in any PDU.
pub const SEGMENT: u32 = 8192;

/// What is wrong with a peer's message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Malformed {
    /// It ends inside its headers.
    Truncated {
        /// The bytes received.
        received: usize,
    },
    /// Its length is not the one that its header declares.
    Length {
        /// The bytes received.
        received: usize,
        /// The bytes declared, with the headers and without padding.
        declared: usize,
    },
    /// iSER has no message of this kind.
    Opcode(u8),
    /// A Data-Out does not continue its command's unsolicited data.
    DataOut {
        /// Where the PDU starts.
        offset: u32,
        /// Its length.
        length: u32,
        /// Where the data so far ends.
        expected: u32,
        /// Where the unsolicited data must end.
        end: u32,
    },
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Truncated { received } => {
                write!(f, "short message: {received} bytes do not hold its headers")
            }
            Self::Length { received, declared } => {
                let kind = if received < declared { "short" } else { "long" };
                write!(f, "{kind} message: {received} bytes, {declared} declared")
            }
            Self::Opcode(opcode) => write!(f, "unknown iSER opcode {opcode:#x}"),
            Self::DataOut {
                offset,
                length,
                expected,
                end,
            } => write!(
                f,
                "Data-Out out of sequence: {length} bytes at {offset}, expected {expected}..{end}"
            ),
        }
    }
}
