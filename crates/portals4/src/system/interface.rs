//! A network interface. The library gives a process one of each kind, so its instances share it.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use portals4_sys::*;

use super::handshake::Handshake;
use super::library::{check, library};
use crate::{Error, Limits, Portal, Result};

/// An interface's limits are fixed by whoever opens it first, who asks for this many instances' worth.
const SHARES: usize = 4;
/// The portal table's size to ask for.
const PORTALS: c_int = 256;

static OPEN: Mutex<Vec<Weak<Interface>>> = Mutex::new(Vec::new());

/// A node id and a process id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Physical(u64, u64);

impl Physical {
    /// # Safety
    ///
    /// `id` must be a physical one.
    #[inline]
    pub(super) unsafe fn of(id: ptl_process_t) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self(id.phys.nid as u64, id.phys.pid as u64) }
    }

    pub(super) fn key(self) -> u64 {
        self.0 << 32 | self.1
    }

    pub(super) fn any() -> Self {
        Self(PML_NID_ANY as u64, PML_PID_ANY as u64)
    }

    pub(super) fn id(self) -> ptl_process_t {
        let mut id = ptl_process_t::default();
        (id.phys.nid, id.phys.pid) = (self.0 as _, self.1 as _);
        id
    }
}

pub(super) struct Interface {
    pub(super) portals: &'static Portals,
    pub(super) handle: ptl_handle_ni_t,
    number: ptl_interface_t,
    pub(super) logical: bool,
    pub(super) address: Physical,
    pub(super) granted: ptl_ni_limits_t,
    reservations: Mutex<Reservations>,
    handshake: Mutex<Option<Handshake>>,
    poisoned: AtomicBool,
}

// SAFETY: the specification makes every call thread-safe (§3.1), and a handle is only a name.
unsafe impl Send for Interface {}
// SAFETY: as above.
unsafe impl Sync for Interface {}

/// What the instances have taken. Holding it also keeps the others from appending.
pub(super) struct Reservations {
    free_entries: usize,
    free_headers: usize,
    portals: BTreeSet<u32>,
    /// The rank map, once it is set.
    pub(super) map: Vec<Physical>,
}

fn clamp(wish: usize) -> c_int {
    wish.try_into().unwrap_or(c_int::MAX)
}

impl Interface {
    fn open(number: ptl_interface_t, logical: bool, wishes: Limits) -> Result<Self> {
        let portals = library()?;
        let desired = ptl_ni_limits_t {
            max_entries: clamp(SHARES * wishes.entries),
            max_list_size: clamp(wishes.entries),
            max_unexpected_headers: clamp(SHARES * wishes.headers),
            max_msg_size: wishes.message.max(1 << 30) as _,
            max_volatile_size: 256,
            max_atomic_size: 8,
            max_fetch_atomic_size: 8,
            max_pt_index: PORTALS,
            max_mds: 64,
            max_eqs: 64,
            max_cts: 1,
            max_iovecs: 1024,
            max_triggered_ops: 1,
            // Without it, Sandia's library leaks an object with every append.
            features: PML_TARGET_BIND_INACCESSIBLE,
            ..Default::default()
        };
        let options = PML_NI_MATCHING | if logical { PML_NI_LOGICAL } else { PML_NI_PHYSICAL };
        let (mut granted, mut handle, mut id) = Default::default();
        // SAFETY: the pointers are valid for the call.
        let code = unsafe {
            portals.PtlNIInit(number, options, PML_PID_ANY as _, &desired, &mut granted, &mut handle)
        };
        let which = if number == PML_IFACE_DEFAULT as ptl_interface_t {
            "the default interface".into()
        } else {
            format!("interface {number}")
        };
        check("PtlNIInit", code).map_err(|error| {
            Error::Unavailable(format!("{error} on {which}; see interfaces and addressing in [portals4]"))
        })?;

        let reservations = Reservations {
            free_entries: granted.max_entries as usize,
            free_headers: granted.max_unexpected_headers as usize,
            portals: BTreeSet::new(),
            map: Vec::new(),
        };
        let mut interface = Self {
            portals,
            handle,
            number,
            logical,
            address: Physical::any(),
            granted,
            reservations: Mutex::new(reservations),
            handshake: Mutex::new(None),
            poisoned: AtomicBool::new(false),
        };
        // SAFETY: the interface is open, and the call gives a physical id.
        unsafe {
            check("PtlGetPhysId", portals.PtlGetPhysId(handle, &mut id))?;
            interface.address = Physical::of(id);
        }
        Ok(interface)
    }

    #[inline]
    pub(super) fn reservations(&self) -> MutexGuard<'_, Reservations> {
        self.reservations.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub(super) fn handshake(&self) -> MutexGuard<'_, Option<Handshake>> {
        self.handshake.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps every instance from letting the library make progress again.
    pub(super) fn poison(&self) {
        let _nobody_is_polling = self.handshake();
        self.poisoned.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub(super) fn check_usable(&self) -> Result<()> {
        if self.poisoned.load(Ordering::Relaxed) {
            return Err(Error::Failed(
                "another instance was dropped in mid-transfer, which leaves the interface unusable".into(),
            ));
        }
        Ok(())
    }

    /// The index that is kept for hellos. Bull's library takes its limit as the table's size.
    pub(super) fn last_portal(&self) -> u32 {
        self.granted.max_pt_index as u32 - 1
    }

    /// Sets the rank map, unless it is set, and returns it. On Sandia's library this waits for the
    /// host's other ranks.
    pub(super) fn map(&self, ranks: &[Physical]) -> Result<Vec<Physical>> {
        let mut reservations = self.reservations();
        if reservations.map.is_empty() {
            if !ranks.contains(&self.address) {
                return Err(Error::Unsupported(
                    "take peers without ourselves: with logical addressing, the first peers are the whole job",
                ));
            }
            let ids: Vec<ptl_process_t> = ranks.iter().map(|rank| rank.id()).collect();
            // SAFETY: the interface is open, and the ids are copied.
            check("PtlSetMap", unsafe { self.portals.PtlSetMap(self.handle, ids.len() as _, ids.as_ptr()) })?;
            reservations.map = ranks.to_vec();
        }
        Ok(reservations.map.clone())
    }
}

impl Drop for Interface {
    fn drop(&mut self) {
        // SAFETY: the interface is open, and its last instance has gone.
        unsafe { self.portals.PtlNIFini(self.handle) };
    }
}

/// One instance's part of an interface, which goes back when this is dropped.
pub(super) struct Share {
    pub(super) interface: Arc<Interface>,
    pub(super) limits: Limits,
    pub(super) portals: Vec<Portal>,
}

impl Share {
    pub(super) fn take(number: Option<u32>, logical: bool, wishes: Limits) -> Result<Self> {
        let number = number.map_or(PML_IFACE_DEFAULT as _, |number| number as _);
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|interface| interface.strong_count() > 0);
        let existing = open
            .iter()
            .filter_map(Weak::upgrade)
            .find(|interface| (interface.number, interface.logical) == (number, logical));
        let interface = match existing {
            Some(interface) => interface,
            None => {
                let interface = Arc::new(Interface::open(number, logical, wishes)?);
                open.push(Arc::downgrade(&interface));
                if PML_IS_BULL {
                    // Its `PtlNIFini` waits for ever on a packet to a process that has exited.
                    std::mem::forget(interface.clone());
                }
                interface
            }
        };

        let mut reservations = interface.reservations();
        let limits = Limits {
            entries: wishes
                .entries
                .min(reservations.free_entries)
                .min(interface.granted.max_list_size as usize),
            headers: wishes.headers.min(reservations.free_headers),
            message: wishes.message.min(interface.granted.max_msg_size as usize),
        };
        reservations.free_entries -= limits.entries;
        reservations.free_headers -= limits.headers;
        drop(reservations);
        Ok(Self { interface, limits, portals: Vec::new() })
    }

    /// Reserves the first `count` indexes from `first` on that no other instance has.
    pub(super) fn reserve_portals(&mut self, first: Portal, count: usize) -> Result<()> {
        let (mut reservations, end) = (self.interface.reservations(), self.interface.last_portal());
        self.portals = (first.0..end)
            .filter(|&index| reservations.portals.insert(index))
            .take(count)
            .map(Portal)
            .collect();
        if self.portals.len() < count {
            return Err(Error::Failed(format!(
                "{count} free portals from index {} on do not fit a table of {end}",
                first.0
            )));
        }
        Ok(())
    }

    /// Keeps the portals reserved for good, because the library would not free them.
    pub(super) fn leak_portals(&mut self) {
        self.portals.clear();
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut reservations = self.interface.reservations();
        reservations.free_entries += self.limits.entries;
        reservations.free_headers += self.limits.headers;
        reservations.portals.retain(|&index| !self.portals.contains(&Portal(index)));
    }
}
