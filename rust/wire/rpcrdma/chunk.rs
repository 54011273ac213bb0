// SPDX-License-Identifier: GPL-2.0

//! Segments and chunks, read in place from a header that has been checked.

use core::ops::Range;

use super::word;
use crate::Remote;

/// The bytes of a segment on the wire.
pub(super) const SEGMENT: usize = 16;

/// The bytes of an entry of the Read list: a flag, a position and a segment.
pub(super) const READ_ENTRY: usize = 24;

/// A run of a client's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Where it starts.
    pub remote: Remote,
    /// Its length.
    pub len: u32,
}

impl Segment {
    #[inline]
    fn decode(bytes: &[u8]) -> Option<Self> {
        Some(Self {
            remote: Remote {
                key: word(bytes, 0)?,
                address: u64::from_be_bytes(*bytes.get(8..)?.first_chunk()?),
            },
            len: word(bytes, 4)?,
        })
    }
}

/// A Write chunk or a Reply chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunk<'a>(pub(super) &'a [u8]);

impl<'a> Chunk<'a> {
    /// Takes a counted array of segments from the front of `bytes`.
    #[inline]
    pub(super) fn split(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let len = usize::try_from(word(bytes, 0)?)
            .ok()?
            .checked_mul(SEGMENT)?;
        let (segments, rest) = bytes.get(4..)?.split_at_checked(len)?;
        Some((Self(segments), rest))
    }

    /// The number of its segments.
    #[inline]
    pub fn count(self) -> usize {
        self.0.len() / SEGMENT
    }

    /// Its segments.
    #[inline]
    pub fn segments(self) -> impl Iterator<Item = Segment> + Clone + 'a {
        self.0.chunks_exact(SEGMENT).filter_map(Segment::decode)
    }

    /// The bytes that it has room for.
    #[inline]
    pub fn capacity(self) -> u32 {
        self.segments()
            .fold(0, |sum, segment| segment.len.saturating_add(sum))
    }

    /// Its segments, cut down to what `len` bytes take of each.
    #[inline]
    pub fn filled(self, len: u32) -> impl Iterator<Item = Segment> + Clone + 'a {
        self.segments().scan(len, |left, mut segment| {
            segment.len = segment.len.min(*left);
            *left = left.saturating_sub(segment.len);
            Some(segment)
        })
    }

    /// Where each part of `data` goes. No part is empty.
    #[inline]
    pub fn place(self, data: Range<u32>) -> impl Iterator<Item = (Range<u32>, Remote)> + 'a {
        self.filled(data.end.saturating_sub(data.start))
            .filter(|segment| segment.len > 0)
            .scan(data.start, |start, segment| {
                let part = *start..start.saturating_add(segment.len);
                *start = part.end;
                Some((part, segment.remote))
            })
    }
}

/// The entries of a Read list, as positions and segments.
#[inline]
pub(super) fn read_list(bytes: &[u8]) -> impl Iterator<Item = (u32, Segment)> + Clone + '_ {
    bytes
        .chunks_exact(READ_ENTRY)
        .filter_map(|entry| word(entry, 4).zip(Segment::decode(entry.get(8..)?)))
}

/// The chunks of a Write list.
#[inline]
pub(super) fn write_list(mut bytes: &[u8]) -> impl Iterator<Item = Chunk<'_>> + Clone {
    core::iter::from_fn(move || {
        let (chunk, rest) = Chunk::split(bytes.get(4..)?)?;
        bytes = rest;
        Some(chunk)
    })
}
