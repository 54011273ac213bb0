// SPDX-License-Identifier: GPL-2.0

//! The session that an endpoint is bound to, and the tasks that come back on it.

use core::ptr::NonNull;

use kernel::{
    prelude::*,
    sync::atomic::{Acquire, Relaxed},
};
use verbena_core::{Link, Returned};
use verbena_wire::iser::pdu::{Bhs, Pdu};

use super::task::private;
use crate::{
    bindings::{self, iscsi_task},
    endpoint::Limits,
};

/// One of libiscsi's spinlocks, held by this thread.
pub(super) struct Locked(*mut bindings::spinlock_t);

impl Locked {
    /// # Safety
    ///
    /// The lock must outlive the guard.
    pub(super) unsafe fn new(lock: *mut bindings::spinlock_t) -> Self {
        // SAFETY: By the caller's promise.
        unsafe { bindings::spin_lock_bh(lock) };
        Self(lock)
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        // SAFETY: `new` took it, on this thread, since the guard cannot be sent.
        unsafe { bindings::spin_unlock_bh(self.0) }
    }
}

/// A connection of libiscsi's, and its session.
///
/// # Invariants
///
/// Both are alive whenever a method is called.
pub(crate) struct Session(NonNull<bindings::iscsi_conn>);

// SAFETY: libiscsi's functions take any thread, under the locks that are taken here.
unsafe impl Send for Session {}
// SAFETY: As above.
unsafe impl Sync for Session {}

impl Session {
    /// # Safety
    ///
    /// The result must not be used after `conn` has been torn down.
    pub(super) unsafe fn new(conn: NonNull<bindings::iscsi_conn>) -> Self {
        Self(conn)
    }

    fn session(&self) -> *mut bindings::iscsi_session {
        // SAFETY: By the invariant.
        unsafe { (*self.0.as_ptr()).session }
    }

    /// The lock under which tasks end.
    fn lock_tasks(&self) -> Locked {
        // SAFETY: By the invariant. No guard outlives a borrow of `self`.
        unsafe { Locked::new(&raw mut (*self.session()).back_lock) }
    }

    fn tasks(&self) -> &[*mut iscsi_task] {
        // SAFETY: By the invariant. The array is fixed when the session is set up.
        unsafe {
            core::slice::from_raw_parts((*self.session()).cmds, (*self.session()).cmds_max as usize)
        }
    }

    /// What the SCSI layer has been told that it may ask for.
    pub(crate) fn limits(&self) -> Limits {
        Limits {
            tasks: self.tasks().len() as u32,
            // SAFETY: By the invariant. It is fixed before the session is set up.
            pages: unsafe { (*(*self.session()).host).sg_tablesize }.into(),
        }
    }

    pub(crate) fn is_discovery(&self) -> bool {
        // SAFETY: By the invariant. iscsid sets it before login.
        unsafe { (*self.session()).discovery_sess != 0 }
    }

    /// Whether we have sent a logout request.
    pub(crate) fn is_logging_out(&self) -> bool {
        // SAFETY: By the invariant, and the state changes under this lock.
        unsafe {
            let _locked = Locked::new(&raw mut (*self.session()).frwd_lock);
            (*self.session()).state == bindings::ISCSI_STATE_LOGGING_OUT as c_int
        }
    }

    /// Has libiscsi and iscsid start recovery.
    pub(crate) fn fail(&self) {
        // SAFETY: By the invariant.
        unsafe { bindings::iscsi_conn_failure(self.0.as_ptr(), bindings::ISCSI_ERR_CONN_FAILED) }
    }

    /// Passes on a PDU other than a SCSI response. An error is one of libiscsi's codes.
    pub(crate) fn deliver(&self, pdu: &Pdu<'_>) -> Result<(), c_int> {
        let _tasks = self.lock_tasks();
        // SAFETY: The lock is held.
        unsafe { self.complete(pdu) }
    }

    /// # Safety
    ///
    /// The caller must hold the lock of the tasks.
    unsafe fn complete(&self, pdu: &Pdu<'_>) -> Result<(), c_int> {
        #[repr(align(8))]
        struct Aligned(Bhs);

        let (mut header, data) = (Aligned(*pdu.bhs()), pdu.data());
        let (header, len) = ((&raw mut header.0).cast(), data.len() as c_int);
        // SAFETY: By the invariant and the caller's promise. libiscsi only reads the data.
        match unsafe {
            bindings::__iscsi_complete_pdu(self.0.as_ptr(), header, data.as_ptr().cast_mut(), len)
        } {
            0 => Ok(()),
            error => Err(error),
        }
    }

    /// Finds the command that has been sent with `task_tag`, and not yet answered.
    pub(crate) fn answered(&self, task_tag: u32) -> Option<Answered<'_>> {
        let guard = self.lock_tasks();
        // SAFETY: The lock is held. libiscsi's tags are in memory as they are on the wire.
        let task = NonNull::new(unsafe {
            bindings::iscsi_itt_to_ctask(self.0.as_ptr(), task_tag.to_be())
        })?;
        // SAFETY: It is one of the session's tasks.
        unsafe { private(task.as_ptr()) }
            .awaiting
            .load(Acquire)
            .then_some(Answered {
                session: self,
                task: task.as_ptr(),
                _guard: guard,
            })
    }

    /// Drops the reference that a loan had to its task, which may complete the command.
    pub(crate) fn release(&self, memory: Returned) {
        let _tasks = self.lock_tasks();
        // SAFETY: The lock is held.
        unsafe { self.put(memory) }
    }

    /// # Safety
    ///
    /// The caller must hold the lock of the tasks.
    unsafe fn put(&self, memory: Returned) {
        let Some(&task) = self.tasks().get(memory.tag() as usize) else {
            return;
        };
        // SAFETY: It is one of the session's tasks, and the flag stands for one reference.
        unsafe {
            if private(task).lent.xchg(false, Relaxed) {
                bindings::__iscsi_put_task(task);
            }
        }
    }

    /// Recalls the memory of the commands that libiscsi has ended without a response.
    ///
    /// Returns whether any ended command's memory is still lent: `only` this one's, if given.
    pub(super) fn recall_ended(
        &self,
        link: &Link<'_>,
        only: Option<*mut bindings::scsi_cmnd>,
    ) -> bool {
        let _tasks = self.lock_tasks();
        let mut lent = false;
        for (tag, &task) in (0..).zip(self.tasks()) {
            // SAFETY: The lock is held, and a task whose memory is lent stays with its command.
            unsafe {
                if !private(task).lent.load(Acquire)
                    || (*task).state == bindings::ISCSI_TASK_RUNNING as c_int
                    || only.is_some_and(|command| command != (*task).sc)
                {
                    continue;
                }
                private(task).awaiting.store(false, Relaxed);
                match link.recall(tag, None) {
                    Ok(Some(memory)) => self.put(memory),
                    _ => lent = true,
                }
            }
        }
        lent
    }
}

/// A command whose response has come. It holds the lock of the tasks.
pub(crate) struct Answered<'a> {
    session: &'a Session,
    task: *mut iscsi_task,
    _guard: Locked,
}

impl Answered<'_> {
    /// The tag of its loan, if it has one.
    pub(crate) fn loan(&self) -> Option<u32> {
        // SAFETY: It is one of the session's tasks.
        unsafe {
            private(self.task)
                .lent
                .load(Acquire)
                .then_some((*self.task).itt as u32)
        }
    }

    /// Gives libiscsi the response. The command completes now, or when its memory is returned.
    pub(crate) fn complete(self, pdu: &Pdu<'_>, memory: Option<Returned>) -> Result<(), c_int> {
        // SAFETY: It is one of the session's tasks, and the lock is held.
        unsafe {
            private(self.task).awaiting.store(false, Relaxed);
            let result = self.session.complete(pdu);
            memory
                .into_iter()
                .for_each(|memory| self.session.put(memory));
            result
        }
    }
}
