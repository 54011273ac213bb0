// SPDX-License-Identifier: GPL-2.0

//! How a server puts a call together from its inline bytes and its Read chunks.
//!
//! The result has three parts, as sunrpc likes it: inline bytes up to the first chunk, a
//! buffer that reaches to the end of the last, and the remaining inline bytes.

use core::ops::Range;

use super::{header::Body, padded, Malformed};
use crate::Remote;

/// Where some of the buffer's bytes come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The inline bytes, from this offset.
    Inline(u32),
    /// The client's memory.
    Remote(Remote),
    /// Nowhere: they are XDR's padding.
    Zero,
}

/// The three parts of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The inline bytes ahead of the buffer.
    pub head: u32,
    /// The length of the buffer. It is zero if nothing is to be read.
    pub buffer: u32,
    /// Where the inline bytes behind the buffer start.
    pub tail: u32,
}

struct Assembly<'a, F> {
    body: &'a Body<'a>,
    each: F,
    limit: u32,
    /// How much of the buffer is accounted for.
    filled: u32,
    /// How much of the stream that the chunks were cut from is.
    taken: u32,
}

impl<F: FnMut(Range<u32>, Source)> Assembly<'_, F> {
    fn append(&mut self, len: u32, source: Source) -> Result<(), Malformed> {
        let end = self
            .filled
            .checked_add(len)
            .filter(|&end| end <= self.limit);
        let range = self.filled..end.ok_or(Malformed::TooLong)?;
        self.filled = range.end;
        if len > 0 {
            (self.each)(range, source);
        }
        Ok(())
    }

    fn pad(&mut self) -> Result<(), Malformed> {
        self.append(
            padded(self.filled).saturating_sub(self.filled),
            Source::Zero,
        )
    }

    /// Appends the stream up to `end`. In a long call it is itself a chunk, at position zero.
    fn take(&mut self, end: u32) -> Result<(), Malformed> {
        let start = core::mem::replace(&mut self.taken, end);
        if !self.body.long {
            return self.append(end.saturating_sub(start), Source::Inline(start));
        }
        let mut offset = 0_u32;
        for (_, segment) in self.body.reads().take_while(|&(position, _)| position == 0) {
            let skip = start.saturating_sub(offset);
            let len = segment.len.min(end.saturating_sub(offset));
            let source = Source::Remote(segment.remote.advance(skip));
            self.append(len.saturating_sub(skip), source)?;
            offset = offset.saturating_add(segment.len);
        }
        Ok(())
    }
}

/// Lays out a call whose buffer may have `limit` bytes, and tells `each` what fills it, in order.
///
/// `each` may have been told of some parts even if the call is malformed.
pub fn assemble(
    body: &Body<'_>,
    limit: u32,
    each: impl FnMut(Range<u32>, Source),
) -> Result<Layout, Malformed> {
    let is_stream = |&(position, _): &(u32, _)| body.long && position == 0;
    let inline = u32::try_from(body.inline.len()).map_err(|_| Malformed::TooLong)?;
    let stream = body
        .reads()
        .take_while(is_stream)
        .fold(inline, |sum, (_, segment)| sum.saturating_add(segment.len));
    if stream < 8 {
        return Err(Malformed::Xid);
    }

    let mut chunks = body.reads().skip_while(is_stream).peekable();
    let head = chunks
        .peek()
        .map_or(inline, |&(first, _)| first.min(inline));
    let mut this = Assembly {
        body,
        each,
        limit,
        filled: 0,
        taken: head,
    };
    while let Some(&(position, _)) = chunks.peek() {
        let end = position
            .checked_sub(head.saturating_add(this.filled))
            .and_then(|gap| gap.checked_add(this.taken))
            .filter(|&end| end <= stream && position >= 8 && position % 4 == 0);
        this.take(end.ok_or(Malformed::Position(position))?)?;
        while let Some((_, segment)) = chunks.next_if(|&(next, _)| next == position) {
            this.append(segment.len, Source::Remote(segment.remote))?;
        }
        this.pad()?;
    }
    if body.long {
        this.take(stream)?;
        this.pad()?;
    }

    let reads_nothing = body.reads().all(|(_, segment)| segment.len == 0);
    Ok(match reads_nothing {
        true => Layout {
            head: inline,
            buffer: 0,
            tail: inline,
        },
        false => Layout {
            head,
            buffer: this.filled,
            tail: this.taken.min(inline),
        },
    })
}
