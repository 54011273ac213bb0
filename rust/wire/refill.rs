// SPDX-License-Identifier: GPL-2.0

//! When to refill a receive queue, and how far a shared pool lets it grow.

/// The most buffers that a queue holds beyond its low-water mark.
pub const MAX_BATCH: u32 = 16;

/// How many buffers a queue of `depth` should own to stay at or above `mark`.
///
/// The difference is the batch: that many messages arrive between two refills.
#[inline]
pub fn stock(mark: u32, depth: u32) -> u32 {
    mark.saturating_add((mark / 2).min(MAX_BATCH)).min(depth)
}

/// The bytes of receive buffers on one device.
#[derive(Debug, Default)]
pub struct Pool {
    used: u64,
    members: u32,
}

/// Why a queue asks for a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// The connection cannot work without it.
    Essential,
    /// The connection, which holds this many bytes, could go faster with it.
    Growth(u64),
}

impl Pool {
    /// Adds a queue to those that share the pool.
    pub fn join(&mut self) {
        self.members = self.members.saturating_add(1);
    }

    /// Removes a queue.
    pub fn leave(&mut self) {
        self.members = self.members.saturating_sub(1);
    }

    /// Takes `bytes` from a pool of `limit` bytes, if the need justifies it.
    ///
    /// Growth stops at half of the limit and at an equal share of that half, so
    /// busy connections starve neither each other nor new ones.
    #[must_use]
    pub fn take(&mut self, bytes: u64, need: Need, limit: u64) -> bool {
        let used = self.used.saturating_add(bytes);
        let allowed = match need {
            Need::Essential => used <= limit,
            Need::Growth(held) => {
                let half = limit / 2;
                let share = half.checked_div(self.members.into()).unwrap_or(half);
                used <= half && held.saturating_add(bytes) <= share
            }
        };
        if allowed {
            self.used = used;
        }
        allowed
    }

    /// Returns `bytes` to the pool.
    pub fn give(&mut self, bytes: u64) {
        self.used = self.used.saturating_sub(bytes);
    }

    /// The bytes taken.
    pub fn used(&self) -> u64 {
        self.used
    }
}
