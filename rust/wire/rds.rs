// SPDX-License-Identifier: GPL-2.0

//! Reliable Datagram Sockets over InfiniBand, versions 3.1 and 4.1.
//!
//! A datagram travels as one Send for each [`FRAGMENT`] of it, each with the datagram's
//! [`header`]. Only one datagram at a time is under way in each direction.

use core::{fmt, net::IpAddr};

pub mod acks;
pub mod assembly;
pub mod header;
pub mod private_data;

/// The length of every fragment but a datagram's last.
pub const FRAGMENT: u32 = 4096;

/// The longest datagram. Linux sends none that is longer.
pub const MAX_DATAGRAM: u32 = 1 << 20;

/// The length of a congestion map, which has a bit for each port.
pub const MAP: u32 = 8192;

/// What is wrong with something that a peer has sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Malformed {
    /// A message of this length has no room for a header.
    Short(usize),
    /// A header does not add up.
    Checksum,
    /// A datagram of this length is too long.
    Length(u32),
    /// A congestion map has this length.
    MapLength(u32),
    /// A fragment has the first length, and should have the second.
    Fragment(usize, u32),
    /// A fragment of the first datagram came in the middle of the second.
    Sequence(u64, u64),
    /// This datagram is acknowledged, and has not been sent.
    Ack(u64),
    /// The private data is too short.
    PrivateData,
    /// It names these addresses, from and to, which are not the connection's.
    Addresses(IpAddr, IpAddr),
    /// It names this version.
    Version(u8, u8),
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Short(len) => write!(f, "short message: {len} bytes"),
            Self::Checksum => write!(f, "bad checksum"),
            Self::Length(len) => {
                write!(f, "a datagram of {len} bytes, {MAX_DATAGRAM} allowed")
            }
            Self::MapLength(len) => write!(f, "a congestion map of {len} bytes"),
            Self::Fragment(len, due) => write!(f, "a fragment of {len} bytes, {due} expected"),
            Self::Sequence(theirs, ours) => {
                write!(
                    f,
                    "a fragment out of sequence: of datagram {theirs}, within {ours}"
                )
            }
            Self::Ack(ack) => write!(f, "an acknowledgement of {ack}, which was not sent"),
            Self::PrivateData => write!(f, "short private data"),
            Self::Addresses(from, to) => write!(f, "the private data is from {from} to {to}"),
            Self::Version(major, minor) => write!(f, "unsupported version {major}.{minor}"),
        }
    }
}
