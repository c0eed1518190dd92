//! What a program can ask of a communicator.

use std::ffi::{c_char, c_int};
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};

use super::{Communicator, comm, max_tag};
use crate::abi::*;
use crate::arguments::Ref;
use crate::export::export;
use crate::failure::{Result, ensure, failure};
use crate::group;
use crate::instance::instance;
use crate::state::state;

fn inter(handle: Handle) -> Result<Arc<Communicator>> {
    let comm = comm(handle)?;
    ensure!(comm.is_inter(), ERR_COMM, "the communicator is no intercommunicator");
    Ok(comm)
}

/// The program is given the address of a predefined attribute's value.
fn attribute(of: Handle, key: c_int, value: Ref<*mut c_int>, flag: Ref<c_int>) -> Result<()> {
    static VALUES: [AtomicI32; 7] = [const { AtomicI32::new(0) }; 7];
    comm(of)?;
    let found = match key {
        TAG_UB => max_tag() as c_int,
        IO => ANY_SOURCE,
        HOST => PROC_NULL,
        WTIME_IS_GLOBAL => 0,
        LASTUSEDCODE => crate::errhandler::last_code(),
        // A library that cannot spawn need not set these.
        APPNUM | UNIVERSE_SIZE => return flag.set(false),
        _ => return Err(failure!(ERR_KEYVAL, "{key} is no predefined attribute's key")),
    };
    let place = &VALUES[(key - TAG_UB) as usize];
    place.store(found, Ordering::Relaxed);
    value.set(place.as_ptr()).and(flag.set(true))
}

export! {
    fn Comm_rank(of: Handle, rank: Ref<c_int>) on of {
        rank.set(comm(of)?.team.me as c_int)
    }

    fn Comm_size(of: Handle, size: Ref<c_int>) on of {
        size.set(comm(of)?.local.len() as c_int)
    }

    fn Comm_group(of: Handle, group: Ref<Handle>) on of {
        comm(of).and_then(|comm| group::publish(comm.members(&comm.local).into(), group))
    }

    fn Comm_test_inter(of: Handle, flag: Ref<c_int>) on of {
        flag.set(comm(of)?.is_inter())
    }

    fn Comm_remote_size(of: Handle, size: Ref<c_int>) on of {
        size.set(inter(of)?.remote.len() as c_int)
    }

    fn Comm_remote_group(of: Handle, group: Ref<Handle>) on of {
        inter(of).and_then(|comm| group::publish(comm.members(&comm.remote).into(), group))
    }

    fn Comm_compare(first: Handle, second: Handle, result: Ref<c_int>) on first {
        let (one, other) = (comm(first)?, comm(second)?);
        let local = group::compare(one.members(&one.local), other.members(&other.local));
        let remote = group::compare(one.members(&one.remote), other.members(&other.remote));
        // The four results are numbered from the most alike to the least.
        result.set(if first == second { IDENT } else { local.max(remote).max(CONGRUENT) })
    }

    fn Comm_get_attr(of: Handle, key: c_int, value: Ref<*mut c_int>, flag: Ref<c_int>) on of {
        attribute(of, key, value, flag)
    }

    fn Attr_get(of: Handle, key: c_int, value: Ref<*mut c_int>, flag: Ref<c_int>) on of {
        attribute(of, key, value, flag)
    }

    fn Comm_set_name(of: Handle, name: Ref<c_char>) on of {
        state(|state| state.comms.get_mut(of).map(|entry| entry.name = name.text()))
    }

    fn Comm_get_name(of: Handle, name: Ref<c_char>, len: Ref<c_int>) on of {
        match of {
            COMM_NULL => name.set_text("MPI_COMM_NULL", MAX_OBJECT_NAME, len),
            _ => state(|state| name.set_text(&state.comms.get(of)?.name, MAX_OBJECT_NAME, len)),
        }
    }

    fn Comm_get_parent(parent: Ref<Handle>) {
        instance().and_then(|_| parent.set(COMM_NULL))
    }
}
