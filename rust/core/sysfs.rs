// SPDX-License-Identifier: GPL-2.0

//! Directories of read-only attributes.

use core::{fmt, mem, ptr::NonNull};

use kernel::{container_of, error::to_result, prelude::*, sync::Arc, types::Opaque};

use crate::{
    bindings,
    registry::Core,
    text::{self, Text},
};

type Show<T> = fn(&T, &mut dyn fmt::Write) -> fmt::Result;

/// A file that shows one value of a `T`.
pub struct Attribute<T> {
    raw: bindings::attribute,
    name: &'static CStr,
    show: Show<T>,
}

// SAFETY: Nothing writes to an attribute; lockdep uses only the address of its key.
unsafe impl<T> Sync for Attribute<T> {}

impl<T> Attribute<T> {
    /// A read-only file.
    pub const fn new(name: &'static CStr, show: Show<T>) -> Self {
        // SAFETY: Zero is valid for every field.
        let mut raw: bindings::attribute = unsafe { mem::zeroed() };
        raw.name = kernel::str::as_char_ptr_in_const_context(name);
        raw.mode = 0o444;
        Self { raw, name, show }
    }
}

/// Declares a static table of [`Attribute`]s, each from an expression that is `Display`.
#[macro_export]
macro_rules! attributes {
    ($visibility:vis $table:ident, |$this:ident: &$type:ty| { $($name:literal => $value:expr,)* }) => {
        $visibility static $table: &[$crate::sysfs::Attribute<$type>] = &[$(
            $crate::sysfs::Attribute::new($name, |#[allow(unused_variables)] $this, out| write!(out, "{}", $value)),
        )*];
    };
}
pub use attributes;

/// Writes a line `PATH/NAME VALUE` for each of `attributes`.
pub fn list<T>(
    out: &mut dyn fmt::Write,
    path: &dyn fmt::Display,
    data: &T,
    attributes: &[Attribute<T>],
) -> fmt::Result {
    attributes.iter().try_for_each(|attribute| {
        write!(out, "{path}/{} ", attribute.name.to_bytes().escape_ascii())?;
        (attribute.show)(data, out)?;
        out.write_char('\n')
    })
}

struct Node<T> {
    kobject: Opaque<bindings::kobject>,
    data: Option<Arc<T>>,
}

/// A directory in sysfs. Dropping it waits for readers.
///
/// # Invariants
///
/// It holds a reference to the kobject of a boxed node, which `release` frees.
pub struct Directory<T = ()>(NonNull<Node<T>>);

// SAFETY: Kobjects take any thread, and the data is an `Arc<T>`.
unsafe impl<T: Send + Sync> Send for Directory<T> {}
// SAFETY: As above.
unsafe impl<T: Send + Sync> Sync for Directory<T> {}

impl Directory {
    /// Makes a directory without files in `/sys/kernel/verbena`.
    pub fn for_module(name: &str) -> Result<Self> {
        Self::empty(Some(&Core::get()?.directory), name)
    }

    /// Makes a directory without files in `parent`, or else in `/sys/kernel`.
    pub fn empty(parent: Option<&Self>, name: &str) -> Result<Self> {
        // SAFETY: `kernel_kobj` is set at boot and never changes.
        let parent = parent.map_or(unsafe { bindings::kernel_kobj }, Self::kobject);
        Self::add(parent, &name, None)
    }

    /// Makes the subdirectory `id`, whose files show `data`.
    pub(crate) fn child<T: Send + Sync>(
        &self,
        id: u64,
        data: Arc<T>,
        attributes: &'static [Attribute<T>],
    ) -> Result<Directory<T>> {
        self.named_child(&id, data, &[attributes])
    }

    /// Makes the subdirectory `name`, whose files show `data`.
    pub fn named_child<T: Send + Sync>(
        &self,
        name: &dyn fmt::Display,
        data: Arc<T>,
        tables: &[&'static [Attribute<T>]],
    ) -> Result<Directory<T>> {
        let child = Directory::add(self.kobject(), name, Some(data))?;
        for attribute in tables.iter().copied().flatten() {
            // SAFETY: The kobject is in sysfs, and the attribute is static and for a `T`.
            to_result(unsafe {
                bindings::sysfs_create_file_ns(child.kobject(), &attribute.raw, core::ptr::null())
            })?;
        }
        Ok(child)
    }
}

impl<T> Directory<T> {
    const OPS: bindings::sysfs_ops = bindings::sysfs_ops {
        show: Some(Self::show),
        store: None,
    };

    const TYPE: bindings::kobj_type = bindings::kobj_type {
        release: Some(Self::release),
        sysfs_ops: &Self::OPS,
        // SAFETY: Zero is valid for every field.
        ..unsafe { mem::zeroed() }
    };

    fn add(
        parent: *mut bindings::kobject,
        name: &dyn fmt::Display,
        data: Option<Arc<T>>,
    ) -> Result<Self> {
        let name = Text::<80>::new(format_args!("{name}"));
        let kobject = Opaque::zeroed();
        let node = KBox::leak(KBox::new(Node { kobject, data }, GFP_KERNEL)?);
        let this = Self(node.into());
        let ktype: &'static _ = &Self::TYPE;
        // SAFETY: The kobject is zeroed and stays in place, and `parent` is alive. Even if
        // this fails, it takes the reference that the invariant speaks of.
        to_result(unsafe {
            let format = c"%s".as_char_ptr();
            bindings::kobject_init_and_add(this.kobject(), ktype, parent, format, name.as_ptr())
        })?;
        Ok(this)
    }

    fn kobject(&self) -> *mut bindings::kobject {
        // SAFETY: The node is alive, by the invariant.
        unsafe { self.0.as_ref() }.kobject.get()
    }

    /// # Safety
    ///
    /// Only sysfs may call it, for a file of a `Directory<T>`.
    unsafe extern "C" fn show(
        kobject: *mut bindings::kobject,
        attribute: *mut bindings::attribute,
        page: *mut c_char,
    ) -> isize {
        // SAFETY: Both are embedded as `child` arranged, sysfs keeps the directory
        // from going during the call, and `page` is a zeroed page.
        unsafe {
            let node = &*container_of!(Opaque::cast_from(kobject), Node<T>, kobject);
            let show = (*container_of!(attribute, Attribute<T>, raw)).show;
            text::show(page, |out| {
                node.data.as_ref().map_or(Ok(()), |data| show(data, out))
            })
        }
    }

    /// # Safety
    ///
    /// Only the last `kobject_put` of a `Directory<T>`'s kobject may call it.
    unsafe extern "C" fn release(kobject: *mut bindings::kobject) {
        // SAFETY: The kobject is in the box that `add` leaked, and has no user left.
        drop(unsafe {
            KBox::from_raw(container_of!(Opaque::cast_from(kobject), Node<T>, kobject).cast_mut())
        });
    }
}

impl<T> Drop for Directory<T> {
    fn drop(&mut self) {
        // SAFETY: The reference is ours. Deleting a kobject that was not added does nothing.
        unsafe {
            bindings::kobject_del(self.kobject());
            bindings::kobject_put(self.kobject());
        }
    }
}
