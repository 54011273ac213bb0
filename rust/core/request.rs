// SPDX-License-Identifier: GPL-2.0

//! Work-request handles.

use core::{mem::ManuallyDrop, ops::Range};

use kernel::{prelude::*, types::Opaque};
use verbena_wire::{ledger::Ticket, Remote};

use crate::{
    bindings,
    dma::{Direction, Region},
    link::Queues,
    mr::KeyChange,
    piece::MappedPiece,
    qp::Qp,
    rw::{Step, Transfer},
    send::Chain,
    slab::Handle,
    Atomic, Buffer, Link, Pages, Piece,
};

/// A message of up to this many bytes needs no allocation.
const SHORT_MESSAGE: usize = 192;

/// The most scatter entries in one message.
pub(crate) const MESSAGE_SGES: usize = 8;

/// The most pieces that can be spliced into one.
pub const SPLICED: usize = 2;

/// One request on a send queue: a transfer, a message, or the one and then the other.
///
/// It owns all that the device may read or write for it. It is in one of three places:
/// a [`Request`], where the CPU may use its memory; the sender's waiting or posted list,
/// where it may not; or the sender's spares, empty.
pub(crate) struct Wr {
    /// Its place in the ledger, once it is posted.
    pub(crate) ticket: Ticket,
    /// Whether someone waits for its completion.
    pub(crate) signal: bool,
    /// Once it is posted: whether it is an RDMA Read.
    pub(crate) fetches: bool,
    /// The last step of `transfer`, or an earlier step of a later request's.
    pub(crate) step: Step,
    pub(crate) transfer: Option<Transfer>,
    /// The message's length, which is zero if there is none.
    pub(crate) message_len: u32,
    invalidate: Option<u32>,
    /// In place of a message, an empty RDMA Write, which only a live peer acknowledges.
    pub(crate) probe: bool,
    /// In place of either, an atomic operation, its word, and where its result goes.
    pub(crate) atomic: Option<(Atomic, Remote, MappedPiece)>,
    /// What the handler is told when it has completed.
    pub(crate) report: Option<u32>,
    /// Whether the message must wake a peer that waits for solicited ones.
    pub(crate) solicits: bool,
    /// Whether the message waits for earlier RDMA Reads.
    fence: bool,
    /// What goes into the message at `splice_at`, from where it is.
    spliced: [Option<MappedPiece>; SPLICED],
    splice_at: u32,
    /// It grows to fit the longest message that the handle has carried.
    message: Region,
    /// The loan that cannot be returned before this request has completed.
    pub(crate) loan: Option<u32>,
    /// The loan that it registers.
    pub(crate) registers: Option<u32>,
    /// What is done to a key ahead of the message.
    pub(crate) key_change: Option<KeyChange>,
    /// The message, and then the `attached` pieces of lent memory.
    pub(crate) sges: [bindings::ib_sge; MESSAGE_SGES],
    pub(crate) attached: usize,
    key_wr: Opaque<bindings::ib_reg_wr>,
    /// This is the largest of the requests that it can be.
    send: Opaque<bindings::ib_atomic_wr>,
}

// SAFETY: Its pointers lead only to what it, or a later request on the same queue, owns.
unsafe impl Send for Wr {}

impl Wr {
    pub(crate) fn new(queues: &Queues, gfp: bindings::gfp_t) -> Result<Handle<Self>> {
        let wr = Self {
            ticket: 0,
            signal: false,
            fetches: false,
            step: Step::new(),
            transfer: None,
            message_len: 0,
            invalidate: None,
            probe: false,
            atomic: None,
            report: None,
            solicits: false,
            fence: false,
            spliced: [const { None }; SPLICED],
            splice_at: 0,
            message: Self::region(queues, SHORT_MESSAGE, gfp)?,
            loan: None,
            registers: None,
            key_change: None,
            sges: [bindings::ib_sge {
                addr: 0,
                length: 0,
                lkey: 0,
            }; MESSAGE_SGES],
            attached: 0,
            key_wr: Opaque::uninit(),
            send: Opaque::uninit(),
        };
        queues.core.requests.alloc(wr, gfp | bindings::__GFP_NOWARN)
    }

    fn region(queues: &Queues, len: usize, gfp: bindings::gfp_t) -> Result<Region> {
        // SAFETY: A handle is always in `queues` or borrows it, and the device outlasts that.
        unsafe { Region::new(&queues.device, 0, len, Direction::ToDevice, gfp) }
    }

    /// Whether its transfer, if it has one, is all in steps.
    pub(crate) fn is_prepared(&self) -> bool {
        self.transfer.as_ref().is_none_or(Transfer::is_prepared)
    }

    /// The slots that it takes in the send queue.
    pub(crate) fn slots(&self) -> u32 {
        self.step.chain.len() + u32::from(self.key_change.is_some()) + u32::from(self.sends())
    }

    /// Whether it ends in a message, or in what takes the place of one.
    fn sends(&self) -> bool {
        self.message_len > 0 || self.probe || self.atomic.is_some()
    }

    pub(crate) fn attached_len(&self) -> u32 {
        self.sges[1..][..self.attached]
            .iter()
            .map(|sge| sge.length)
            .sum()
    }

    /// The memory that its completion frees.
    pub(crate) fn footprint(&self) -> u32 {
        self.transfer
            .as_ref()
            .map_or(0, |transfer| transfer.store.footprint())
    }

    /// Adds its work requests to `chain`.
    ///
    /// # Safety
    ///
    /// The handle must not be dropped or changed until the chain has been posted.
    pub(crate) unsafe fn link(&mut self, chain: &mut Chain, qp: &Qp) {
        chain.append(&mut self.step.chain);
        if let Some(change) = &self.key_change {
            // SAFETY: The request is ours, and a handle's object never moves.
            unsafe {
                self.key_wr.get().write(change.request());
                chain.push(self.key_wr.get().cast());
            }
        }
        if !self.sends() {
            return;
        }
        // SAFETY: The request is ours, and zero is valid for it.
        let request = unsafe {
            self.send.get().write_bytes(0, 1);
            &mut *self.send.get()
        };
        if self.probe {
            request.wr.opcode = bindings::IB_WR_RDMA_WRITE;
        } else if let Some((operation, word, result)) = &self.atomic {
            operation.describe(*word, request);
            self.sges[0] = result.entry(qp.lkey);
            (request.wr.sg_list, request.wr.num_sge) = (self.sges.as_mut_ptr(), 1);
        } else {
            self.sges[0] = self.message.hand_over(qp.lkey);
            self.describe_splice(qp.lkey);
            let send = &mut request.wr;
            send.sg_list = self.sges.as_mut_ptr();
            send.num_sge = 1 + self.attached as c_int;
            send.send_flags = bindings::IB_SEND_FENCE as c_int * c_int::from(self.fence);
            send.ex.invalidate_rkey = self.invalidate.unwrap_or(0);
            send.opcode = match self.invalidate {
                Some(_) => bindings::IB_WR_SEND_WITH_INV,
                None => bindings::IB_WR_SEND,
            };
        }
        // SAFETY: A handle's object never moves.
        unsafe { chain.push(self.send.get().cast()) };
    }

    /// Cuts the message's entry in two, with the spliced pieces in between.
    fn describe_splice(&mut self, lkey: u32) {
        if self.spliced[0].is_none() {
            return;
        }
        let mut rest = self.sges[0];
        self.message_len = self.splice_at.min(rest.length);
        self.sges[0].length = self.message_len;
        rest.addr += u64::from(self.message_len);
        rest.length -= self.message_len;

        let pieces = self.spliced.iter().flatten().map(|piece| piece.entry(lkey));
        self.attached = 0;
        for entry in Iterator::chain(pieces, Some(rest).filter(|rest| rest.length > 0)) {
            self.attached += 1;
            self.sges[self.attached] = entry;
        }
    }

    /// Empties a handle whose step is released.
    pub(crate) fn reset(&mut self) {
        self.signal = false;
        self.message_len = 0;
        self.invalidate = None;
        self.probe = false;
        self.atomic = None;
        self.report = None;
        (self.solicits, self.fence) = (false, false);
        self.spliced.iter_mut().for_each(|piece| *piece = None);
        self.loan = None;
        self.registers = None;
        self.key_change = None;
        self.attached = 0;
        self.transfer = None;
    }
}

/// A request that is being put together, from [`Link::request`].
///
/// Requests reach the peer in the order in which they are posted. Posting never fails and
/// never drops one: if the send queue is full it waits there, and if the device refuses it
/// the connection fails.
pub struct Request<'a> {
    pub(crate) link: &'a Link<'a>,
    pub(crate) wr: ManuallyDrop<Handle<Wr>>,
}

impl<'a> Request<'a> {
    pub(crate) fn new(link: &'a Link<'a>, wr: Handle<Wr>) -> Self {
        Self {
            link,
            wr: ManuallyDrop::new(wr),
        }
    }

    /// Sets the message to `parts`, one after the other. It fails as [`Self::compose`] does.
    pub fn message(&mut self, parts: &[&[u8]]) -> Result {
        self.compose(parts.iter().map(|part| part.len()).sum(), |mut room| {
            for part in parts {
                let (here, rest) = room.split_at_mut_checked(part.len()).ok_or(EINVAL)?;
                here.copy_from_slice(part);
                room = rest;
            }
            Ok(())
        })
    }

    /// Sets the message to `len` bytes, all of which `fill` must write.
    ///
    /// It may allocate, and so can fail, only for a message of more than 192 bytes.
    pub fn compose(&mut self, len: usize, fill: impl FnOnce(&mut [u8]) -> Result) -> Result {
        fill(self.room(len)?)?;
        self.wr.message_len = len.try_into()?;
        Ok(())
    }

    /// Makes sure that a message of up to `len` bytes can be composed without memory.
    pub fn make_room(&mut self, len: usize) -> Result {
        self.room(len).map(drop)
    }

    fn room(&mut self, len: usize) -> Result<&mut [u8]> {
        let (queues, wr) = (self.link.queues(), &mut **self.wr);
        wr.message_len = 0;
        if len > wr.message.len() {
            let size = len.checked_next_power_of_two().ok_or(EMSGSIZE)?;
            wr.message = Wr::region(queues, size, queues.gfp)?;
        }
        // SAFETY: A handle comes to a `Request` new, or after its last use has completed.
        Ok(unsafe { wr.message.claim(len) })
    }

    /// Whether the send queue has the scatter entries for [`Self::splice`].
    pub fn can_splice(&self) -> bool {
        self.link.queues().qp.send_sges as usize >= SPLICED + 2
    }

    /// Has the device take `pieces` from where they are, and send them `position` bytes, which
    /// is not zero, into the message. It takes the place of any attachment.
    ///
    /// They are read at some time after posting, and the reader of a reply knows that they were.
    pub fn splice(&mut self, position: u32, pieces: [Option<Piece>; SPLICED]) -> Result {
        if position == 0 || !self.can_splice() {
            return Err(EINVAL);
        }
        let (device, wr) = (&self.link.queues().device, &mut **self.wr);
        wr.splice_at = position;
        for (place, piece) in wr.spliced.iter_mut().zip(pieces.into_iter().flatten()) {
            // SAFETY: As in `Wr::region`.
            *place = Some(unsafe { MappedPiece::new(device, piece, Direction::ToDevice) }?);
        }
        Ok(())
    }

    /// Has the message, or a later one with the same doorbell, wake a peer that waits for
    /// solicited ones.
    pub fn solicit(&mut self) {
        self.wr.solicits = true;
    }

    /// Holds the message back until earlier RDMA Reads are complete.
    pub fn fence(&mut self) {
        self.wr.fence = true;
    }

    /// Has [`Handler::completed`](crate::Handler::completed) hear `tag` once the request is done.
    pub fn report(&mut self, tag: u32) {
        (self.wr.report, self.wr.signal) = (Some(tag), true);
    }

    /// Has the message invalidate one of the peer's keys.
    pub fn invalidate(&mut self, key: u32) {
        self.wr.invalidate = Some(key);
    }

    /// Writes `range` of `buffer` to the peer, ahead of the message.
    ///
    /// Posting may then sleep.
    pub fn write(&mut self, buffer: Buffer, range: Range<u32>, to: Remote) {
        self.wr.transfer = Some(Transfer::of_buffer(
            buffer,
            range,
            to,
            Direction::ToDevice,
            0,
        ));
    }

    /// The same for `pages`.
    pub fn write_pages(&mut self, pages: Pages, to: Remote) {
        self.wr.transfer = Some(Transfer::of_pages(pages, to, Direction::ToDevice));
    }

    /// Has [`Connection::close`] wait, for a short while, until the peer has this request.
    ///
    /// [`Connection::close`]: crate::Connection::close
    pub fn deliver_before_close(&mut self) {
        self.wr.signal = true;
    }

    /// Queues the request.
    pub fn post(self) {
        self.submit(false);
    }

    /// Queues the request to share a doorbell with a later [`Self::post`] or [`Link::ring`].
    pub fn post_more(self) {
        self.submit(true);
    }

    fn submit(self, more: bool) {
        if self.wr.slots() > 0 || !self.wr.is_prepared() {
            let mut this = ManuallyDrop::new(self);
            // SAFETY: `this` is never dropped, so the handle is taken once.
            let wr = unsafe { ManuallyDrop::take(&mut this.wr) };
            let (queues, registers) = (this.link.queues(), wr.registers);
            queues.sender.submit(this.link, wr, more);
            if let Some((loans, tag)) = queues.loans.as_ref().zip(registers) {
                loans.registration_queued(tag);
            }
        }
    }

    /// Fills `range` of `buffer`, which is not empty, out of the peer's memory. It may sleep.
    ///
    /// [`Handler::fetched`] then gets the buffer and `tag`, unless the connection ends first.
    /// By then, earlier fetches are complete too.
    ///
    /// [`Handler::fetched`]: crate::Handler::fetched
    pub fn fetch(self, buffer: Buffer, range: Range<u32>, from: Remote, tag: u32) {
        let transfer = Transfer::of_buffer(buffer, range, from, Direction::FromDevice, tag);
        self.read(transfer, false);
    }

    /// Fills `pages` out of the peer's memory. It is queued as by [`Self::post_more`].
    pub fn fetch_pages(self, pages: Pages, from: Remote) {
        self.read(Transfer::of_pages(pages, from, Direction::FromDevice), true);
    }

    fn read(mut self, transfer: Transfer, more: bool) {
        if self.link.read_depth() == 0 {
            let connection = self.link.connection();
            return connection.fail(format_args!("the peer allows no RDMA Read"));
        }
        // Only a read's own completion retires it.
        self.wr.message_len = 0;
        self.wr.transfer = Some(transfer);
        self.submit(more);
    }
}

impl Drop for Request<'_> {
    fn drop(&mut self) {
        // SAFETY: The field is not used again.
        let wr = unsafe { ManuallyDrop::take(&mut self.wr) };
        self.link.queues().sender.recycle(wr);
    }
}
