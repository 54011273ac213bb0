// SPDX-License-Identifier: GPL-2.0

//! The chunks that a client offers with a call, and its check of what comes back.

use super::{
    chunk::{Chunk, Segment, READ_ENTRY},
    header::{Body, Encoder, PLAIN},
    padded, word, Malformed,
};

/// The most segments that a client offers with one call.
pub const SEGMENTS: usize = 4;

/// No header of a client's, and none in reply to it, is longer.
pub const HEADER: u32 = PLAIN + 8 + (SEGMENTS * READ_ENTRY) as u32;

/// How an RPC message travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// With the header.
    Inline,
    /// Its bulk data in a Read or Write chunk, and the rest with the header.
    Placed,
    /// Whole, in a chunk at position zero or in the Reply chunk.
    Long,
}

/// The extent of an RPC message, or for a reply, the most that it can have.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    /// All of it.
    pub total: u32,
    /// The bulk data that may be placed directly, or zero.
    pub placeable: u32,
}

impl Size {
    #[inline]
    fn way(self, header: u32, threshold: u32) -> Way {
        let rest = self.total.saturating_sub(self.placeable);
        if self.total.saturating_add(header) <= threshold {
            Way::Inline
        } else if self.placeable > 0 && rest.saturating_add(HEADER) <= threshold {
            Way::Placed
        } else {
            Way::Long
        }
    }
}

/// The chunks of one call.
#[derive(Clone, Copy, Debug)]
pub struct Offer {
    /// How the call travels.
    pub call: Way,
    /// How the reply may.
    pub reply: Way,
    /// The call's segments, and then the reply's.
    segments: [Option<Segment>; SEGMENTS],
    reads: usize,
}

/// What a server has written to a client's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    /// This many bytes, if any, of bulk data. The rest of the reply is inline.
    Placed(u32),
    /// The whole reply, of this length.
    Long(u32),
}

impl Offer {
    /// The offer of a call without chunks.
    pub const NONE: Self = Self {
        call: Way::Inline,
        reply: Way::Inline,
        segments: [None; SEGMENTS],
        reads: 0,
    };

    /// Chooses the chunks for a call, given the longest messages that go each way.
    #[inline]
    pub fn plan(call: Size, reply: Size, send: u32, receive: u32) -> Self {
        let reply = reply.way(PLAIN, receive);
        Self {
            call: call.way(if reply == Way::Inline { PLAIN } else { HEADER }, send),
            reply,
            ..Self::NONE
        }
    }

    /// Whether the call needs no chunks.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.call == Way::Inline && self.reply == Way::Inline
    }

    /// Adds a segment, if there is room. The call's must come before the reply's.
    pub fn push(&mut self, segment: Segment, for_call: bool) -> Option<()> {
        *self.segments.iter_mut().find(|free| free.is_none())? = Some(segment);
        self.reads = self.reads.saturating_add(for_call.into());
        Some(())
    }

    /// All segments, in the order in which they were added.
    #[inline]
    pub fn segments(&self) -> impl Iterator<Item = Segment> + Clone + '_ {
        self.segments.iter().map_while(|segment| *segment)
    }

    /// The number of segments for the call, and for the reply.
    #[inline]
    pub fn counts(&self) -> (u32, u32) {
        let writes = self.segments().skip(self.reads).count();
        (self.reads as u32, writes as u32)
    }

    /// The bytes that the server may write.
    #[inline]
    pub fn room(&self) -> u32 {
        let segments = self.segments().skip(self.reads);
        segments.fold(0, |sum, segment| segment.len.saturating_add(sum))
    }

    /// Writes the header, and returns its length. Placed data belongs at `position`.
    pub fn encode(&self, room: &mut [u8], xid: u32, credits: u32, position: u32) -> u32 {
        let long = self.call == Way::Long;
        let position = if long { 0 } else { position };
        let reads = self.segments().take(self.reads);
        let chunk = |way| (self.reply == way).then(|| self.segments().skip(self.reads));
        Encoder::rpc(
            room,
            (xid, credits, long),
            reads.map(|segment| (position, segment)),
            chunk(Way::Placed),
            chunk(Way::Long),
        )
    }

    /// The bytes in a chunk that came back, which must fill ours from the start.
    fn filled(&self, way: Way, chunk: Option<Chunk<'_>>) -> Option<u32> {
        let mut ours = self
            .segments()
            .skip(self.reads)
            .filter(|_| self.reply == way);
        let (mut total, mut ended) = (0_u32, false);
        for theirs in chunk.iter().flat_map(|chunk| chunk.segments()) {
            let offered = ours.next()?;
            let room = if ended { 0 } else { offered.len };
            if theirs.remote.key != offered.remote.key || theirs.len > room {
                return None;
            }
            ended |= theirs.len < offered.len;
            total = total.checked_add(theirs.len)?;
        }
        Some(total)
    }

    /// Checks a reply's chunks against the offer. A server may leave out unused ones.
    pub fn check(&self, reply: &Body<'_>) -> Result<Written, Malformed> {
        if reply.is_plain() {
            return Ok(Written::Placed(0));
        }
        let mut writes = reply.writes();
        let placed = self.filled(Way::Placed, writes.next());
        let long = self.filled(Way::Long, reply.reply);
        match (reply.long, placed, long) {
            _ if writes.next().is_some() || reply.reads().next().is_some() => None,
            (false, Some(placed), Some(0)) => Some(Written::Placed(placed)),
            (true, Some(0), Some(long @ 8..)) => Some(Written::Long(long)),
            _ => None,
        }
        .ok_or(Malformed::NotOffered)
    }
}

/// Finds where `placed` bytes belong in the `inline` part of a reply.
///
/// The header does not say, but they follow their own length. In every NFS reply that is the
/// last word; failing that, it must end where the caller `expected`.
pub fn position(inline: &[u8], placed: u32, expected: usize) -> Result<usize, Malformed> {
    let follows_length = |&end: &usize| {
        let length = end.checked_sub(4).and_then(|offset| word(inline, offset));
        end % 4 == 0 && length.is_some_and(|length| length == placed || padded(length) == placed)
    };
    let candidates = [inline.len(), expected];
    candidates
        .into_iter()
        .find(follows_length)
        .ok_or(Malformed::Misfit)
}
