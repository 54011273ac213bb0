// SPDX-License-Identifier: GPL-2.0

//! Atomic operations on a word of the peer's memory.

use kernel::prelude::*;
use verbena_wire::Remote;

use crate::{bindings, piece::MappedPiece, Direction, Link, Piece, Request};

/// What is done to the word.
#[derive(Clone, Copy)]
pub enum Atomic {
    /// Adds to it.
    Add {
        /// What is added.
        value: u64,
        /// The bits out of which nothing is carried.
        boundaries: u64,
    },
    /// Replaces it, if it is as expected.
    Swap {
        /// What it must be.
        expected: u64,
        /// The bits that are compared.
        compared: u64,
        /// What it becomes.
        value: u64,
        /// The bits that are replaced.
        replaced: u64,
    },
}

impl Atomic {
    /// Whether it takes one of the masked opcodes, which few adapters have.
    fn is_masked(self) -> bool {
        match self {
            // Nothing is carried out of the top bit in any case.
            Self::Add { boundaries, .. } => boundaries << 1 != 0,
            Self::Swap {
                compared, replaced, ..
            } => compared & replaced != u64::MAX,
        }
    }

    /// Fills in all of a zeroed `request` but its scatter entry.
    pub(crate) fn describe(self, word: Remote, request: &mut bindings::ib_atomic_wr) {
        (request.remote_addr, request.rkey) = (word.address, word.key);
        let (plain, masked) = match self {
            Self::Add { value, boundaries } => {
                (request.compare_add, request.compare_add_mask) = (value, boundaries);
                (
                    bindings::IB_WR_ATOMIC_FETCH_AND_ADD,
                    bindings::IB_WR_MASKED_ATOMIC_FETCH_AND_ADD,
                )
            }
            Self::Swap {
                expected,
                compared,
                value,
                replaced,
            } => {
                (request.compare_add, request.compare_add_mask) = (expected, compared);
                (request.swap, request.swap_mask) = (value, replaced);
                (
                    bindings::IB_WR_ATOMIC_CMP_AND_SWP,
                    bindings::IB_WR_MASKED_ATOMIC_CMP_AND_SWP,
                )
            }
        };
        request.wr.opcode = if self.is_masked() { masked } else { plain };
    }
}

impl Link<'_> {
    /// Fails with `EOPNOTSUPP` if the adapter lacks `operation`, and with `EINVAL` if `word` is
    /// not aligned.
    pub fn check_atomic(&self, operation: Atomic, word: Remote) -> Result {
        let device = &self.queues().device;
        let ability = match operation.is_masked() {
            true => device.limits().masked_atomic_cap,
            false => device.limits().atomic_cap,
        };
        // SAFETY: The link keeps the device. This driver has the operations for user space only.
        let refuses = unsafe { (*device.as_ptr()).ops.driver_id } == bindings::RDMA_DRIVER_MLX5;
        if ability == bindings::IB_ATOMIC_NONE || refuses || self.read_depth() == 0 {
            return Err(EOPNOTSUPP);
        }
        (word.address % 8 == 0).then_some(()).ok_or(EINVAL)
    }
}

impl Request<'_> {
    /// Makes the request `operation` on `word`, in place of a message. The word's old value goes
    /// to the 8 bytes of `result`. It fails as [`Link::check_atomic`] does.
    pub fn atomic(&mut self, operation: Atomic, word: Remote, result: Piece) -> Result {
        self.link.check_atomic(operation, word)?;
        if result.size() != 8 {
            return Err(EINVAL);
        }
        let device = &self.link.queues().device;
        // SAFETY: A handle is always in the queues or borrows them, and the device outlasts that.
        let result = unsafe { MappedPiece::new(device, result, Direction::FromDevice) }?;
        self.wr.atomic = Some((operation, word, result));
        self.wr.signal = true;
        Ok(())
    }
}
