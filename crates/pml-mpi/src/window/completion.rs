//! Completing a window's operations, and the flushes.
//!
//! Several threads may do that at once. So each waits for requests without taking them, and whoever comes first afterwards completes them.

use std::ffi::c_int;
use std::sync::atomic::{Ordering, fence};

use pml::Fabric;
use pml::raw::{Engine, Request};

use super::{Epoch, Hold, Window, with_window};
use crate::abi::*;
use crate::datatype::Described;
use crate::export::export;
use crate::failure::{Result, ensure};
use crate::instance::{self, instance};
use crate::state::enter;

/// With so many operations unfinished at one target, the next waits for them. That bounds an epoch's memory.
const MOST_UNFINISHED: usize = 4096;

/// A program may spin on operations that never enter the layer, while others wait for this rank to serve theirs. So one in this many
/// synchronizations and requests makes progress.
const CALLS_PER_PROGRESS: u8 = 32;

type Kept = [Option<Box<Described>>; 2];

/// One target's operations.
#[derive(Default)]
pub(super) struct Unfinished {
    /// With what they need, or `None` if the program has the request.
    requests: Vec<(Request, Option<Kept>)>,
    /// How many have been started that need a flush of the layer's, and how many have had one.
    to_flush: u64,
    flushed: u64,
    /// Whether it is among the window's `touched`.
    is_listed: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Depth {
    /// The buffers are free.
    Local,
    /// And the target's memory has changed.
    Remote,
}

impl Unfinished {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.requests.is_empty() && self.to_flush == self.flushed
    }
}

impl Window {
    /// Takes note of an operation, and says whether there are too many.
    pub(super) fn track(
        &mut self,
        engine: &mut Engine<Fabric>,
        rank: usize,
        request: Request,
        kept: Option<Kept>,
        is_put: bool,
    ) -> bool {
        let target = &mut self.targets[rank];
        let (unfinished, has_finished) =
            (&mut target.unfinished, matches!(engine.peek(request), Some(Ok(_))));
        // A put to this rank itself may have gone through the fabric.
        let has_taken_effect =
            has_finished && !(is_put && (target.mapped.is_null() || rank == self.comm.team.me));
        // All but a put have taken effect when they finish. But the program may free its request.
        unfinished.to_flush += u64::from(!has_taken_effect && (is_put || kept.is_none()));
        match kept {
            Some(_) if has_finished => drop(engine.wait(request)),
            None if has_finished => {}
            kept => unfinished.requests.push((request, kept)),
        }
        if !unfinished.is_empty() && !std::mem::replace(&mut unfinished.is_listed, true) {
            self.touched.push(rank);
        }
        unfinished.requests.len() >= MOST_UNFINISHED
    }

    /// Counts a call, and says whether it is one of those that make progress.
    #[inline(always)]
    pub(super) fn is_due_to_serve(&mut self) -> bool {
        self.calls = self.calls.wrapping_add(1);
        self.calls.is_multiple_of(CALLS_PER_PROGRESS)
    }

    /// Completes the requests that have finished. Gives the first error.
    fn reap(&mut self, engine: &mut Engine<Fabric>, rank: usize) -> Result<()> {
        let mut result = Ok(());
        self.targets[rank].unfinished.requests.retain(|(request, kept)| {
            let has_finished = engine.peek(*request).is_some();
            if has_finished
                && kept.is_some()
                && let (Err(error), Ok(())) = (engine.wait(*request), &result)
            {
                result = Err(error.into());
            }
            !has_finished
        });
        result
    }
}

/// Completes the operations with `rank`, or with all.
#[inline(always)]
pub(super) fn complete<const ALONE: bool>(win: Handle, rank: Option<usize>, depth: Depth) -> Result<()> {
    complete_if::<ALONE>(win, depth, |_| Ok(rank))
}

/// The same, with the rank that `check` gives.
#[inline(always)]
fn complete_if<const ALONE: bool>(
    win: Handle,
    depth: Depth,
    check: impl FnOnce(&Window) -> Result<Option<usize>>,
) -> Result<()> {
    let (rank, is_idle) = enter::<ALONE, _>(
        #[inline(always)]
        |state, _| {
            let Some(window) = state.windows.find(win) else { return Err(state.windows.refuse(win)) };
            let rank = check(window)?;
            let has_nothing =
                rank.map_or(window.touched.is_empty(), |rank| window.targets[rank].unfinished.is_empty());
            Ok((rank, !window.is_due_to_serve() && has_nothing))
        },
    )?;
    if depth == Depth::Remote {
        fence(Ordering::SeqCst);
    }
    if is_idle { Ok(()) } else { complete_slow(win, rank, depth) }
}

#[inline(never)]
fn complete_slow(win: Handle, rank: Option<usize>, depth: Depth) -> Result<()> {
    let (ranks, requests) = with_window(win, |window, _| {
        let ranks = rank.map_or_else(|| window.touched.clone(), |rank| vec![rank]);
        let requests = ranks.iter().flat_map(|&rank| &window.targets[rank].unfinished.requests);
        let requests = Vec::from_iter(requests.map(|&(request, _)| request));
        Ok((ranks, requests))
    })?;
    requests
        .iter()
        .try_for_each(|&request| instance().map(|instance| instance.wait_without_completing(request)))?;

    let mut result = Ok(());
    let flushes = with_window(win, |window, engine| {
        let mut flushes = Vec::new();
        for &rank in &ranks {
            result = std::mem::replace(&mut result, Ok(())).and(window.reap(engine, rank));
            let Unfinished { to_flush, flushed, .. } = window.targets[rank].unfinished;
            if depth == Depth::Remote
                && to_flush != flushed
                && let Some(remote) = window.memory_of(engine, rank)?
            {
                flushes.push((rank, to_flush, engine.flush(remote)));
            }
        }
        Ok(flushes)
    })?;
    if requests.is_empty() && flushes.is_empty() {
        instance()?.progress();
    }
    for (.., flush) in &flushes {
        result = result.and(flush.clone().and_then(instance::wait::<false>).map(drop).map_err(Into::into));
    }
    with_window(win, |Window { targets, touched, .. }, _| {
        for (rank, count, _) in flushes {
            targets[rank].unfinished.flushed = targets[rank].unfinished.flushed.max(count);
        }
        if rank.is_none() || touched.len() == 1 {
            touched.retain(|&rank| {
                let unfinished = &mut targets[rank].unfinished;
                unfinished.is_listed = !unfinished.is_empty();
                unfinished.is_listed
            });
        }
        result
    })
}

#[inline(always)]
fn flush<const ALONE: bool>(win: Handle, rank: Option<c_int>, depth: Depth) -> Result<()> {
    complete_if::<ALONE>(
        win,
        depth,
        #[inline(always)]
        |window| {
            ensure!(
                matches!(window.epoch, Epoch::Locked(_) | Epoch::LockedAll),
                ERR_RMA_SYNC,
                "no lock is held on the window"
            );
            let Some(rank) = rank.filter(|&rank| rank != PROC_NULL) else { return Ok(None) };
            ensure!(
                window.targets[window.rank(rank)?].hold != Hold::None,
                ERR_RMA_SYNC,
                "rank {rank}'s window is not locked"
            );
            Ok(Some(rank as usize))
        },
    )
}

export! {
    #[critical_path]
    fn Win_flush(rank: c_int, win: MPI_Win) on win {
        flush::<ALONE>(win, Some(rank), Depth::Remote)
    }

    #[critical_path]
    fn Win_flush_local(rank: c_int, win: MPI_Win) on win {
        flush::<ALONE>(win, Some(rank), Depth::Local)
    }

    fn Win_flush_all(win: MPI_Win) on win {
        flush::<false>(win, None, Depth::Remote)
    }

    fn Win_flush_local_all(win: MPI_Win) on win {
        flush::<false>(win, None, Depth::Local)
    }

    // A program that waits for its memory to change calls only this.
    fn Win_sync(win: MPI_Win) on win {
        with_window(win, |_, _| Ok(()))?;
        instance()?.progress();
        fence(Ordering::SeqCst);
        Ok(())
    }
}
