// SPDX-License-Identifier: GPL-2.0

//! The rest of the kernel, as seen from safe code, and the interface for C.

use core::fmt;

use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        global_lock,
    },
};

use crate::{bindings, registry::Registry};

mod api;
mod convert;

global_lock! {
    // SAFETY: The module's `init` starts with `init_registry`, before anything can use it.
    pub(crate) unsafe(uninit) static REGISTRY: Mutex<Option<Registry>> = None;
}

pub(crate) fn init_registry() {
    static DONE: Atomic<u32> = Atomic::new(0);

    if DONE.xchg(1, Relaxed) == 0 {
        // SAFETY: This is the first time.
        unsafe { REGISTRY.init() };
    }
}

/// Logs something that a peer or a user has done wrong, within a rate limit.
pub(crate) fn complain(message: fmt::Arguments<'_>) {
    // SAFETY: It has no preconditions.
    if unsafe { bindings::mad_may_log() } {
        pr_warn!("{}\n", message);
    }
}

pub(crate) fn random() -> u32 {
    // SAFETY: It has no preconditions.
    unsafe { bindings::get_random_u32() }
}

/// The host's name in the initial namespace, padded with zeros.
pub(crate) fn host_name() -> [u8; 65] {
    let mut name = [0; 65];
    // SAFETY: It writes no more than the size that it is given.
    unsafe { bindings::copy_host_name(name.as_mut_ptr(), name.len()) };
    name
}

/// A random key.
pub(crate) struct Secret(bindings::siphash_key_t);

impl Secret {
    pub(crate) fn new() -> Self {
        let key = [(); 2].map(|()| u64::from(random()) << 32 | u64::from(random()));
        Self(bindings::siphash_key_t { key })
    }

    /// A value for `words` that nobody can tell without the key.
    pub(crate) fn sign(&self, [first, second, third, fourth]: [u64; 4]) -> u64 {
        // SAFETY: It only reads the key.
        unsafe { bindings::siphash_4u64(first, second, third, fourth, &self.0) }
    }
}
