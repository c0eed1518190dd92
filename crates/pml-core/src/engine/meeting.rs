//! The whole job meeting over the fabric, where the launcher cannot serve: a word goes up a binary tree of the ranks, and down.
//!
//! A collective would not do. At the start some ranks may have no engine. And finalizing discards every message that has no
//! receive, as a collective's later rounds have not.

use crate::backend::{Backend, Buffer, MatchBits, Pattern, RecvOp};
use crate::bits::{MAX_RANK, MAX_TAG};
use crate::engine::communicators::Route;
use crate::engine::requests::Owner;
use crate::engine::wire_up::Launcher;
use crate::engine::{Awaited, Driver, Engine, Request};
use crate::slots::{Account, NO_QUEUE};
use crate::{Context, Error, Mode, Peer, Rank, Result, Tag};

/// Our neighbours in the tree, and the receives for their words.
#[derive(Default)]
pub(super) struct Meeting {
    parent: Vec<(Peer, Request)>,
    children: Vec<(Peer, Request)>,
}

/// A word is all in its tag, which also says whether it comes from the parent, from an odd child or from an even one.
fn bits(from: Peer, to: Peer, is_yes: bool) -> MatchBits {
    let place = if from < to { 2 } else { from.0 % 2 };
    let tag = (MAX_TAG & !15) | place << 1 | u32::from(is_yes);
    MatchBits::of(Context::WORLD.internal()).with_source(Rank(MAX_RANK)).with_tag(Tag(tag))
}

impl<B: Backend> Engine<B> {
    fn tree_neighbours(&self) -> Vec<Peer> {
        let around = |Peer(ours): Peer| {
            ours.checked_sub(1).map(|rank| rank / 2).into_iter().chain(2 * ours + 1..=2 * ours + 2)
        };
        self.peers
            .ours
            .into_iter()
            .flat_map(around)
            .filter_map(|rank| self.peers.of_job(Peer(rank)))
            .collect()
    }

    fn expect_words(&mut self, peers: &[Peer]) -> Result<Meeting> {
        let mut meeting = Meeting::default();
        for (&peer, ours) in peers.iter().zip(self.peers.ours.into_iter().cycle()) {
            let (pattern, account) =
                (Pattern { bits: bits(peer, ours, false), ignore: 1 }, Account::new(peer, true));
            let request = self.slots.requests.take_recv(NO_QUEUE, pattern, 0, account);
            // SAFETY: an empty buffer is never touched.
            unsafe {
                self.backend
                    .recv(pattern, RecvOp { buffer: Buffer::EMPTY, token: request.token(), account })?
            };
            if peer < ours { &mut meeting.parent } else { &mut meeting.children }.push((peer, request));
        }
        Ok(meeting)
    }

    fn tell(&mut self, edges: &[(Peer, Request)], is_yes: bool) -> Result<()> {
        for &(peer, _) in edges {
            if let Some(ours) = self.peers.ours.filter(|_| !self.is_dead(peer)) {
                let route = Route { peer, bits: bits(ours, peer, is_yes), account: Account::new(peer, true) };
                // SAFETY: an empty buffer is never touched.
                unsafe { self.send_internal(route, Buffer::EMPTY, Mode::Standard, Owner::Nobody)? };
            }
        }
        Ok(())
    }

    /// Says whether every rank is known to have an engine. One that has none, or dies, cuts the tree, and each piece has a rank at
    /// the cut.
    pub(super) fn vote(&mut self) -> Result<bool> {
        let (all, mut present) = (self.tree_neighbours(), Vec::new());
        for &peer in &all {
            present.extend(self.try_to_connect(peer)?.then_some(peer));
        }
        let Meeting { parent, children } = self.expect_words(&present)?;
        let mut is_yes = present == all;
        for (heard, told) in [(&children, &parent), (&parent, &children)] {
            for &(_, request) in heard {
                is_yes &= match self.wait_slow(request) {
                    Err(Error::PeerDied(_)) => false,
                    word => word?.tag().is_some_and(|Tag(tag)| tag % 2 == 1),
                };
            }
            self.tell(told, is_yes)?;
        }
        self.block(|| Awaited::Unnamed, |engine| (engine.slots.requests.pending_sends == 0).then_some(()));
        self.alive().map(|()| is_yes)
    }

    /// Slurm ends a job whose ranks enter a fence of PMIx's over five minutes apart, and a program's ranks may finish hours
    /// apart. So under such a launcher they [`meet`](Self::meet) first. This must come before anything is discarded.
    pub(super) fn prepare_meeting(&mut self) -> Result<Meeting> {
        match self.launcher.as_ref().is_some_and(Launcher::fences_expire) {
            true => self.expect_words(&self.tree_neighbours()),
            false => Ok(Meeting::default()),
        }
    }

    /// Returns once every rank has called it, or one has died.
    pub(super) fn meet(&mut self, Meeting { parent, children }: Meeting) -> Result<()> {
        for (heard, told) in [(&children, &parent), (&parent, &children)] {
            self.serve_until(|engine| {
                engine.failures.any() || heard.iter().all(|&(_, request)| !engine.is_pending(request))
            })?;
            self.tell(told, true)?;
        }
        Ok(())
    }
}
