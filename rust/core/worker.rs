// SPDX-License-Identifier: GPL-2.0

//! Deferred work for other modules, which may sleep for as long as it likes.

use kernel::{
    prelude::*,
    static_lock_class,
    sync::{Arc, ArcBorrow, LockClassKey},
};

use crate::{
    gate::Gate,
    registry::Core,
    work::{Job, Next},
};

/// What a [`Worker`] runs.
pub type Chore = dyn Fn() -> Next + Send + Sync;

/// Runs a chore, never concurrently with itself, whenever it is kicked.
///
/// Once started it keeps itself and the chore alive, until it is stopped.
#[pin_data]
pub struct Worker {
    core: Arc<Core>,
    #[pin]
    job: Job<Worker>,
    #[pin]
    chore: Gate<Arc<Chore>>,
}

impl Worker {
    /// A worker that ignores kicks until it is started. The key is for lockdep.
    pub fn new(key: Pin<&'static LockClassKey>) -> Result<Arc<Self>> {
        let core = Core::get()?;
        let queue = core.chores.clone();
        let init = pin_init!(Self {
            core,
            job <- Job::new(queue, key, Self::run),
            chore <- Gate::new(c"Worker::chore", static_lock_class!()),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    fn run(this: ArcBorrow<'_, Self>) -> Next {
        match this.chore.enter().map(|chore| chore()) {
            Some(Next::After(delay)) => Next::After(delay),
            _ => Next::Wait,
        }
    }

    /// Runs `chore` for the first time. It fails if the worker was started or stopped before.
    pub fn start(self: &Arc<Self>, chore: Arc<Chore>) -> Result {
        // The lock orders this against `stop`.
        let _lists = self.core.lists.lock();
        self.chore.open(chore).map_err(|_| EALREADY)?;
        // SAFETY: The job is a field of ours. The gate opens once, and never after `stop`.
        unsafe { self.job.start(self.clone()) };
        Ok(())
    }

    /// Has it kicked whenever a device has come or gone, until it is stopped.
    pub fn watch_devices(self: &Arc<Self>) -> Result {
        let watchers = &mut self.core.lists.lock().watchers;
        Ok(watchers.push(self.clone(), GFP_KERNEL)?)
    }

    /// Has the chore run soon. It may be called in any context.
    pub fn kick(&self) {
        self.job.kick();
    }

    /// Waits for a run in progress, and drops the chore. The chore must not call it.
    pub fn stop(&self) {
        drop(self.chore.take());
        (self.core.lists.lock().watchers).retain(|watcher| !core::ptr::eq(&**watcher, self));
        self.job.stop();
    }
}
