// SPDX-License-Identifier: GPL-2.0

//! Credits, and the receives that stand behind them.

/// The callbacks that may be outstanding. Each side keeps this many receives for them.
pub const BACK: u32 = 8;

/// The calls that a new connection has receives for.
const FIRST: u32 = 8;

/// A window grows by one after this many calls, however few overlap. On a long link a server
/// sees calls one at a time even when its client has no credit left.
const CREEP: u32 = 4;

/// How many calls one side is ready for. It starts small, and grows with use.
#[derive(Debug)]
pub struct Window {
    size: u32,
    limit: u32,
    calls: u32,
}

impl Window {
    /// A window that will not pass `limit`.
    pub fn new(limit: u32) -> Self {
        Self {
            size: FIRST.min(limit),
            limit,
            calls: 0,
        }
    }

    /// Notes a call, with which `depth` are in progress.
    #[inline]
    pub fn observe(&mut self, depth: u32) {
        self.calls = self.calls.wrapping_add(1);
        let crept = self.size.saturating_add((self.calls % CREEP == 0).into());
        self.size = crept.max(depth.saturating_mul(2)).min(self.limit);
    }

    /// The receives to keep posted.
    #[inline]
    pub fn wanted_receives(&self) -> u32 {
        self.size.saturating_add(BACK)
    }

    /// The credits that `receives` posted ones can back. It is never zero.
    #[inline]
    pub fn backed(&self, receives: u32) -> u32 {
        receives.saturating_sub(BACK).min(self.limit).max(1)
    }
}

/// Why a call cannot be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exhausted {
    /// A reply will bring back a credit.
    Wait,
    /// Every credit is held by a call that was given up, which may never be answered.
    Lost,
}

/// The credits of the side that calls, on one connection.
#[derive(Debug)]
pub struct Credits {
    grant: u32,
    unanswered: u32,
    /// Those of the unanswered calls that nobody waits for.
    abandoned: u32,
}

impl Default for Credits {
    /// There is one credit until the first reply.
    fn default() -> Self {
        Self {
            grant: 1,
            unanswered: 0,
            abandoned: 0,
        }
    }
}

impl Credits {
    /// Takes a credit, if the grant and our own `receives` allow.
    #[inline]
    pub fn take(&mut self, receives: u32) -> Result<(), Exhausted> {
        if self.unanswered < self.grant.min(receives) {
            self.unanswered = self.unanswered.saturating_add(1);
            Ok(())
        } else if self.is_awaited() {
            Err(Exhausted::Wait)
        } else {
            Err(Exhausted::Lost)
        }
    }

    /// Returns the credit of a call that was not sent after all.
    #[inline]
    pub fn untake(&mut self) {
        self.unanswered = self.unanswered.saturating_sub(1);
        self.abandoned = self.abandoned.min(self.unanswered);
    }

    /// Notes a reply with its `grant`, and whether anyone still `wanted` it.
    #[inline]
    pub fn answered(&mut self, grant: u32, wanted: bool) {
        self.grant = grant.max(1);
        self.abandoned = self.abandoned.saturating_sub((!wanted).into());
        self.untake();
    }

    /// Notes that a call was given up. The peer still holds its credit.
    pub fn abandon(&mut self) {
        self.abandoned = self.abandoned.saturating_add(1).min(self.unanswered);
    }

    /// The calls that have had no reply.
    #[inline]
    pub fn unanswered(&self) -> u32 {
        self.unanswered
    }

    /// Whether anyone waits for a reply.
    #[inline]
    pub fn is_awaited(&self) -> bool {
        self.unanswered > self.abandoned
    }
}
