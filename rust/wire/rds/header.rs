// SPDX-License-Identifier: GPL-2.0

//! The header of every message.

use super::Malformed;

/// Its length.
pub const HEADER: usize = 48;

/// The flag of a congestion map. Linux takes a map only if this is its one flag.
pub const CONGESTION_MAP: u8 = 1;
/// The flag of a datagram that must be acknowledged at once.
pub const ACK_REQUIRED: u8 = 2;
/// The flag of a datagram that may have arrived on an earlier connection.
pub const RETRANSMITTED: u8 = 4;

/// A header. Its field for credits, which nobody uses, is ignored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// The datagram's number.
    pub sequence: u64,
    /// The number of the last datagram that its sender has received.
    pub ack: u64,
    /// The length of the whole datagram.
    pub len: u32,
    /// The port that it is from.
    pub source: u16,
    /// The port that it is for. A ping is for port zero.
    pub destination: u16,
    /// The flags above.
    pub flags: u8,
    /// The 16 bytes of extensions, as a big-endian number.
    pub extensions: u128,
}

/// The extension which says that the memory under `key` has been used.
pub fn used(key: u32) -> u128 {
    (2 << 120) | (u128::from(key) << 88)
}

/// The extension which offers the memory at `offset` under `key`.
pub fn offered(key: u32, offset: u32) -> u128 {
    (3 << 120) | (u128::from(key) << 88) | (u128::from(offset) << 56)
}

/// The ones' complement sum of the 16-bit parts of `words`.
#[inline]
fn sum(words: [u64; 6]) -> u16 {
    let halves = |word: u64| (word >> 32).wrapping_add(word & 0xffff_ffff);
    let fold = |sum: u64| (sum >> 16).wrapping_add(sum & 0xffff);
    let total = words.into_iter().map(halves).fold(0, u64::wrapping_add);
    fold(fold(fold(total))) as u16
}

impl Header {
    /// Splits a message into its header and its fragment. A checksum of zero is none.
    #[inline]
    pub fn parse(message: &[u8]) -> Result<(Self, &[u8]), Malformed> {
        let (mut words, mut rest) = ([0; 6], message);
        for word in &mut words {
            let (bytes, after) = rest
                .split_first_chunk()
                .ok_or(Malformed::Short(message.len()))?;
            (*word, rest) = (u64::from_be_bytes(*bytes), after);
        }
        let [sequence, ack, extent, marks, high, low] = words;
        if marks as u16 != 0 && sum(words) != u16::MAX {
            return Err(Malformed::Checksum);
        }
        let this = Self {
            sequence,
            ack,
            len: (extent >> 32) as u32,
            source: (extent >> 16) as u16,
            destination: extent as u16,
            flags: (marks >> 56) as u8,
            extensions: (u128::from(high) << 64) | u128::from(low),
        };
        Ok((this, rest))
    }

    /// Encodes it, with a checksum.
    #[inline]
    pub fn encode(&self) -> [u8; HEADER] {
        let ports = (u64::from(self.source) << 16) | u64::from(self.destination);
        let words = |checksum: u16| {
            [
                self.sequence,
                self.ack,
                (u64::from(self.len) << 32) | ports,
                (u64::from(self.flags) << 56) | u64::from(checksum),
                (self.extensions >> 64) as u64,
                self.extensions as u64,
            ]
        };
        let mut bytes = [0; HEADER];
        for (room, word) in bytes.chunks_exact_mut(8).zip(words(!sum(words(0)))) {
            room.copy_from_slice(&word.to_be_bytes());
        }
        bytes
    }

    /// Whether its sender has used memory that we offered.
    #[inline]
    pub fn follows_use(&self) -> bool {
        self.extensions >> 120 == used(0) >> 120
    }

    /// Whether it has `flag`.
    #[inline]
    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}
