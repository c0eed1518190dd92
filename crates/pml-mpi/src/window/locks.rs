//! Passive-target synchronization. A rank's lock is one word, which origins change with atomics: so where those need nothing of the
//! target, neither does locking.
//!
//! The word counts its shared holders, and has a bit for an exclusive one. Sharers count themselves in even while that is set, and
//! so go next. A queue would be fairer, but could deadlock, since `MPI_Win_lock_all` takes each lock only when it is first needed.

use std::ffi::c_int;
use std::time::Duration;

use pml::one_sided::Atomic;

use super::completion::{Depth, complete};
use super::epochs::included;
use super::{Epoch, Hold, check_assertions, with_window};
use crate::abi::*;
use crate::export::export;
use crate::failure::{Result, ensure};
use crate::instance::{self, instance};

const EXCLUSIVE: u64 = 1 << 63;

/// A waiter tries so often at once, and then naps between its attempts.
const QUICK_ATTEMPTS: u32 = 200;
const NAP: Duration = Duration::from_micros(50);

/// Gives the word as it was.
fn update(win: Handle, rank: usize, what: Atomic<u64>) -> Result<u64> {
    let mut old = [0];
    let request = with_window(win, |window, engine| {
        let word = window.targets[rank].lock.open(engine, &mut window.remotes)?.expect("every rank has one");
        // SAFETY: it is waited for at once.
        Ok(unsafe { engine.atomic(word, 0, what, old[..].as_mut().into()) }?)
    })?;
    instance::wait::<false>(request)?;
    Ok(old[0])
}

/// Follows a failed attempt. The holder may be waiting for this rank, or may have died.
fn back_off(win: Handle, attempts: &mut u32) -> Result<()> {
    instance()?.progress();
    *attempts = attempts.saturating_add(1);
    if *attempts < QUICK_ATTEMPTS {
        return Ok(());
    }
    std::thread::sleep(NAP);
    with_window(win, |window, engine| {
        match window.comm.peers().iter().position(|&peer| engine.is_dead(peer)) {
            Some(rank) => Err(pml::Error::RankDied(pml::Rank(rank as u32)).into()),
            None => Ok(()),
        }
    })
}

pub(super) fn acquire(win: Handle, rank: usize, kind: c_int) -> Result<()> {
    let note = |added: u64, hold: Option<Hold>| {
        with_window(win, |window, _| {
            let target = &mut window.targets[rank];
            (target.added, target.hold) = (target.added + added, hold.unwrap_or(target.hold));
            Ok(())
        })
    };
    let mut attempts = 0;
    if kind == LOCK_EXCLUSIVE {
        while update(win, rank, Atomic::CompareSwap { expected: 0, new: EXCLUSIVE })? != 0 {
            back_off(win, &mut attempts)?;
        }
        note(EXCLUSIVE, Some(Hold::Granted))
    } else {
        let mut word = update(win, rank, Atomic::Add(1))?;
        note(1, None)?;
        while word & EXCLUSIVE != 0 {
            back_off(win, &mut attempts)?;
            word = update(win, rank, Atomic::Add(0))?;
        }
        note(0, Some(Hold::Granted))
    }
}

/// Completes the operations with `rank`, or with all, and lets go of the locks.
fn release(win: Handle, rank: Option<usize>) -> Result<()> {
    let completed = complete::<false>(win, rank, Depth::Remote);
    let held = with_window(win, |window, _| {
        window.epoch = match window.epoch {
            Epoch::Locked(count @ 2..) => Epoch::Locked(count - 1),
            _ => Epoch::None,
        };
        let mut ranks = rank
            .map_or_else(|| included(window), |rank| vec![rank])
            .into_iter()
            .map(|rank| (rank, 0))
            .collect::<Vec<_>>();
        for (rank, added) in &mut ranks {
            (window.targets[*rank].hold, *added) =
                (Hold::None, std::mem::take(&mut window.targets[*rank].added));
        }
        Ok(ranks.into_iter().filter(|&(_, added)| added != 0))
    })?;
    held.map(|(rank, added)| update(win, rank, Atomic::Add(added.wrapping_neg())).map(drop))
        .fold(completed, Result::and)
}

export! {
    fn Win_lock(kind: c_int, rank: c_int, assertions: c_int, win: MPI_Win) on win {
        let place = with_window(win, |window, _| {
            ensure!(matches!(kind, LOCK_SHARED | LOCK_EXCLUSIVE), ERR_LOCKTYPE, "{kind} is no kind of lock");
            check_assertions(assertions, MODE_NOCHECK)?;
            let place = (rank != PROC_NULL).then(|| window.rank(rank)).transpose()?;
            let count = if let Epoch::Locked(count) = window.epoch { count } else { window.check_no_epoch().map(|()| 0)? };
            if let Some(target) = place.map(|place| &mut window.targets[place]) {
                ensure!(target.hold == Hold::None, ERR_RMA_SYNC, "rank {rank}'s window is locked already");
                target.hold = Hold::Granted;
            }
            window.epoch = Epoch::Locked(count + 1);
            Ok(place.filter(|_| assertions == 0).map(|place| (place, place == window.comm.team.me)))
        })?;
        let Some((place, is_ours)) = place else { return Ok(()) };
        // A program that polls its own window under a lock must let others have it in between.
        if is_ours {
            instance()?.progress();
        }
        acquire(win, place, kind).inspect_err(|_| drop(release(win, Some(place))))
    }

    fn Win_unlock(rank: c_int, win: MPI_Win) on win {
        let place = with_window(win, |window, _| {
            let place = (rank != PROC_NULL).then(|| window.rank(rank)).transpose()?;
            let (Epoch::Locked(count), true) = (window.epoch, place.is_none_or(|place| window.targets[place].hold != Hold::None)) else {
                return Err(crate::failure::failure!(ERR_RMA_SYNC, "rank {rank}'s window is not locked"));
            };
            if place.is_none() && count > included(window).len() {
                window.epoch = if count > 1 { Epoch::Locked(count - 1) } else { Epoch::None };
            }
            Ok(place)
        })?;
        place.map_or(Ok(()), |place| release(win, Some(place)))
    }

    fn Win_lock_all(assertions: c_int, win: MPI_Win) on win {
        let needed_now = with_window(win, |window, _| {
            check_assertions(assertions, MODE_NOCHECK).and_then(|()| window.check_no_epoch())?;
            window.epoch = Epoch::LockedAll;
            let (hold, me) = (if assertions == 0 { Hold::AwaitsSharedLock } else { Hold::Granted }, window.comm.team.me);
            window.targets.iter_mut().for_each(|target| target.hold = hold);
            Ok(if assertions != 0 { 0..0 } else if window.is_loaded_from { 0..window.targets.len() } else { me..me + 1 })
        })?;
        instance()?.progress();
        needed_now.into_iter().try_for_each(|rank| acquire(win, rank, LOCK_SHARED)).inspect_err(|_| drop(release(win, None)))
    }

    fn Win_unlock_all(win: MPI_Win) on win {
        let epoch = with_window(win, |window, _| Ok(window.epoch))?;
        ensure!(epoch == Epoch::LockedAll, ERR_RMA_SYNC, "the window has not been locked by MPI_Win_lock_all");
        release(win, None)
    }
}
