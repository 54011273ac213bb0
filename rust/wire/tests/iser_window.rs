// SPDX-License-Identifier: GPL-2.0

//! The command window, between a simulated initiator and target.

use std::{collections::VecDeque, num::NonZeroU32};

use proptest::prelude::*;
use verbena_wire::iser::window::{after, Load, Window};

struct Pair {
    window: Window,
    cost: u32,
    /// The most receives that memory allows, and how many are posted.
    affordable: u32,
    receives: u32,
    // The initiator
    cmd_sn: u32,
    known_max: u32,
    seen: u32,
    outstanding: u32,
    // The wire: each command's ExpStatSN, and each response's MaxCmdSN
    commands: VecDeque<u32>,
    responses: VecDeque<u32>,
    // The target
    exp_cmd_sn: u32,
    max_cmd_sn: u32,
    exp_stat_sn: u32,
    stat_sn: u32,
    held: u32,
}

impl Pair {
    fn new(first: u32, depth: u32, cost: u32, spare: u32) -> Self {
        let window = Window::new(depth, NonZeroU32::new(cost).unwrap(), first);
        let affordable = window.essential_receives() + spare;
        Self {
            receives: window.wanted_receives().min(affordable),
            window,
            cost,
            affordable,
            cmd_sn: first,
            known_max: first,
            seen: 0,
            outstanding: 0,
            commands: VecDeque::new(),
            responses: VecDeque::new(),
            exp_cmd_sn: first,
            max_cmd_sn: first.wrapping_add(depth - 1),
            exp_stat_sn: 0,
            stat_sn: 0,
            held: 0,
        }
    }

    fn may_send(&self) -> bool {
        !after(self.cmd_sn, self.known_max)
    }

    fn send(&mut self, depth: u32) {
        while self.outstanding < depth && self.may_send() {
            self.cmd_sn = self.cmd_sn.wrapping_add(1);
            self.outstanding += 1;
            self.commands.push_back(self.seen);
        }
        assert!(
            self.commands.len() as u32 * self.cost < self.receives,
            "no receive is posted"
        );
    }

    fn arrive(&mut self) {
        if let Some(seen) = self.commands.pop_front() {
            assert!(
                !after(self.exp_cmd_sn, self.max_cmd_sn),
                "beyond the target's window"
            );
            self.exp_cmd_sn = self.exp_cmd_sn.wrapping_add(1);
            self.exp_stat_sn = seen;
            self.held += 1;
        }
    }

    fn respond(&mut self) {
        if self.held > 0 {
            self.held -= 1;
            self.max_cmd_sn = self.max_cmd_sn.wrapping_add(1);
            self.responses.push_back(self.window.grant(Load {
                exp_cmd_sn: self.exp_cmd_sn,
                max_cmd_sn: self.max_cmd_sn,
                unseen: self.stat_sn - self.exp_stat_sn,
                bursts: 0,
                receives: self.receives,
            }));
            self.stat_sn += 1;
            self.receives = self.window.wanted_receives().min(self.affordable);
        }
    }

    fn hear(&mut self) {
        if let Some(max) = self.responses.pop_front() {
            assert!(!after(self.known_max, max), "a grant was taken back");
            self.known_max = max;
            self.seen += 1;
            self.outstanding -= 1;
        }
    }

    /// Sends up to `depth` commands and answers them all. Returns how many went.
    fn round(&mut self, depth: u32) -> u32 {
        self.send(depth);
        let sent = self.outstanding;
        for step in [Self::arrive, Self::respond, Self::hear] {
            (0..sent).for_each(|_| step(self));
        }
        sent
    }
}

proptest! {
    #[test]
    fn every_grant_is_backed_and_the_window_never_stays_shut(
        first in prop_oneof![any::<u32>(), u32::MAX - 300..],
        depth in 1..513u32,
        cost in 1..10u32,
        spare in 0..800u32,
        steps in prop::collection::vec((0..4u8, 1..80u32), 0..600),
    ) {
        let mut pair = Pair::new(first, depth, cost, spare);
        for (step, count) in steps {
            match step {
                0 => pair.send(count),
                1 => (0..count).for_each(|_| pair.arrive()),
                2 => (0..count).for_each(|_| pair.respond()),
                _ => (0..count).for_each(|_| pair.hear()),
            }
            prop_assert!(pair.outstanding > 0 || pair.may_send());
        }
    }
}

#[test]
fn the_window_follows_the_depth_in_use() {
    let mut pair = Pair::new(0, 64, 1, 700);
    let quiet = pair.receives;
    assert_eq!(quiet, 16);

    let ramp: Vec<_> = (0..6).map(|_| pair.round(128)).collect();
    assert_eq!(ramp, [1, 8, 16, 32, 64, 64]);
    assert_eq!(pair.receives, 72);

    (0..600).for_each(|_| assert_eq!(pair.round(1), 1));
    assert_eq!(pair.receives, quiet);
}

#[test]
fn the_smallest_window_grows() {
    let mut pair = Pair::new(0, 64, 9, 700);
    let sizes: Vec<_> = (0..20).map(|_| pair.round(128)).collect();
    assert_eq!((sizes[0], sizes[19]), (1, 64));
}

#[test]
fn a_command_costs_its_first_burst() {
    let cost = |r2t, burst, segment| Window::cost(r2t, burst, segment).get();
    assert_eq!(cost(true, 65536, 8192), 1);
    assert_eq!(cost(false, 65536, 8192), 9);
    assert_eq!(cost(false, 512, 8192), 2);
    assert_eq!(cost(false, 1 << 24, 0), 129);
}
