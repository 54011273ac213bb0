// SPDX-License-Identifier: GPL-2.0

//! The receive queue, and its share of the device's pool.

use core::ptr;

use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
    types::Opaque,
};
use verbena_wire::refill::{self, Need};

use crate::{
    bindings,
    device::Device,
    dma::{Direction, Region},
    kept::Claim,
    link::Queues,
    qp::RECEIVE,
    slab::{Fifo, Handle},
    verbs::Completion,
    Invalidated, Keeper, Received, Setting,
};

/// The bytes of receive buffers that the connections on one device may hold.
pub(crate) static POOL_LIMIT: Setting =
    Setting::number(c"receive_pool_limit", 512 << 20, 1 << 20..=1 << 40);

/// The alignment that block devices want of memory.
const SECTOR: usize = 512;

/// One receive buffer.
pub(crate) struct Slot {
    region: Region,
    /// The message that it holds, once it has completed.
    len: u32,
    invalidated: Option<u32>,
    claim: Claim,
    wr: Opaque<bindings::ib_recv_wr>,
    sge: Opaque<bindings::ib_sge>,
}

// SAFETY: Its pointers lead only to what it owns, or matter only while it is being posted.
unsafe impl Send for Slot {}

/// A connection's receive buffers. It must be dropped after the queue pair.
///
/// # Invariants
///
/// The device may write only to the slots in `posted`, and fills them in order.
pub(crate) struct Stock {
    posted: Fifo<Slot>,
    /// Messages that the handler has not yet taken.
    arrived: Fifo<Slot>,
    /// Messages that it has kept a part of.
    claimed: Fifo<Slot>,
    /// The most that it has kept at once. So many spare buffers are worth having.
    most_claimed: u32,
    spent: Fifo<Slot>,
    size: usize,
    headroom: usize,
    /// What the slots take from the pool.
    bytes: u64,
    /// The device has refused a post, so `posted` must not get longer.
    refused: Result,
    device: Arc<Device>,
}

impl Stock {
    fn allocate(&mut self, queues: &Queues, need: Need) -> Result<Handle<Slot>> {
        let size = self.size as u64;
        if !self.device.pool.lock().take(size, need, POOL_LIMIT.get()) {
            return Err(ENOBUFS);
        }
        let effort = if need == Need::Essential {
            0
        } else {
            bindings::__GFP_NORETRY
        };
        let gfp = bindings::GFP_NOIO | bindings::__GFP_NOWARN | effort;
        // SAFETY: The slot stays in `queues`, which the device outlasts.
        let region = unsafe {
            Region::new(
                &self.device,
                self.headroom,
                self.size,
                Direction::FromDevice,
                gfp,
            )
        };
        let slot = region.and_then(|region| {
            let slot = Slot {
                region,
                len: 0,
                invalidated: None,
                claim: Claim::default(),
                wr: Opaque::uninit(),
                sge: Opaque::uninit(),
            };
            queues.core.receives.alloc(slot, gfp)
        });
        match slot {
            Ok(_) => self.bytes += size,
            Err(_) => self.device.pool.lock().give(size),
        }
        slot
    }

    fn free(&mut self, slot: Handle<Slot>) {
        let size = slot.region.len() as u64;
        self.bytes -= size;
        self.device.pool.lock().give(size);
    }

    /// The buffers that stand behind the peer's credits.
    fn level(&self) -> u32 {
        self.posted.len() + self.arrived.len()
    }

    /// Posts buffers, with one doorbell, up to a level of `goal`.
    ///
    /// Only a failure to reach `essential`, or to post, is an error.
    fn post(&mut self, queues: &Queues, goal: u32, essential: u32) -> Result {
        self.refused?;
        let mut first = ptr::null_mut();
        let mut link: *mut *mut bindings::ib_recv_wr = &raw mut first;
        let mut shortage = Ok(());

        while self.level() < goal {
            let need = if self.level() < essential {
                Need::Essential
            } else {
                Need::Growth(self.bytes)
            };
            let mut slot = match self
                .spent
                .pop()
                .map_or_else(|| self.allocate(queues, need), Ok)
            {
                Ok(slot) => slot,
                Err(error) => {
                    shortage = if need == Need::Essential {
                        Err(error)
                    } else {
                        Ok(())
                    };
                    break;
                }
            };
            let (sge, wr) = (slot.region.hand_over(queues.qp.lkey), slot.wr.get());
            // SAFETY: `link` points to `first` or into the slot before, which does not move.
            unsafe {
                slot.sge.get().write(sge);
                wr.write_bytes(0, 1);
                (*wr).__bindgen_anon_1.wr_id = RECEIVE;
                (*wr).sg_list = slot.sge.get();
                (*wr).num_sge = 1;
                link.write(wr);
                link = &raw mut (*wr).next;
            }
            self.posted.push_back(slot);
        }

        if !first.is_null() {
            // SAFETY: `posted` keeps the slots until they complete or the queue pair is gone.
            self.refused = unsafe { queues.qp.post_recv(first) };
        }
        self.refused.and(shortage)
    }

    /// Records the message in the oldest posted buffer.
    pub(crate) fn complete(&mut self, completion: &Completion) {
        if let Some(mut slot) = self.posted.pop() {
            slot.len = completion.bytes();
            slot.invalidated = completion.invalidated();
            self.arrived.push_back(slot);
        }
    }

    /// The oldest message that the handler has not taken.
    ///
    /// It can be kept if the queue stays at `mark` without its buffer, and up to `mark` at once.
    pub(crate) fn next(&mut self, mark: u32) -> Option<Received<'_>> {
        let spare = self.level() + self.spent.len() > mark && self.claimed.len() < mark;
        self.arrived.front().map(|slot| {
            let keepable = spare && slot.region.has_whole_pages() && !slot.claim.is_made();
            // SAFETY: The slot has completed, by the invariant.
            let bytes = unsafe { slot.region.claim(slot.len as usize) };
            Received {
                keeper: Keeper(keepable.then_some((bytes.as_ptr_range(), &mut slot.claim))),
                invalidated: slot.invalidated.map(Invalidated),
                bytes,
            }
        })
    }

    /// Lets go of the message that [`Self::next`] returned.
    pub(crate) fn consume(&mut self) {
        match self.arrived.pop() {
            Some(slot) if slot.claim.is_made() => {
                self.claimed.push_back(slot);
                self.most_claimed = self.most_claimed.max(self.claimed.len());
            }
            Some(slot) => self.spend(slot),
            None => {}
        }
    }

    fn spend(&mut self, slot: Handle<Slot>) {
        if slot.region.len() == self.size {
            self.spent.push_front(slot);
        } else {
            self.free(slot);
        }
    }

    /// Takes back the buffers that are no longer kept, oldest first.
    ///
    /// With `mark` of them kept, the oldest goes to the back, so that it holds up no others.
    fn reclaim(&mut self, mark: u32) {
        // SAFETY: A slot's claim is on its own buffer.
        let has_lapsed = |slot: &Slot| unsafe { slot.claim.has_lapsed() };
        while let Some(mut slot) = self.claimed.pop_if(has_lapsed) {
            slot.claim = Claim::default();
            self.spend(slot);
        }
        if let Some(slot) = (self.claimed.len() >= mark)
            .then(|| self.claimed.pop())
            .flatten()
        {
            self.claimed.push_back(slot);
        }
    }

    /// The size of the buffer that the next message goes to.
    pub(crate) fn next_size(&mut self) -> usize {
        self.posted
            .front()
            .map_or(self.size, |slot| slot.region.len())
    }
}

impl Drop for Stock {
    fn drop(&mut self) {
        let mut pool = self.device.pool.lock();
        pool.give(self.bytes);
        pool.leave();
    }
}

/// Keeps a number of receives posted.
#[pin_data]
pub(crate) struct Receiver {
    /// The poller holds it while the handler runs, so sysfs does not take it.
    #[pin]
    pub(crate) stock: Mutex<Stock>,
    /// The low-water mark that the transport asks for.
    pub(crate) wanted: Atomic<u32>,
    /// The mark that there are buffers for.
    pub(crate) kept: Atomic<u32>,
    /// The number of the message that the handler has put off, or zero.
    pub(crate) held: Atomic<u64>,
    /// The buffers that were kept, when that was last looked at.
    pub(crate) lent: Atomic<u32>,
    pub(crate) peak: Atomic<u32>,
    pub(crate) size: Atomic<usize>,
    pub(crate) messages: Atomic<u64>,
    pub(crate) bytes: Atomic<u64>,
}

impl Receiver {
    pub(crate) fn new(device: Arc<Device>, payload_offset: usize) -> impl PinInit<Self> {
        device.pool.lock().join();
        let stock = Stock {
            posted: Fifo::new(),
            arrived: Fifo::new(),
            claimed: Fifo::new(),
            most_claimed: 0,
            spent: Fifo::new(),
            size: 0,
            headroom: payload_offset.wrapping_neg() % SECTOR,
            bytes: 0,
            refused: Ok(()),
            device,
        };
        pin_init!(Self {
            stock <- new_mutex!(stock, "Receiver::stock"),
            wanted: Atomic::new(0),
            kept: Atomic::new(0),
            held: Atomic::new(0),
            lent: Atomic::new(0),
            peak: Atomic::new(0),
            size: Atomic::new(0),
            messages: Atomic::new(0),
            bytes: Atomic::new(0),
        })
    }

    /// Keeps `wanted` receives posted, of `size` bytes from now on, and no fewer than `essential`.
    pub(crate) fn provide(
        &self,
        queues: &Queues,
        size: usize,
        essential: u32,
        wanted: u32,
    ) -> Result {
        let mut stock = self.stock.lock();
        stock.size = size;
        self.size.store(size, Relaxed);
        while let Some(slot) = stock.spent.pop_if(|slot| slot.region.len() != size) {
            stock.free(slot);
        }
        self.wanted.store(wanted.max(essential), Relaxed);
        self.refill(queues, &mut stock, essential)?;
        if self.kept.load(Relaxed) < essential {
            return Err(E2BIG);
        }
        Ok(())
    }

    /// Records whether the oldest message in `stock` has been put off.
    pub(crate) fn hold(&self, stock: &Stock, held: bool) {
        let oldest = self.messages.load(Relaxed) + 1 - u64::from(stock.arrived.len());
        self.held.store(if held { oldest } else { 0 }, Relaxed);
    }

    /// Counts a message. Only the poller calls it.
    pub(crate) fn count(&self, bytes: u32) {
        self.messages
            .store(self.messages.load(Relaxed) + 1, Relaxed);
        self.bytes
            .store(self.bytes.load(Relaxed) + u64::from(bytes), Relaxed);
    }

    /// Posts a batch if the queue has fallen below its mark, and frees what it has too much.
    ///
    /// The first `essential` buffers may use the part of the pool that growth may not.
    pub(crate) fn refill(&self, queues: &Queues, stock: &mut Stock, essential: u32) -> Result {
        let depth = queues.qp.depths.receive;
        let mark = self.wanted.load(Relaxed).min(depth);
        let goal = refill::stock(mark, depth);

        stock.reclaim(mark);
        self.lent.store(stock.claimed.len(), Relaxed);
        if stock.level() < mark {
            stock.post(queues, goal, essential)?;
            self.peak
                .store(self.peak.load(Relaxed).max(stock.level()), Relaxed);
        }
        self.kept.store(mark.min(stock.level()), Relaxed);
        while stock.level() + stock.spent.len() > goal + stock.most_claimed.min(mark) {
            let Some(slot) = stock.spent.pop() else { break };
            stock.free(slot);
        }
        Ok(())
    }
}
