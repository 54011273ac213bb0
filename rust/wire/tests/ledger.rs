// SPDX-License-Identifier: GPL-2.0

//! The send ledger, against a queue that completes at arbitrary moments.

use std::collections::VecDeque;

use proptest::prelude::*;
use verbena_wire::ledger::{Ledger, Ticket, SIGNAL_BYTES, SIGNAL_REQUESTS};

struct Posted {
    ticket: Ticket,
    slots: u32,
    bytes: u32,
    signalled: bool,
}

struct Queue {
    ledger: Ledger,
    posted: VecDeque<Posted>,
}

impl Queue {
    fn new(capacity: u32) -> Self {
        Self {
            ledger: Ledger::new(capacity),
            posted: VecDeque::new(),
        }
    }

    fn post(&mut self, slots: u32, bytes: u32, wanted: bool) -> bool {
        let Some(ticket) = self.ledger.admit(slots, bytes) else {
            return false;
        };
        let signalled = wanted || self.ledger.signal_due();
        if signalled {
            self.ledger.signal();
        }
        self.posted.push_back(Posted {
            ticket,
            slots,
            bytes,
            signalled,
        });
        true
    }

    /// Reports the oldest signalled request, if there is one.
    fn complete(&mut self) -> bool {
        let Some(place) = self.posted.iter().position(|posted| posted.signalled) else {
            return false;
        };
        assert!(self.ledger.retire(self.posted[place].ticket));
        self.posted.drain(..=place);
        true
    }
}

proptest! {
    #[test]
    fn the_queue_never_overflows_or_sticks(
        capacity in 2..300u32,
        requests in prop::collection::vec((0..1000u32, 0..200_000u32, 0..20u8, 0..4u8), 1..400),
    ) {
        let mut queue = Queue::new(capacity);
        for (slots, bytes, wanted, completions) in requests {
            let slots = 1 + slots % queue.ledger.largest_request();
            while !queue.post(slots, bytes, wanted == 0) {
                prop_assert!(queue.complete(), "full, and no completion will come");
            }
            let booked: u32 = queue.posted.iter().map(|posted| posted.slots).sum();
            prop_assert_eq!(queue.ledger.in_use(), booked);
            prop_assert!(booked <= capacity);

            let quiet = || queue.posted.iter().rev().take_while(|posted| !posted.signalled);
            prop_assert!(quiet().count() < SIGNAL_REQUESTS as usize);
            prop_assert!(quiet().map(|posted| posted.bytes).sum::<u32>() < SIGNAL_BYTES);
            let owed = queue.posted.iter().any(|posted| posted.signalled);
            prop_assert_eq!(queue.ledger.awaiting_completion(), owed);

            if completions == 0 {
                queue.complete();
            }
        }
    }

    #[test]
    fn a_ticket_that_is_not_outstanding_frees_nothing(ticket: u64) {
        let mut queue = Queue::new(64);
        queue.post(3, 0, true);
        queue.complete();
        queue.post(2, 0, true);
        prop_assume!(!(4..=5).contains(&ticket));
        for ticket in [ticket, 0, 3, 6] {
            prop_assert!(!queue.ledger.retire(ticket));
            prop_assert_eq!(queue.ledger.in_use(), 2);
        }
    }
}

#[test]
fn small_requests_are_signalled_one_in_sixteen() {
    let mut queue = Queue::new(254);
    let mut signals = 0;
    for _ in 0..1600 {
        assert!(queue.post(2, 4096, false));
        signals += u32::from(queue.complete());
    }
    assert_eq!(signals, 100);
}
