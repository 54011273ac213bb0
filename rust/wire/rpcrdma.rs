// SPDX-License-Identifier: GPL-2.0

//! RPC-over-RDMA version 1 (RFC 8166, 8167 and 8797).

use core::fmt;

pub mod call;
pub mod chunk;
pub mod credits;
pub mod header;
pub mod offer;
pub mod private_data;
pub mod reply;

/// The most segments in the chunks of one message.
pub const MAX_SEGMENTS: usize = 256;

/// The most Write chunks in one message.
pub const MAX_WRITE_CHUNKS: usize = 8;

/// What is wrong with a peer's message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Malformed {
    /// It is too short to say which call it belongs to.
    Short,
    /// It is of another version.
    Version(u32),
    /// Version 1 has no such message, or has withdrawn it.
    Procedure(u32),
    /// It ends inside its chunk lists, or they are not valid XDR.
    Lists,
    /// It has more than [`MAX_SEGMENTS`] or [`MAX_WRITE_CHUNKS`].
    TooManyChunks,
    /// A Read chunk does not fit the call where it says.
    Position(u32),
    /// The call is longer than the server takes.
    TooLong,
    /// It holds no RPC message, or one with another XID.
    Xid,
    /// The call's chunks are too small for its reply.
    NoRoom,
    /// The reply's chunks are not those that the call offered.
    NotOffered,
    /// The reply does not fit its call's buffer, or disagrees with its Write chunk.
    Misfit,
    /// It invalidated a key that its call did not offer.
    Key,
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Short => f.write_str("short message"),
            Self::Version(version) => write!(f, "RPC-over-RDMA version {version}"),
            Self::Procedure(number) => write!(f, "unknown message type {number}"),
            Self::Lists => f.write_str("malformed chunk list"),
            Self::TooManyChunks => write!(
                f,
                "more than {MAX_SEGMENTS} segments or {MAX_WRITE_CHUNKS} Write chunks"
            ),
            Self::Position(position) => write!(f, "a Read chunk at impossible position {position}"),
            Self::TooLong => f.write_str("a call that is longer than the server's limit"),
            Self::Xid => f.write_str("no RPC message with the header's XID"),
            Self::NoRoom => f.write_str("a call whose chunks are too small for its reply"),
            Self::NotOffered => f.write_str("a reply with chunks that its call did not offer"),
            Self::Misfit => f.write_str("a reply whose lengths do not fit its call"),
            Self::Key => f.write_str("a reply that invalidated the wrong key"),
        }
    }
}

/// `len` with XDR's padding. Lengths are far below where it saturates.
#[inline]
pub fn padded(len: u32) -> u32 {
    len.saturating_add(3) & !3
}

/// The word at `offset`, if `bytes` has it.
#[inline]
pub fn word(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(offset..)?.first_chunk()?))
}
