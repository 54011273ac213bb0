// SPDX-License-Identifier: GPL-2.0

//! The four bytes that iSER peers exchange through the connection manager.

use crate::Remote;

/// Addresses are explicit, not zero-based. Verbena always says so.
const NO_ZERO_BASED: u8 = 0x80;
const NO_INVALIDATE: u8 = 0x40;
const FLAGS: u8 = NO_ZERO_BASED | NO_INVALIDATE;

/// What the private data says about its sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PrivateData {
    /// Whether responses may invalidate the command's key.
    pub invalidate: bool,
    /// Whether the flags are in the last byte. illumos declares them as bit
    /// fields of a 32-bit word, which a little-endian host stores that way.
    pub illumos: bool,
}

impl PrivateData {
    /// Reads a peer's private data. A peer that sends none gets no invalidation.
    ///
    /// InfiniBand and RoCE pad private data with zeros, so there, none looks like no flags.
    pub fn parse(bytes: &[u8]) -> Self {
        let (flags, illumos) = match *bytes {
            [0, _, _, last, ..] if last & FLAGS != 0 => (last, true),
            [first, ..] if first != 0 => (first, false),
            _ => (FLAGS, false),
        };
        Self {
            invalidate: flags & NO_INVALIDATE == 0,
            illumos,
        }
    }

    /// Encodes the flags where the peer looks for them.
    pub fn encode(self) -> [u8; 4] {
        let flags = if self.invalidate {
            NO_ZERO_BASED
        } else {
            FLAGS
        };
        [flags, 0, 0, if self.illumos { flags } else { 0 }]
    }

    /// Where a write's solicited data starts, after `unsolicited` bytes came unasked.
    ///
    /// illumos advertises the start of the buffer. Linux, and the initiators
    /// written against its target, advertise the first solicited byte.
    #[inline]
    pub fn solicited(self, advertised: Remote, unsolicited: u32) -> Remote {
        advertised.advance(if self.illumos { unsolicited } else { 0 })
    }
}
