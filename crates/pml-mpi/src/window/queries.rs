//! What a program can ask of a window, and its name, hints and error handler.

use std::ffi::{c_char, c_int};

use super::{Window, with_window};
use crate::abi::*;
use crate::arguments::{AddressOut, Ref, Text};
use crate::errhandler::{self, Subject, raise};
use crate::export::export;
use crate::failure::{ensure, failure};
use crate::group;
use crate::info::{self, Info, MEMORY_KINDS};
use crate::state::state;

/// The hints that are kept and reported, and their defaults. Only the last two change anything.
const HINTS: [(&str, Option<&str>); 9] = [
    ("no_locks", Some("false")),
    ("accumulate_ordering", Some("rar,raw,war,waw")),
    ("accumulate_ops", Some("same_op_no_op")),
    ("mpi_accumulate_granularity", Some("0")),
    ("same_size", Some("false")),
    ("same_disp_unit", Some("false")),
    ("mpi_assert_memory_alloc_kinds", None),
    ("alloc_shared_noncontig", Some("false")),
    ("mpi_minimum_memory_alignment", None),
];

impl Window {
    pub(super) fn take_hints(&mut self, given: &Info) {
        for (key, default) in HINTS {
            let is_sensible = default != Some("false") || given.parse::<bool>(key).is_some();
            given.get(key).filter(|_| is_sensible).inspect(|&value| self.hints.set(key, value));
        }
    }
}

export! {
    fn Win_shared_query | Win_shared_query_c(win: MPI_Win, rank: c_int, size: Ref<MPI_Aint>, unit: Ref<Place>, base: AddressOut) on win {
        with_window(win, |window, engine| {
            ensure!(window.attributes.flavor != WIN_FLAVOR_DYNAMIC, ERR_RMA_FLAVOR, "the window is dynamic");
            let first = || window.targets.iter().position(|target| target.size > 0).unwrap_or(0);
            let rank = if rank == PROC_NULL { first() } else { window.rank(rank)? };
            window.memory_of(engine, rank)?;
            let target = &window.targets[rank];
            window.is_loaded_from |= !target.mapped.is_null() && rank != window.comm.team.me;
            size.set(if target.mapped.is_null() { 0 } else { target.size })?;
            unit.set(Place::try_from(target.unit).map_err(|_| failure!(ERR_VALUE_TOO_LARGE, "the unit does not fit an int"))?)?;
            base.set(target.mapped.cast())
        })
    }

    fn Win_get_group(win: MPI_Win, new: Ref<MPI_Group>) on win {
        let (members, session) = with_window(win, |window, _| Ok((window.comm.peers().into(), window.session)))?;
        group::publish(members, session, new)
    }

    fn Win_set_name(win: MPI_Win, name: Text) on win {
        state(|state| state.windows.get_mut(win).map(|window| window.name = name.bytes().into()))
    }

    fn Win_get_name(win: MPI_Win, name: Ref<c_char>, len: Ref<c_int>) on win {
        match win {
            WIN_NULL => name.set_text("MPI_WIN_NULL", MAX_OBJECT_NAME, len),
            _ => with_window(win, |window, _| name.set_text(&window.name, MAX_OBJECT_NAME, len)),
        }
    }

    fn Win_set_info(win: MPI_Win, hints: MPI_Info) on win {
        let hints = info::hints(hints)?;
        state(|state| state.windows.get_mut(win).map(|window| window.take_hints(&hints)))
    }

    fn Win_get_info(win: MPI_Win, new: Ref<MPI_Info>) on win {
        let (chosen, mut all) = (with_window(win, |window, _| Ok(window.hints.clone()))?, Info::of([MEMORY_KINDS]));
        for (key, default) in HINTS {
            chosen.get(key).or(default.map(str::as_bytes)).inspect(|&value| all.set(key, value));
        }
        all.publish(new)
    }

    fn Win_set_errhandler(win: MPI_Win, handler: MPI_Errhandler) on win {
        with_window(win, |window, _| errhandler::check(handler, Some(Subject::Window)).map(|()| window.handler = handler))
    }

    fn Win_get_errhandler(win: MPI_Win, handler: Ref<MPI_Errhandler>) on win {
        with_window(win, |window, _| handler.set(window.handler))
    }

    fn Win_call_errhandler(win: MPI_Win, code: c_int) on win {
        with_window(win, |_, _| Ok(()))?;
        raise(NAME, win, failure!(code, "the program has called its handler"));
        Ok(())
    }
}
