//! Passive-target synchronization. A rank's lock is one word, which origins change with atomics: so where those need nothing of the
//! target, neither does locking.
//!
//! ```text
//!  63         44 43         24  23 22         0
//! ┌─────────────┬─────────────┬───┬────────────┐
//! │ next ticket │ now serving │ X │  sharers   │     X: it is held exclusively
//! └─────────────┴─────────────┴───┴────────────┘
//! ```
//!
//! A free lock is zero, and one atomic takes it. Those who want it exclusively queue by ticket, or a rank that polls under the lock
//! would starve them. Sharers count themselves in even while X is set, and so go next. They make way for the queue too, but not for
//! long: `MPI_Win_lock_all` takes each lock only when it is first needed, so strict turns could deadlock.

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

const EXCLUSIVE: u64 = 1 << 23;
const HOLDERS: u64 = (1 << 24) - 1;
const SERVING: u32 = 24;
const NEXT: u32 = 44;
const TICKETS: u64 = 1 << 20;

/// A waiter tries so often at once, and then naps between its attempts.
const QUICK_ATTEMPTS: u32 = 200;
const NAP: Duration = Duration::from_micros(50);

/// After how many attempts a sharer no longer makes way.
const POLITE_ATTEMPTS: u32 = QUICK_ATTEMPTS + 20;

/// The ticket that is being served, and the next to be given.
fn tickets(word: u64) -> (u64, u64) {
    ((word >> SERVING) % TICKETS, word >> NEXT)
}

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

/// Looks at the word again, after a while. The holder may be waiting for this rank, or may have died.
fn retry(win: Handle, rank: usize, attempts: &mut u32) -> Result<u64> {
    instance()?.progress();
    *attempts = attempts.saturating_add(1);
    if *attempts > QUICK_ATTEMPTS {
        std::thread::sleep(NAP);
        let dead = with_window(win, |window, engine| {
            Ok(window.comm.peers().iter().position(|&peer| engine.is_dead(peer)))
        })?;
        dead.map_or(Ok(()), |dead| Err(pml::Error::RankDied(pml::Rank(dead as u32))))?;
    }
    update(win, rank, Atomic::Add(0))
}

pub(super) fn acquire(win: Handle, rank: usize, kind: c_int) -> Result<()> {
    let note = |added: u64, hold: Option<Hold>| {
        with_window(win, |window, _| {
            let target = &mut window.targets[rank];
            (target.added, target.hold) = (target.added + added, hold.unwrap_or(target.hold));
            Ok(())
        })
    };
    if kind == LOCK_EXCLUSIVE {
        return take_exclusively(win, rank).and_then(|()| note(EXCLUSIVE, Some(Hold::Granted)));
    }
    let (mut word, mut attempts) = (update(win, rank, Atomic::Add(1))?, 0);
    let (serving, next) = tickets(word);
    if serving != next && word & EXCLUSIVE == 0 {
        word = update(win, rank, Atomic::Add(u64::MAX))?;
        while tickets(word).0 == serving && word > HOLDERS && attempts < POLITE_ATTEMPTS {
            word = retry(win, rank, &mut attempts)?;
        }
        word = update(win, rank, Atomic::Add(1))?;
    }
    note(1, None)?;
    while word & EXCLUSIVE != 0 {
        word = retry(win, rank, &mut attempts)?;
    }
    note(0, Some(Hold::Granted))
}

fn take_exclusively(win: Handle, rank: usize) -> Result<()> {
    if update(win, rank, Atomic::CompareSwap { expected: 0, new: EXCLUSIVE })? == 0 {
        return Ok(());
    }
    let before = update(win, rank, Atomic::Add(1 << NEXT))?;
    let (ticket, mut word, mut attempts) = (tickets(before).1, before.wrapping_add(1 << NEXT), 0);
    loop {
        let ((serving, next), following) = (tickets(word), (ticket + 1) % TICKETS);
        if serving != ticket || word & HOLDERS != 0 {
            word = retry(win, rank, &mut attempts)?;
            continue;
        }
        // The last in the queue clears it.
        let queue = if following == next { 0 } else { next << NEXT | following << SERVING };
        let seen = update(win, rank, Atomic::CompareSwap { expected: word, new: queue | EXCLUSIVE })?;
        if std::mem::replace(&mut word, seen) == seen {
            return Ok(());
        }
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
