// SPDX-License-Identifier: GPL-2.0

//! Accounting for a send queue on which few requests are signalled.
//!
//! A device completes requests in order and reports only the signalled ones, so
//! one completion frees everything posted before it. The ledger decides what
//! fits and when a signal is needed for the queue to keep moving.

/// The most requests that go out between two signals.
pub const SIGNAL_REQUESTS: u32 = 16;

/// The most buffer memory that waits, unsignalled, for later traffic to free it.
pub const SIGNAL_BYTES: u32 = 128 << 10;

/// A request's place in the queue. Later requests have greater tickets.
///
/// It counts slots from the first post, and would take centuries to wrap.
pub type Ticket = u64;

/// The occupancy of one send queue.
#[derive(Debug)]
pub struct Ledger {
    capacity: u32,
    posted: Ticket,
    signalled: Ticket,
    retired: Ticket,
    quiet_requests: u32,
    quiet_bytes: u32,
}

impl Ledger {
    /// Starts the accounts of an empty queue of `capacity` slots.
    pub const fn new(capacity: u32) -> Self {
        Self {
            capacity,
            posted: 0,
            signalled: 0,
            retired: 0,
            quiet_requests: 0,
            quiet_bytes: 0,
        }
    }

    /// The most slots that one request may take.
    ///
    /// Unsignalled requests fill less than half of the queue, so a request of
    /// this size fits once the signalled ones have completed.
    #[inline]
    pub fn largest_request(&self) -> u32 {
        self.capacity / 2
    }

    /// Books `slots` for a request that holds `bytes` of buffers, if there is room.
    ///
    /// The caller then checks [`Self::signal_due`].
    #[inline]
    pub fn admit(&mut self, slots: u32, bytes: u32) -> Option<Ticket> {
        if self.in_use().saturating_add(slots) > self.capacity {
            return None;
        }
        self.posted = self.posted.wrapping_add(slots.into());
        self.quiet_requests = self.quiet_requests.saturating_add(1);
        self.quiet_bytes = self.quiet_bytes.saturating_add(bytes);
        Some(self.posted)
    }

    /// Whether the request admitted last must be signalled.
    #[inline]
    pub fn signal_due(&self) -> bool {
        self.quiet_requests >= SIGNAL_REQUESTS
            || self.quiet_bytes >= SIGNAL_BYTES
            || self.posted.wrapping_sub(self.signalled) >= self.largest_request().into()
    }

    /// Records that the request admitted last is signalled.
    #[inline]
    pub fn signal(&mut self) {
        self.signalled = self.posted;
        self.quiet_requests = 0;
        self.quiet_bytes = 0;
    }

    /// Whether the request of `ticket` is booked, and not yet retired.
    #[inline]
    pub fn is_outstanding(&self, ticket: Ticket) -> bool {
        self.retired < ticket && ticket <= self.posted
    }

    /// Frees the slots of every request up to `ticket`.
    ///
    /// Returns false, and changes nothing, if no such request is outstanding.
    #[inline]
    pub fn retire(&mut self, ticket: Ticket) -> bool {
        let outstanding = self.is_outstanding(ticket);
        if outstanding {
            self.retired = ticket;
        }
        outstanding
    }

    /// The ticket of the latest request known to have completed.
    #[inline]
    pub fn retired(&self) -> Ticket {
        self.retired
    }

    /// Whether the device owes a completion.
    #[inline]
    pub fn awaiting_completion(&self) -> bool {
        self.retired < self.signalled
    }

    /// The slots that are booked.
    #[inline]
    pub fn in_use(&self) -> u32 {
        u32::try_from(self.posted.wrapping_sub(self.retired)).unwrap_or(u32::MAX)
    }
}
