// SPDX-License-Identifier: GPL-2.0

//! The receive pool's limits and fairness.

use proptest::prelude::*;
use verbena_wire::refill::{stock, Need, Pool, MAX_BATCH};

proptest! {
    #[test]
    fn the_stock_covers_the_mark_and_fits_the_queue(mark: u32, depth: u32) {
        let stock = stock(mark, depth);
        prop_assert!(mark.min(depth) <= stock && stock <= depth);
        prop_assert!(stock <= mark.saturating_add(MAX_BATCH));
    }

    #[test]
    fn busy_connections_share_half_and_leave_the_rest(
        members in 1..20usize,
        size in 1..10_000u64,
        limit in 0..2_000_000u64,
    ) {
        let mut pool = Pool::default();
        (0..members).for_each(|_| pool.join());
        let mut held = vec![0; members];
        for held in &mut held {
            while pool.take(size, Need::Growth(*held), limit) {
                *held += size;
            }
        }
        prop_assert!(held.iter().all(|&bytes| bytes == held[0]), "the first took more");
        prop_assert_eq!(held[0], limit / 2 / members as u64 / size * size);

        while pool.take(size, Need::Essential, limit) {}
        prop_assert_eq!(pool.used(), limit / size * size);
        pool.give(pool.used());
        prop_assert_eq!(pool.used(), 0);
    }
}
