// SPDX-License-Identifier: GPL-2.0

//! A queue that never allocates once it is made.

use kernel::prelude::*;

pub(super) struct Ring<T> {
    places: KVVec<Option<T>>,
    first: usize,
    len: usize,
}

impl<T> Ring<T> {
    pub(super) fn new(capacity: u32) -> Result<Self> {
        let mut places = KVVec::with_capacity(capacity as usize, GFP_KERNEL)?;
        (0..capacity).try_for_each(|_| places.push(None, GFP_KERNEL))?;
        Ok(Self {
            places,
            first: 0,
            len: 0,
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Appends `value`, or hands it back if the ring is full.
    pub(super) fn push(&mut self, value: T) -> Result<(), T> {
        let capacity = self.places.len();
        if self.len == capacity {
            return Err(value);
        }
        self.places[(self.first + self.len) % capacity] = Some(value);
        self.len += 1;
        Ok(())
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        let value = self.places.get_mut(self.first)?.take()?;
        self.first = (self.first + 1) % self.places.len();
        self.len -= 1;
        Some(value)
    }
}
