// SPDX-License-Identifier: GPL-2.0

//! A connection's queue pair, with its own completion queue and protection domain.

use core::{
    mem::{self, MaybeUninit},
    ptr::{self, NonNull},
    slice,
};

use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

use crate::{bindings, cm::CmId, device::Device, text, work, Connection};

/// The `wr_id` of every receive. A signalled send has its ticket, and any other has zero.
pub(crate) const RECEIVE: u64 = u64::MAX;

/// The `wr_id` of the request that marks the end of a drain.
const DRAINED: u64 = u64::MAX - 1;

/// How many milliseconds a device gets to flush its send queue.
const DRAIN_LIMIT: u32 = 5000;

/// A protection domain. Its users each hold a reference.
pub(crate) struct Pd(NonNull<bindings::ib_pd>);

// SAFETY: The verbs take any thread.
unsafe impl Send for Pd {}
// SAFETY: As above.
unsafe impl Sync for Pd {}

impl Pd {
    pub(crate) fn as_ptr(&self) -> *mut bindings::ib_pd {
        self.0.as_ptr()
    }
}

impl Drop for Pd {
    fn drop(&mut self) {
        // SAFETY: It is ours, and has no user left.
        unsafe { bindings::ib_dealloc_pd(self.0.as_ptr()) }
    }
}

struct Cq(NonNull<bindings::ib_cq>);

impl Drop for Cq {
    fn drop(&mut self) {
        // SAFETY: It is ours, and `Qp` drops the queue pair first.
        unsafe { bindings::ib_destroy_cq(self.0.as_ptr()) }
    }
}

/// The sizes of a queue pair.
#[derive(Clone, Copy)]
pub(crate) struct Depths {
    pub(crate) send: u32,
    pub(crate) receive: u32,
    /// The memory regions for `rdma_rw`, on a device that needs them.
    pub(crate) transfers: u32,
    pub(crate) sges: u32,
}

/// A reliable queue pair.
///
/// Once it is dropped, the device touches none of the memory that was posted to it.
///
/// # Invariants
///
/// It owns all three objects. Their device is present, and the [`Connection`] that is
/// their context is alive.
pub(crate) struct Qp {
    raw: NonNull<bindings::ib_qp>,
    cq: Cq,
    pub(crate) pd: Arc<Pd>,
    pub(crate) port: u32,
    /// The key to local memory by DMA address. A peer cannot use it.
    pub(crate) lkey: u32,
    /// What the device granted, less the slot for the drain.
    pub(crate) depths: Depths,
    pub(crate) send_sges: u32,
    pub(crate) read_sges: u32,
}

// SAFETY: The verbs take any thread, and lock what they must.
unsafe impl Send for Qp {}
// SAFETY: As above.
unsafe impl Sync for Qp {}

impl Qp {
    /// Makes the queue pair of `id`, no larger than the device allows.
    ///
    /// # Safety
    ///
    /// `id` must be on `device`. It must be dropped before the result, and the result
    /// before `connection` is freed or leaves the core's lists.
    pub(crate) unsafe fn new(
        connection: &Connection,
        id: &CmId,
        device: &Device,
        wanted: Depths,
    ) -> Result<Self> {
        static NEXT_VECTOR: Atomic<u32> = Atomic::new(0);

        let (raw_device, port) = id.port();
        let limits = device.limits();
        let context = ptr::from_ref(connection).cast_mut().cast();
        let name = c"verbena_core".as_char_ptr();
        let most = limits.max_qp_wr.min(limits.max_cqe / 2);
        let depths = Depths {
            send: wanted.send.min(most.saturating_sub(1)),
            receive: wanted.receive.min(most),
            transfers: wanted.transfers.min(most / 8),
            sges: wanted.sges.min(limits.max_send_sge),
        };

        // SAFETY: The device is present, and each object is made from live ones. The
        // attributes, for which zero is valid, are only read during the calls.
        unsafe {
            let pd = from_err_ptr(bindings::__ib_alloc_pd(raw_device, 0, name))?;
            let pd = Arc::new(Pd(NonNull::new(pd).ok_or(ENOMEM)?), GFP_KERNEL)?;

            let vectors = u32::try_from((*raw_device).num_comp_vectors)?.max(1);
            let attributes = bindings::ib_cq_init_attr {
                // On an error, every request completes.
                cqe: depths.send + 1 + depths.receive,
                comp_vector: NEXT_VECTOR.fetch_add(1, Relaxed) % vectors,
                flags: 0,
            };
            let cq = bindings::__ib_create_cq(
                raw_device,
                Some(Self::notify),
                Some(Self::event),
                context,
                &attributes,
                name,
            );
            let cq = Cq(NonNull::new(from_err_ptr(cq)?).ok_or(ENOMEM)?);

            // ib_core adds slots for each transfer, which the ledger counts anyway.
            let added = bindings::rdma_rw_max_send_wr(raw_device, port, depths.transfers, 0);
            let mut attributes: bindings::ib_qp_init_attr = mem::zeroed();
            attributes.event_handler = Some(Self::event);
            attributes.qp_context = context;
            attributes.send_cq = cq.0.as_ptr();
            attributes.recv_cq = cq.0.as_ptr();
            attributes.cap.max_send_wr = (depths.send + 1).saturating_sub(added).max(1);
            attributes.cap.max_recv_wr = depths.receive;
            attributes.cap.max_send_sge = depths.sges;
            attributes.cap.max_recv_sge = 1;
            attributes.cap.max_rdma_ctxs = depths.transfers;
            attributes.sq_sig_type = bindings::IB_SIGNAL_REQ_WR;
            attributes.qp_type = bindings::IB_QPT_RC;
            to_result(bindings::rdma_create_qp(
                id.as_ptr(),
                pd.0.as_ptr(),
                &mut attributes,
            ))?;

            let raw = NonNull::new((*id.as_ptr()).qp).ok_or(ENOMEM)?;
            Ok(Self {
                raw,
                cq,
                port,
                lkey: (*pd.0.as_ptr()).local_dma_lkey,
                pd,
                depths,
                send_sges: (*raw.as_ptr()).max_write_sge,
                read_sges: (*raw.as_ptr()).max_read_sge,
            })
        }
    }

    pub(crate) fn as_ptr(&self) -> *mut bindings::ib_qp {
        self.raw.as_ptr()
    }

    /// Posts a chain. If it fails, the device may have taken the start of the chain.
    ///
    /// # Safety
    ///
    /// The chain must be valid during the call. What its scatter entries name must stay
    /// mapped, and unused by the CPU, until it completes or the queue pair is dropped.
    pub(crate) unsafe fn post_send(&self, chain: *const bindings::ib_send_wr) -> Result {
        // SAFETY: By the caller's promise.
        to_result(unsafe { bindings::ib_post_send(self.as_ptr(), chain) })
    }

    /// # Safety
    ///
    /// As for [`Self::post_send`].
    pub(crate) unsafe fn post_recv(&self, chain: *const bindings::ib_recv_wr) -> Result {
        // SAFETY: By the caller's promise.
        to_result(unsafe { bindings::ib_post_recv(self.as_ptr(), chain) })
    }

    /// Takes as many completions as fit in `room`.
    pub(crate) fn poll<'a>(
        &self,
        room: &'a mut [MaybeUninit<Completion>],
    ) -> Result<&'a [Completion]> {
        let (start, len) = (room.as_mut_ptr(), room.len().try_into()?);
        // SAFETY: There is room for `len` entries. Drivers leave out the fields that do not
        // apply, so all are zeroed first. The count returned is at most `len`.
        unsafe {
            start.write_bytes(0, room.len());
            let count = bindings::ib_poll_cq(self.cq.0.as_ptr(), len, start.cast());
            to_result(count)?;
            Ok(slice::from_raw_parts(start.cast(), count.try_into()?))
        }
    }

    /// Asks to be notified of the next completion. Returns whether one may have been missed.
    pub(crate) fn arm(&self) -> bool {
        let flags = bindings::IB_CQ_NEXT_COMP | bindings::IB_CQ_REPORT_MISSED_EVENTS;
        // SAFETY: By the invariant.
        unsafe { bindings::ib_req_notify_cq(self.cq.0.as_ptr(), flags) > 0 }
    }

    /// Stops the queue pair, and waits for the device to flush the send queue.
    ///
    /// Nobody else may post or poll. Unlike `ib_drain_sq`, this gives up on a device that
    /// does not answer: destroying the queue pair is what makes its memory safe to free.
    pub(crate) fn drain(&self) {
        // SAFETY: Zero is valid for both structures, and the request names no memory.
        let posted = unsafe {
            let mut attributes: bindings::ib_qp_attr = mem::zeroed();
            attributes.qp_state = bindings::IB_QPS_ERR;
            let mut marker: bindings::ib_rdma_wr = mem::zeroed();
            marker.wr.__bindgen_anon_1.wr_id = DRAINED;
            marker.wr.opcode = bindings::IB_WR_RDMA_WRITE;
            marker.wr.send_flags = bindings::IB_SEND_SIGNALED as c_int;
            bindings::ib_modify_qp(
                self.as_ptr(),
                &mut attributes,
                bindings::IB_QP_STATE as c_int,
            ) == 0
                && self.post_send((&raw const marker).cast()).is_ok()
        };
        let mut room = [const { MaybeUninit::uninit() }; 4];
        let mut patience = if posted { DRAIN_LIMIT } else { 0 };
        while patience > 0 {
            match self.poll(&mut room) {
                Ok([]) => {
                    work::sleep(1);
                    patience -= 1;
                }
                Ok(flushed) if flushed.iter().all(|completion| completion.id() != DRAINED) => {}
                _ => break,
            }
        }
    }

    /// # Safety
    ///
    /// Only the driver may call it, for the completion queue of a `Qp`.
    unsafe extern "C" fn notify(_cq: *mut bindings::ib_cq, context: *mut c_void) {
        // SAFETY: By the invariant. rxe holds the queue's lock here, so this must not poll.
        unsafe { &*context.cast::<Connection>() }.poller.kick();
    }

    /// # Safety
    ///
    /// Only the driver may call it, for the queue pair or completion queue of a `Qp`.
    unsafe extern "C" fn event(event: *mut bindings::ib_event, context: *mut c_void) {
        // SAFETY: By the invariant, and the event is lent for the call.
        let (connection, kind) = unsafe { (&*context.cast::<Connection>(), (*event).event) };
        match kind {
            bindings::IB_EVENT_COMM_EST => connection.confirm(),
            bindings::IB_EVENT_CQ_ERR
            | bindings::IB_EVENT_QP_FATAL
            | bindings::IB_EVENT_QP_REQ_ERR
            | bindings::IB_EVENT_QP_ACCESS_ERR => {
                // SAFETY: It returns a static string for any value.
                let name = unsafe { text::from_c(bindings::ib_event_msg(kind)) };
                connection.abort(format_args!("the adapter reported: {name}"));
            }
            _ => {}
        }
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        // SAFETY: It is ours, and its id, which also points to it, has been dropped.
        unsafe { bindings::ib_destroy_qp(self.as_ptr()) }
    }
}

/// A work completion.
#[repr(transparent)]
pub(crate) struct Completion(bindings::ib_wc);

impl Completion {
    pub(crate) fn id(&self) -> u64 {
        // SAFETY: We post every request with an id, not a pointer.
        unsafe { self.0.__bindgen_anon_1.wr_id }
    }

    pub(crate) fn status(&self) -> bindings::ib_wc_status {
        self.0.status
    }

    pub(crate) fn status_name(&self) -> &'static str {
        // SAFETY: It returns a static string for any value.
        unsafe { text::from_c(bindings::ib_wc_status_msg(self.0.status)) }
    }

    /// Whether it is for an RDMA Read. Only a successful completion says.
    pub(crate) fn is_read(&self) -> bool {
        self.0.opcode == bindings::IB_WC_RDMA_READ
    }

    /// The length of a received message.
    pub(crate) fn bytes(&self) -> u32 {
        self.0.byte_len
    }

    /// The key that a received message invalidated.
    pub(crate) fn invalidated(&self) -> Option<u32> {
        // SAFETY: Both members are plain 32-bit numbers.
        let key = unsafe { self.0.ex.invalidate_rkey };
        (self.0.wc_flags & bindings::IB_WC_WITH_INVALIDATE as c_int != 0).then_some(key)
    }
}
