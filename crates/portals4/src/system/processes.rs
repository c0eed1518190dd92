//! Between our dense numbers and the library's process ids.

use portals4_sys::*;
use rustc_hash::FxHashMap;

use super::interface::Physical;
use crate::Process;

/// With logical addressing a process's number is its rank in the map.
#[derive(Default)]
pub(super) struct Processes {
    pub(super) logical: bool,
    addresses: Vec<Physical>,
    numbers: FxHashMap<Physical, Process>,
}

impl Processes {
    pub(super) fn new(logical: bool) -> Self {
        Self { logical, ..Self::default() }
    }

    pub(super) fn known(&self, address: Physical) -> Option<Process> {
        self.numbers.get(&address).copied()
    }

    #[inline]
    pub(super) fn number(&mut self, address: Physical) -> Process {
        *self.numbers.entry(address).or_insert_with(|| {
            self.addresses.push(address);
            Process(self.addresses.len() as u32 - 1)
        })
    }

    /// The id of one process, or the wildcard.
    #[inline]
    pub(super) fn id(&self, process: Option<Process>) -> ptl_process_t {
        if self.logical {
            ptl_process_t { rank: process.map_or(PML_RANK_ANY as _, |process| process.0 as _) }
        } else {
            process.map_or_else(Physical::any, |process| self.addresses[process.index()]).id()
        }
    }

    /// The number of an event's initiator.
    #[inline]
    pub(super) fn initiator(&mut self, id: ptl_process_t) -> Process {
        // SAFETY: the library fills in the kind of id that the interface uses.
        unsafe { if self.logical { Process(id.rank as u32) } else { self.number(Physical::of(id)) } }
    }
}
