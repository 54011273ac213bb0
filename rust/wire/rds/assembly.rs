// SPDX-License-Identifier: GPL-2.0

//! Following a peer's fragments.

use super::{
    header::{Header, CONGESTION_MAP},
    Malformed, FRAGMENT, MAP, MAX_DATAGRAM,
};

/// Where a fragment belongs in its datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// How many bytes come before it.
    pub offset: u32,
    /// Whether none come after it.
    pub last: bool,
}

/// What all fragments of a datagram have in common. Their acknowledgements can differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Identity {
    sequence: u64,
    len: u32,
    ports: (u16, u16),
    is_map: bool,
}

impl Identity {
    #[inline]
    fn of(header: &Header) -> Self {
        Self {
            sequence: header.sequence,
            len: header.len,
            ports: (header.source, header.destination),
            is_map: header.has(CONGESTION_MAP),
        }
    }
}

/// The datagram that is under way on one connection, and how much of it has come.
#[derive(Debug, Default)]
pub struct Assembly(Option<(Identity, u32)>);

impl Assembly {
    /// Finds the place of a fragment of `len` bytes. A message that is only an acknowledgement,
    /// which can come at any time, has none.
    #[inline]
    pub fn check(&self, header: &Header, len: usize) -> Result<Option<Place>, Malformed> {
        let theirs = Identity::of(header);
        if theirs.ports == (0, 0) && theirs.len == 0 && len == 0 {
            return Ok(None);
        }
        let offset = match self.0 {
            Some((ours, offset)) if ours == theirs => offset,
            Some((ours, _)) => return Err(Malformed::Sequence(theirs.sequence, ours.sequence)),
            None if theirs.is_map && theirs.len != MAP => {
                return Err(Malformed::MapLength(theirs.len))
            }
            None if theirs.len > MAX_DATAGRAM => return Err(Malformed::Length(theirs.len)),
            None => 0,
        };
        let left = theirs.len.saturating_sub(offset);
        if len != left.min(FRAGMENT) as usize {
            return Err(Malformed::Fragment(len, left.min(FRAGMENT)));
        }
        let last = left <= FRAGMENT;
        Ok(Some(Place { offset, last }))
    }

    /// Notes that the fragment has been taken.
    #[inline]
    pub fn advance(&mut self, header: &Header, place: Place) {
        let offset = place.offset.saturating_add(FRAGMENT);
        self.0 = (!place.last).then(|| (Identity::of(header), offset));
    }
}
