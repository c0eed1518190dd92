//! Active-target synchronization: fences, and post, start, complete and wait. And what any operation waits for first.

use std::ffi::c_int;

use pml::raw::{Buffer, Engine, Request};
use pml::{Fabric, Mode, Rank, Tag};

use super::completion::{Depth, complete};
use super::{Epoch, Hold, Window, check_assertions, locks, with_window};
use crate::abi::*;
use crate::arguments::Ref;
use crate::comm::ranks_within;
use crate::export::export;
use crate::failure::{Result, ensure, failure};
use crate::group::group;
use crate::instance::{either, instance};

/// The tags of two empty messages.
const POSTED: Tag = Tag(0);
const COMPLETED: Tag = Tag(1);

impl Window {
    fn signal(&self, engine: &mut Engine<Fabric>, rank: u32, tag: Tag) -> Result<()> {
        // SAFETY: an empty buffer is never touched.
        let send = unsafe {
            engine.isend(self.comm.team.queue, Buffer::EMPTY, Rank(rank).into(), tag, Mode::Standard)
        }?;
        Ok(engine.free(send)?)
    }

    fn expect(&self, engine: &mut Engine<Fabric>, rank: u32, tag: Tag) -> Result<Request> {
        // SAFETY: as above.
        Ok(unsafe { engine.irecv(self.comm.team.queue, Buffer::EMPTY, Rank(rank).into(), tag.into()) }?)
    }
}

/// Waits until an operation may reach `rank`. `None` is the null process.
pub(super) fn await_access(win: Handle, rank: c_int) -> Result<Option<usize>> {
    loop {
        let hold = with_window(win, |window, engine| {
            let place = (rank != PROC_NULL).then(|| window.rank(rank)).transpose()?;
            ensure!(window.epoch != Epoch::None, ERR_RMA_SYNC, "no access epoch is open on the window");
            if matches!(window.epoch, Epoch::Fenced | Epoch::InFence) {
                window.epoch = Epoch::InFence;
                return Ok(Hold::Granted);
            }
            let Some(target) = place.map(|place| &mut window.targets[place]) else {
                return Ok(Hold::Granted);
            };
            if let Hold::AwaitsPost(post) = target.hold
                && engine.peek(post).is_some()
            {
                target.hold = Hold::Granted;
                engine.wait(post)?;
            }
            Ok(target.hold)
        })?;
        match hold {
            Hold::Granted => return Ok(usize::try_from(rank).ok()),
            Hold::AwaitsPost(post) => instance()?.wait_without_completing(post),
            Hold::AwaitsSharedLock => locks::acquire(win, rank as usize, LOCK_SHARED)?,
            Hold::None => {
                return Err(failure!(ERR_RMA_SYNC, "the access epoch does not include rank {rank}"));
            }
        }
    }
}

/// The ranks that the access epoch includes.
pub(super) fn included(window: &Window) -> Vec<usize> {
    (0..window.targets.len()).filter(|&rank| window.targets[rank].hold != Hold::None).collect()
}

/// Ends the exposure epoch if all its origins have completed. If not, it gives a request to wait for.
fn try_to_end_exposure(win: Handle) -> Result<Option<Request>> {
    with_window(win, |window, engine| {
        let posted = window
            .posted
            .as_mut()
            .ok_or_else(|| failure!(ERR_RMA_SYNC, "no exposure epoch is open on the window"))?;
        while let Some(completion) = posted.pop_if(|completion| engine.peek(*completion).is_some()) {
            window.exposure_error = window.exposure_error.take().or(engine.wait(completion).err());
        }
        let next = posted.last().copied();
        let has_ended = window.posted.take_if(|posted| posted.is_empty()).is_some();
        window.exposure_error.take_if(|_| has_ended).map_or(Ok(next), |error| Err(error.into()))
    })
}

export! {
    fn Win_fence(assertions: c_int, win: MPI_Win) on win {
        let comm = with_window(win, |window, _| {
            check_assertions(assertions, MODE_NOSTORE | MODE_NOPUT | MODE_NOPRECEDE | MODE_NOSUCCEED | MODE_NOCHECK)?;
            let is_free = matches!(window.epoch, Epoch::None | Epoch::Fenced | Epoch::InFence) && window.posted.is_none();
            ensure!(is_free, ERR_RMA_SYNC, "an epoch of another kind is open on the window");
            window.epoch = if assertions & MODE_NOSUCCEED == 0 { Epoch::Fenced } else { Epoch::None };
            Ok(window.comm.clone())
        })?;
        // The others must not be left waiting because an operation here has failed.
        let completed = complete::<false>(win, None, Depth::Remote);
        either!(&comm.inner, inner => inner.barrier())?;
        completed
    }

    fn Win_post(origins: MPI_Group, assertions: c_int, win: MPI_Win) on win {
        let origins = group(origins)?;
        with_window(win, |window, engine| {
            check_assertions(assertions, MODE_NOCHECK | MODE_NOSTORE | MODE_NOPUT)?;
            ensure!(window.posted.is_none() && window.epoch != Epoch::InFence, ERR_RMA_SYNC, "an exposure epoch is open on the window");
            let mut completions = Vec::new();
            let posted = ranks_within(&window.comm, &origins)?.into_iter().try_for_each(|rank| {
                completions.push(window.expect(engine, rank, COMPLETED)?);
                if assertions & MODE_NOCHECK == 0 { window.signal(engine, rank, POSTED) } else { Ok(()) }
            });
            window.posted = Some(completions);
            posted
        })
    }

    fn Win_start(targets: MPI_Group, assertions: c_int, win: MPI_Win) on win {
        let targets = group(targets)?;
        let awaited = with_window(win, |window, engine| {
            check_assertions(assertions, MODE_NOCHECK)?;
            let ranks = window.check_no_epoch().and_then(|()| ranks_within(&window.comm, &targets))?;
            window.epoch = Epoch::Started;
            for &rank in &ranks {
                let hold = if assertions == 0 { Hold::AwaitsPost(window.expect(engine, rank, POSTED)?) } else { Hold::Granted };
                window.targets[rank as usize].hold = hold;
            }
            Ok(if window.is_loaded_from { ranks } else { Vec::new() })
        })?;
        awaited.into_iter().try_for_each(|rank| await_access(win, rank as c_int).map(drop))
    }

    fn Win_complete(win: MPI_Win) on win {
        let ranks = with_window(win, |window, _| {
            ensure!(window.epoch == Epoch::Started, ERR_RMA_SYNC, "no access epoch has been started on the window");
            Ok(included(window))
        })?;
        let posted = ranks.iter().map(|&rank| await_access(win, rank as c_int).map(drop)).fold(Ok(()), Result::and);
        let completed = posted.and(complete::<false>(win, None, Depth::Remote));
        with_window(win, |window, engine| {
            window.epoch = Epoch::None;
            ranks.iter().for_each(|&rank| window.targets[rank].hold = Hold::None);
            ranks.iter().map(|&rank| window.signal(engine, rank as u32, COMPLETED)).fold(completed, Result::and)
        })
    }

    fn Win_wait(win: MPI_Win) on win {
        while let Some(completion) = try_to_end_exposure(win)? {
            instance()?.wait_without_completing(completion);
        }
        Ok(())
    }

    fn Win_test(win: MPI_Win, flag: Ref<c_int>) on win {
        instance()?.progress();
        flag.set(try_to_end_exposure(win)?.is_none())
    }
}
