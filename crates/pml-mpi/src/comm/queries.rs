//! What a program can ask of a communicator.

use std::ffi::{c_char, c_int};
use std::sync::Arc;

use pml::Peer;

use super::{Communicator, comm};
use crate::abi::*;
use crate::arguments::{Ref, Text};
use crate::export::export;
use crate::failure::{Result, ensure};
use crate::group;
use crate::instance::instance;
use crate::state::state;

fn inter(handle: Handle) -> Result<Arc<Communicator>> {
    let comm = comm(handle)?;
    ensure!(comm.is_inter(), ERR_COMM, "the communicator is no intercommunicator");
    Ok(comm)
}

fn give_group(of: Handle, part: impl FnOnce(&Communicator) -> &[Peer], new: Ref<Handle>) -> Result<()> {
    let (members, session) =
        state(|state| state.comms.get(of).map(|entry| (part(&entry.comm).into(), entry.session)))?;
    group::publish(members, session, new)
}

export! {
    fn Comm_rank(of: MPI_Comm, rank: Ref<c_int>) on of {
        rank.set(comm(of)?.team.me as c_int)
    }

    fn Comm_size(of: MPI_Comm, size: Ref<c_int>) on of {
        size.set(comm(of)?.local.len() as c_int)
    }

    fn Comm_group(of: MPI_Comm, group: Ref<MPI_Group>) on of {
        give_group(of, |comm| comm.members(&comm.local), group)
    }

    fn Comm_test_inter(of: MPI_Comm, flag: Ref<c_int>) on of {
        flag.set(comm(of)?.is_inter())
    }

    fn Comm_remote_size(of: MPI_Comm, size: Ref<c_int>) on of {
        size.set(inter(of)?.remote.len() as c_int)
    }

    fn Comm_remote_group(of: MPI_Comm, group: Ref<MPI_Group>) on of {
        inter(of).and_then(|_| give_group(of, |comm| comm.members(&comm.remote), group))
    }

    fn Comm_compare(first: MPI_Comm, second: MPI_Comm, result: Ref<c_int>) on first {
        let (one, other) = (comm(first)?, comm(second)?);
        let local = group::compare(one.members(&one.local), other.members(&other.local));
        let remote = group::compare(one.members(&one.remote), other.members(&other.remote));
        // The four results are numbered from the most alike to the least.
        result.set(if first == second { IDENT } else { local.max(remote).max(CONGRUENT) })
    }

    fn Comm_set_name(of: MPI_Comm, name: Text) on of {
        state(|state| state.comms.get_mut(of).map(|entry| entry.name = name.bytes().into()))
    }

    fn Comm_get_name(of: MPI_Comm, name: Ref<c_char>, len: Ref<c_int>) on of {
        match of {
            COMM_NULL => name.set_text("MPI_COMM_NULL", MAX_OBJECT_NAME, len),
            _ => state(|state| name.set_text(&state.comms.get(of)?.name, MAX_OBJECT_NAME, len)),
        }
    }

    fn Comm_get_parent(parent: Ref<MPI_Comm>) {
        instance().and_then(|_| parent.set(COMM_NULL))
    }
}
