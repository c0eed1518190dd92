//! A communicator's hints. They are kept and reported, and change nothing: matching is no slower without them.

use super::Entry;
use crate::abi::*;
use crate::arguments::Ref;
use crate::export::export;
use crate::info::{self, Info, MEMORY_KINDS};
use crate::state::state;

const ASSERTIONS: [&str; 5] = [
    "mpi_assert_no_any_tag",
    "mpi_assert_no_any_source",
    "mpi_assert_exact_length",
    "mpi_assert_allow_overtaking",
    "mpi_assert_strict_persistent_collective_ordering",
];
pub(super) const RESOURCE_TYPE: &str = "mpi_hw_resource_type";
const OTHERS: [&str; 2] = [RESOURCE_TYPE, "mpi_assert_memory_alloc_kinds"];

impl Entry {
    fn take_hints(&mut self, given: &Info) {
        let assertions = ASSERTIONS.into_iter().filter(|key| given.parse::<bool>(key).is_some());
        for key in assertions.chain(OTHERS) {
            given.get(key).inspect(|&value| self.hints.set(key, value));
        }
    }

    pub(crate) fn with_hints(mut self, given: &Info) -> Self {
        self.take_hints(given);
        self
    }
}

export! {
    fn Comm_set_info(comm: MPI_Comm, hints: MPI_Info) on comm {
        let hints = info::hints(hints)?;
        state(|state| state.comms.get_mut(comm).map(|entry| entry.take_hints(&hints)))
    }

    fn Comm_get_info(comm: MPI_Comm, new: Ref<MPI_Info>) on comm {
        let chosen = state(|state| state.comms.get(comm).map(|entry| entry.hints.clone()))?;
        let mut all = Info::of(ASSERTIONS.map(|key| (key, "false")).into_iter().chain([MEMORY_KINDS]));
        for key in ASSERTIONS.into_iter().chain(OTHERS) {
            chosen.get(key).inspect(|&value| all.set(key, value));
        }
        all.publish(new)
    }
}
