// SPDX-License-Identifier: GPL-2.0

//! A logged-in connection of LIO's, and the table of its commands.

use core::{
    cell::UnsafeCell,
    ptr::{self, NonNull},
};

use kernel::{
    prelude::*,
    sync::atomic::{atomic_load, atomic_store, Acquire, Atomic, AtomicFlag, Relaxed, Release},
    time::msecs_to_jiffies,
    types::Opaque,
};
use verbena_core::{Buffer, Kept};

use super::{
    reply::Text,
    task::{Fresh, Write},
};
use crate::{bindings, session::TaskData};

/// What login settled.
#[derive(Clone, Copy)]
pub(crate) struct Parameters {
    pub(crate) discovery: bool,
    /// Whether the session expects several connections, error recovery, or data out of order.
    /// None is offered here, but a session that began over TCP may have them.
    pub(crate) foreign: bool,
    pub(crate) depth: u32,
    pub(crate) initial_r2t: bool,
    pub(crate) first_burst: u32,
    /// The longest data segment that the initiator may send.
    pub(crate) segment: u32,
    /// The longest that it can receive.
    pub(crate) peer_segment: u32,
}

/// What belongs to whoever holds a command.
#[derive(Default)]
pub(super) struct Own {
    /// The pages that LIO's back end may be using. When a connection ends, LIO frees its
    /// commands without a word, and these stay until the table goes.
    pub(super) lent: Option<Buffer>,
    /// The same for data that stays in its message, with its scatterlist.
    pub(super) in_place: Option<(Kept, Opaque<bindings::scatterlist>)>,
    /// A text request, as a C string. LIO drops its copy before the second part of the answer.
    pub(super) question: KVec<u8>,
    pub(super) data: TaskData,
}

struct Slot {
    own: UnsafeCell<Own>,
    /// The command, while it waits for data.
    write: Atomic<*mut bindings::iscsit_cmd>,
    /// The command, while it waits for the next text request.
    text: Atomic<*mut bindings::iscsit_cmd>,
}

/// A connection in the full feature phase.
///
/// # Invariants
///
/// `conn` is alive, and LIO is not releasing its commands, whenever a method is called.
/// The table outlives the commands. It has a slot for each of the session's tags, whose
/// `own` belongs to the [`Task`] of that tag.
pub(crate) struct Lio {
    conn: NonNull<bindings::iscsit_conn>,
    slots: KVVec<Slot>,
    /// LIO has a logout that would end this connection, though it may not get to it.
    pub(super) logout_taken: AtomicFlag,
    logging_out: AtomicFlag,
}

// SAFETY: LIO's functions take any thread, and each slot has one user at a time.
unsafe impl Send for Lio {}
// SAFETY: As above.
unsafe impl Sync for Lio {}

impl Lio {
    /// # Safety
    ///
    /// `conn` must be logged in. The result must not be used after `iscsit_get_rx_pdu` has
    /// returned, nor be dropped before `iscsit_free_conn` if it was given any command.
    pub(super) unsafe fn new(conn: NonNull<bindings::iscsit_conn>) -> Result<Self> {
        // SAFETY: A logged-in connection has a session, with its tags.
        let tags = unsafe { (*(*(*conn.as_ptr()).sess).se_sess).sess_tag_pool.sb.depth };
        let mut slots = KVVec::with_capacity(tags as usize, GFP_KERNEL)?;
        for _ in 0..tags {
            slots.push_within_capacity(Slot {
                own: UnsafeCell::default(),
                write: Atomic::new(ptr::null_mut()),
                text: Atomic::new(ptr::null_mut()),
            })?;
        }
        Ok(Self {
            conn,
            slots,
            logout_taken: AtomicFlag::new(false),
            logging_out: AtomicFlag::new(false),
        })
    }

    pub(super) fn conn(&self) -> *mut bindings::iscsit_conn {
        self.conn.as_ptr()
    }

    pub(crate) fn parameters(&self) -> Parameters {
        // SAFETY: By the invariant. Login has set all of these for good.
        unsafe {
            let (connection, session) = ((*self.conn()).conn_ops, (*self.conn()).sess);
            let ops = (*session).sess_ops;
            let in_order = (*ops).DataPDUInOrder != 0 && (*ops).DataSequenceInOrder != 0;
            let discovery = (*ops).SessionType != 0;
            Parameters {
                discovery,
                foreign: (*ops).MaxConnections > 1
                    || (*ops).ErrorRecoveryLevel != 0
                    || !(in_order || discovery),
                depth: (*session).cmdsn_window,
                initial_r2t: (*ops).InitialR2T != 0 || discovery,
                first_burst: (*ops).FirstBurstLength,
                segment: (*connection).MaxXmitDataSegmentLength,
                peer_segment: (*connection).MaxRecvDataSegmentLength,
            }
        }
    }

    /// The ExpStatSN of the latest request.
    pub(crate) fn exp_stat_sn(&self) -> u32 {
        // SAFETY: By the invariant. It is an aligned word, which LIO only ever stores whole.
        unsafe { atomic_load(&raw mut (*self.conn()).exp_statsn, Relaxed) }
    }

    /// Whether LIO has carried out a logout that ends this connection.
    ///
    /// One that it declines does not count, nor one that waits for an earlier CmdSN.
    pub(crate) fn is_logging_out(&self) -> bool {
        // SAFETY: By the invariant. It is an `atomic_t`.
        if unsafe { atomic_load(&raw mut (*self.conn()).conn_logout_remove.counter, Relaxed) } != 0
        {
            // LIO sets its flag before it queues the response, and clears it afterwards.
            self.logging_out.store(true, Relaxed);
        }
        self.logging_out.load(Relaxed)
    }

    /// Lets LIO's transmit thread get on with a logout before the receive thread cleans up.
    pub(super) fn wait_for_logout(&self) {
        if self.is_logging_out() {
            let limit = msecs_to_jiffies(bindings::SECONDS_FOR_LOGOUT_COMP * 1000);
            // SAFETY: By the invariant.
            unsafe {
                bindings::wait_for_completion_timeout(
                    &raw mut (*self.conn()).conn_logout_comp,
                    limit,
                )
            };
        }
    }

    /// Has the session end with this connection, if that is its last and has logged out alone.
    ///
    /// LIO would keep the session for DefaultTime2Retain, and then sleep in a timer to free it.
    pub(super) fn forgo_retention(&self) {
        // SAFETY: By the invariant. All three are `atomic_t`, and LIO sets the flag in the same
        // way when a connection is lost.
        unsafe {
            let session = (*self.conn()).sess;
            let last = atomic_load(&raw mut (*session).nconn.counter, Relaxed) == 1;
            let ending = atomic_load(&raw mut (*session).session_logout.counter, Relaxed) != 0;
            if self.is_logging_out() && last && !ending {
                let flag = &raw mut (*session).session_fall_back_to_erl0.counter;
                atomic_store(flag, 1, Relaxed);
            }
        }
    }

    /// A new command, unless all tags are in use.
    pub(crate) fn allocate(&self) -> Option<Fresh<'_>> {
        // SAFETY: By the invariant. In this state it does not wait, and the command is ours.
        let mut task = unsafe {
            let cmd = bindings::iscsit_allocate_cmd(self.conn(), bindings::TASK_RUNNING as c_int);
            self.task(cmd)?
        };
        task.clear();
        Some(Fresh::new(task))
    }

    /// # Safety
    ///
    /// `cmd` must be null, or a command of this connection that LIO has put in the
    /// transport's hands, and for which there is no other `Task`.
    pub(super) unsafe fn task(&self, cmd: *mut bindings::iscsit_cmd) -> Option<Task<'_>> {
        let cmd = NonNull::new(cmd)?;
        // SAFETY: By the caller's promise.
        let tag = unsafe { (*cmd.as_ptr()).se_cmd.map_tag };
        Some(Task {
            lio: self,
            cmd,
            slot: self.slots.get(tag as usize)?,
            tag,
        })
    }

    /// Takes back the write that was parked under `tag`.
    pub(crate) fn resume_write(&self, tag: u32) -> Option<Write<'_>> {
        let cmd = self
            .slots
            .get(tag as usize)?
            .write
            .xchg(ptr::null_mut(), Acquire);
        // SAFETY: Parking gave up a task, which the exchange yields once. LIO does not free
        // a write that waits for data: even an abort waits for the transport.
        unsafe { self.task(cmd) }.map(Write::resumed)
    }

    /// Takes back the text command that was parked under `tag`.
    pub(crate) fn resume_text(&self, tag: u32) -> Option<Text<'_>> {
        let cmd = self
            .slots
            .get(tag as usize)?
            .text
            .xchg(ptr::null_mut(), Acquire);
        // SAFETY: As in `resume_write`. LIO frees only what it has marked as sent.
        unsafe { self.task(cmd) }.map(Text)
    }
}

/// A command that is in the transport's hands.
///
/// Dropping it leaves the command on the connection's list, where LIO finds it at the end.
///
/// # Invariants
///
/// `cmd` is alive, `slot` is its slot, and no other `Task` has it.
pub(super) struct Task<'a> {
    pub(super) lio: &'a Lio,
    cmd: NonNull<bindings::iscsit_cmd>,
    slot: &'a Slot,
    pub(super) tag: u32,
}

impl Task<'_> {
    pub(super) fn cmd(&self) -> *mut bindings::iscsit_cmd {
        self.cmd.as_ptr()
    }

    pub(super) fn se_cmd(&self) -> *mut bindings::se_cmd {
        // SAFETY: By the invariant.
        unsafe { &raw mut (*self.cmd()).se_cmd }
    }

    pub(super) fn own(&mut self) -> &mut Own {
        // SAFETY: By the invariants of `Lio` and `Task`.
        unsafe { &mut *self.slot.own.get() }
    }

    /// Empties the slot. The back end must not have the command.
    pub(super) fn clear(&mut self) {
        *self.own() = Own::default();
    }

    pub(super) fn park_write(self) {
        self.slot.write.store(self.cmd(), Release);
    }

    pub(super) fn park_text(self) {
        self.slot.text.store(self.cmd(), Release);
    }
}
