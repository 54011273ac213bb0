// SPDX-License-Identifier: GPL-2.0

//! A protection domain that all of one protocol's connections on a device share.
//!
//! Memory that is exposed there can be reached over any of them, and needs none to exist.

use core::net::IpAddr;

use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::Arc,
};

use crate::{
    bindings,
    device::Device,
    memory::Mapping,
    mr::{KeyChange, Mr},
    protocol::Member,
    registrar::Registrar,
    source::Source,
    verbs::Pd,
    Direction, Memory, Net, NoIo, Registration,
};

/// The most idle regions that are kept.
const SPARES: usize = 64;

/// The region drops before the mapping that it leads to.
struct Window {
    region: Mr,
    pages: u32,
    mapping: Mapping,
}

/// The fields drop in order: no change of key is under way once the registrar has gone.
struct Shared {
    registrar: Option<Registrar>,
    windows: RBTree<u32, Window>,
    /// Idle regions, and how many pages each can span.
    spares: KVec<(Mr, u32)>,
    pd: Arc<Pd>,
    /// Whether regions allow atomic operations.
    atomics: bool,
    /// The address of the protocol's [`Member`].
    owner: usize,
}

impl Shared {
    /// Registers `mapping`, and returns its region and its key. `source` is on this device.
    fn open(&mut self, source: &Source, mapping: &Mapping, pages: u32) -> Result<(Mr, u32)> {
        if self.registrar.is_none() {
            // SAFETY: The domain is the device's, and the registrar is dropped first.
            self.registrar = Some(unsafe { Registrar::new(&self.pd, source) }?);
        }
        let mut region = match self.spares.iter().rposition(|spare| spare.1 == pages) {
            Some(index) => self.spares.remove(index)?.0,
            None => Mr::new(&self.pd, pages)?,
        };
        // SAFETY: A region is only spare once its key is dead.
        let (mut change, remote) = unsafe { region.map(mapping) }?;
        region.start_in_first_page();
        if self.atomics {
            change.allow_atomics();
        }
        self.apply(&change).map(|()| (region, remote.key))
    }

    fn apply(&mut self, change: &KeyChange) -> Result {
        let result = self.registrar.as_mut().ok_or(EIO)?.apply(change);
        result.inspect_err(|_| self.registrar = None)
    }
}

/// A device's shared domain.
#[derive(Default)]
pub(crate) struct Sharing {
    shared: Option<Shared>,
    removed: bool,
}

impl Sharing {
    /// `device` is the one that this belongs to.
    fn get(&mut self, device: &Device, member: &Arc<Member>) -> Result<&mut Shared> {
        let owner = Arc::as_ptr(member).addr();
        if self.removed {
            return Err(ENODEV);
        } else if device.is_iwarp() {
            return Err(EPROTONOSUPPORT);
        } else if self.shared.is_none() {
            self.shared = Some(Shared {
                registrar: None,
                windows: RBTree::new(),
                spares: KVec::with_capacity(SPARES, GFP_KERNEL)?,
                // SAFETY: Removal ends the device's connections, and then calls `remove`.
                pd: unsafe { Pd::new(device) }?,
                atomics: device.limits().atomic_cap != bindings::IB_ATOMIC_NONE,
                owner,
            });
        }
        let ours = self.shared.as_mut().filter(|shared| shared.owner == owner);
        ours.ok_or(EBUSY)
    }

    /// The domain, for a connection of `member`'s on `device`.
    pub(crate) fn pd(device: &Device, member: &Arc<Member>) -> Result<Arc<Pd>> {
        Ok(device.sharing.lock().get(device, member)?.pd.clone())
    }

    /// The number of exposures.
    pub(crate) fn len(&self) -> usize {
        let windows = self.shared.iter().flat_map(|shared| shared.windows.keys());
        windows.count()
    }

    /// Gives up the domain if it is `member`'s, which is unregistering.
    pub(crate) fn release(&mut self, member: &Arc<Member>) {
        let owner = Arc::as_ptr(member).addr();
        self.shared.take_if(|shared| shared.owner == owner);
    }

    /// Lets go of the device for good. What is exposed on it becomes inert.
    pub(crate) fn remove(&mut self) {
        (self.shared, self.removed) = (None, true);
    }
}

/// The shared domain of the adapter that an address is on.
pub struct Domain {
    protocol: Registration,
    source: Source,
}

impl Domain {
    /// Fails with `EADDRNOTAVAIL` unless `address` is on an InfiniBand or RoCE port. It sleeps.
    pub fn at(protocol: &Registration, net: &Net, address: IpAddr) -> Result<Self> {
        Ok(Self {
            source: Source::of(&protocol.member().core, net, address)?,
            protocol: protocol.clone(),
        })
    }

    /// Opens `memory` to reads, writes and, if the adapter can, atomic operations. It sleeps.
    ///
    /// It has no gaps, and spans up to `pages`; regions are used again for the same number. Its
    /// first byte has the address of that byte's offset in its page.
    pub fn expose(&self, memory: Memory, pages: u32) -> Result<Exposure> {
        let (_no_io, device) = (NoIo::enter(), &self.source.device);
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let mut sharing = device.sharing.lock();
        let shared = sharing.get(device, self.protocol.member())?;
        let pages = pages.min(device.limits().max_fast_reg_page_list_len);
        // SAFETY: The lock holds up the device's removal, which drops the windows.
        let mapping = unsafe { Mapping::new(device, memory) }?;
        let mut opened = shared.open(&self.source, &mapping, pages);
        // Some adapters have atomic operations, but not for memory that is registered this way.
        if opened.as_ref().is_err_and(|&error| error == EINVAL) && shared.atomics {
            shared.atomics = false;
            opened = shared.open(&self.source, &mapping, pages);
        }
        let (region, key) = opened?;

        let window = Window {
            region,
            pages,
            mapping,
        };
        shared.windows.insert(node.into_node(key, window));
        Ok(Exposure {
            device: device.clone(),
            key,
            _protocol: self.protocol.clone(),
        })
    }
}

/// Memory that is open to peers. Dropping it sleeps, and then neither they nor the device can
/// reach the memory. The same holds once the device has been removed.
pub struct Exposure {
    device: Arc<Device>,
    key: u32,
    _protocol: Registration,
}

impl Exposure {
    /// The key that opens it.
    #[inline]
    pub fn key(&self) -> u32 {
        self.key
    }

    /// Makes the CPU's writes visible to the device, or with `FromDevice`, the other way round.
    pub fn sync(&self, direction: Direction) {
        let sharing = self.device.sharing.lock();
        let window = sharing
            .shared
            .as_ref()
            .and_then(|shared| shared.windows.get(&self.key));
        window.inspect(|window| window.mapping.sync(direction));
    }
}

impl Drop for Exposure {
    fn drop(&mut self) {
        let mut sharing = self.device.sharing.lock();
        let Some(shared) = &mut sharing.shared else {
            return;
        };
        let Some(window) = shared.windows.remove(&self.key) else {
            return;
        };
        // Deregistering ends the access too, only more slowly.
        if shared.spares.len() < SPARES && shared.apply(&KeyChange::Invalidate(self.key)).is_ok() {
            let _never_full = shared
                .spares
                .push_within_capacity((window.region, window.pages));
        }
    }
}
