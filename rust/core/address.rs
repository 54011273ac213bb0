// SPDX-License-Identifier: GPL-2.0

//! Socket addresses and network namespaces.

use core::{
    net::{SocketAddr, SocketAddrV6},
    ptr::NonNull,
};

use kernel::{bindings::__kernel_sockaddr_storage, prelude::*};

use crate::bindings;

/// Reads a C socket address. Families other than IPv4 and IPv6 are refused.
///
/// # Safety
///
/// `address` must point to a `struct sockaddr` that is as long as its family needs.
pub unsafe fn read_address(address: *const __kernel_sockaddr_storage) -> Result<SocketAddr> {
    // SAFETY: Every socket address starts with its family, which tells its type.
    unsafe {
        match u32::from(address.cast::<u16>().read_unaligned()) {
            bindings::AF_INET => {
                let v4 = address.cast::<bindings::sockaddr_in>().read_unaligned();
                Ok((v4.sin_addr.s_addr.to_ne_bytes(), u16::from_be(v4.sin_port)).into())
            }
            bindings::AF_INET6 => {
                let v6 = address.cast::<bindings::sockaddr_in6>().read_unaligned();
                let ip = v6.sin6_addr.in6_u.u6_addr8.into();
                Ok(SocketAddrV6::new(ip, u16::from_be(v6.sin6_port), 0, v6.sin6_scope_id).into())
            }
            _ => Err(EAFNOSUPPORT),
        }
    }
}

/// Makes a C socket address.
pub fn write_address(address: SocketAddr) -> __kernel_sockaddr_storage {
    let mut storage: __kernel_sockaddr_storage = pin_init::zeroed();
    let port = address.port().to_be();
    match address {
        SocketAddr::V4(address) => {
            // SAFETY: The storage is large and aligned enough for any address, and zeroed.
            let v4 = unsafe { &mut *(&raw mut storage).cast::<bindings::sockaddr_in>() };
            v4.sin_family = bindings::AF_INET as u16;
            v4.sin_port = port;
            v4.sin_addr.s_addr = u32::from_ne_bytes(address.ip().octets());
        }
        SocketAddr::V6(address) => {
            // SAFETY: As above.
            let v6 = unsafe { &mut *(&raw mut storage).cast::<bindings::sockaddr_in6>() };
            v6.sin6_family = bindings::AF_INET6 as u16;
            v6.sin6_port = port;
            v6.sin6_addr.in6_u.u6_addr8 = address.ip().octets();
            v6.sin6_scope_id = address.scope_id();
        }
    }
    storage
}

/// A reference to a network namespace.
pub struct Net(NonNull<bindings::net>);

// SAFETY: The reference may be used, and dropped, on any thread.
unsafe impl Send for Net {}
// SAFETY: As above.
unsafe impl Sync for Net {}

impl Net {
    /// The calling task's namespace.
    pub fn current() -> Result<Self> {
        // SAFETY: A task that is running a system call or a work item has its namespaces.
        let net = unsafe { bindings::get_current_net() };
        NonNull::new(net).map(Self).ok_or(EINVAL)
    }

    /// The initial namespace.
    pub fn initial() -> Result<Self> {
        // SAFETY: It is never freed.
        unsafe { Self::get((&raw mut bindings::init_net).cast()) }
    }

    /// Takes a new reference to `net`.
    ///
    /// # Safety
    ///
    /// The caller must hold one.
    pub unsafe fn get(net: *mut c_void) -> Result<Self> {
        // SAFETY: By the caller's promise.
        let net = unsafe { bindings::get_net(net.cast()) };
        NonNull::new(net).map(Self).ok_or(EINVAL)
    }

    pub(crate) fn as_ptr(&self) -> *mut bindings::net {
        self.0.as_ptr()
    }
}

impl Drop for Net {
    fn drop(&mut self) {
        // SAFETY: This is the reference that it was made with.
        unsafe { bindings::put_net(self.as_ptr()) }
    }
}
