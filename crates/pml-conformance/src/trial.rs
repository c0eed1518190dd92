//! What a case has to work with.

use pml_core::backend::Backend;
use pml_core::raw::{Engine, Queue};
use pml_core::{Comm, Peer, Pml, Rank, Report, Result, Sharing, Unshared};

use crate::Effort;
use crate::scene::{Scene, Timing};
use crate::verdict::SKIPPED;

/// Lengths on both sides of where fabrics like to change their ways, for those that do not say.
const SIZES: [usize; 14] =
    [0, 1, 40, 41, 100, 129, 1000, 2049, 4096, 8193, 20_000, 65_537, 262_145, (1 << 20) + 3];
/// A threshold above this is crossed by one case, and not by all.
const ROUTINE: usize = 2 << 20;

/// Where a library's own thread competes for the cores, every hop can cost a time slice. Loops are
/// then shorter by this factor, and only the fabric's own thresholds add to a few sizes. So too on a
/// simulated fabric, which has seeds in place of repetitions.
const SLOW: usize = 25;
const FEW_SIZES: [usize; 4] = [0, 41, 2049, 262_145];

pub(crate) struct Trial<B: Backend, S: Sharing = Unshared> {
    pml: Option<Pml<B, S>>,
    pub(crate) world: Comm<B, S>,
    /// For the tests' own signals, which no wildcard under test should see.
    pub(crate) side: Comm<B, S>,
    pub(crate) effort: Effort,
    slow: bool,
}

impl<B: Backend, S: Sharing> Trial<B, S> {
    /// Plays `body`. Unless that finalizes, it must leave nothing behind. It is skipped if it is
    /// `one_sided` and the fabric is not.
    pub(crate) fn play(
        pml: Pml<B, S>,
        effort: Effort,
        one_sided: bool,
        body: fn(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let (world, slow) = (pml.world(), pml.description().spins_a_thread || pml.clock().0.is_some());
        let mut trial = Self { side: world.dup()?, world, slow, pml: Some(pml), effort };
        match one_sided && trial.pml().limits().max_active == 0 {
            true => trial.skip("this fabric has no one-sided operations")?,
            false => body(&mut trial)?,
        }
        if trial.pml.is_some() {
            assert_eq!(trial.finalize()?, Report::default(), "the case left messages behind");
        }
        Ok(())
    }

    pub(crate) fn pml(&self) -> &Pml<B, S> {
        self.pml.as_ref().expect("the case has finalized")
    }

    /// The raw tier, and the world's queue in it.
    pub(crate) fn raw<T>(&self, action: impl FnOnce(&mut Engine<B>, Queue) -> T) -> T {
        // SAFETY: no case replaces the engine.
        unsafe { self.pml().with_engine(|engine| action(engine, self.world.queue())) }
    }

    pub(crate) fn finalize(&mut self) -> Result<Report> {
        self.pml.take().expect("a case finalizes once").finalize()
    }

    /// Says that the rule does not apply here.
    pub(crate) fn skip(&self, reason: &str) -> Result<()> {
        if self.rank() == 0 {
            println!("{SKIPPED}{reason}");
        }
        Ok(())
    }

    /// Stays out of the library for a while.
    pub(crate) fn pause(&self, time: std::time::Duration) {
        self.pml().clock().sleep(time);
    }

    pub(crate) fn rank(&self) -> u32 {
        self.world.rank().0
    }

    /// The ranks on our left and on our right.
    pub(crate) fn neighbours(&self) -> (Rank, Rank) {
        let size = self.world.size();
        (Rank((self.rank() + size - 1) % size), Rank((self.rank() + 1) % size))
    }

    pub(crate) fn peer(&self, rank: u32) -> Peer {
        self.world.peers()[rank as usize]
    }

    pub(crate) fn neighbouring_peers(&self) -> (Peer, Peer) {
        let (left, right) = self.neighbours();
        (self.peer(left.0), self.peer(right.0))
    }

    /// How often a loop runs.
    pub(crate) fn rounds(&self, usual: usize, long: usize) -> usize {
        (if self.effort.long { long } else { usual }).div_ceil(if self.slow { SLOW } else { 1 })
    }

    /// The lengths at which, and just past which, this fabric changes its protocol.
    pub(crate) fn thresholds(&self) -> impl Iterator<Item = usize> {
        self.pml().description().thresholds.into_iter().flat_map(|threshold| [threshold, threshold + 1])
    }

    pub(crate) fn sizes(&self) -> Vec<usize> {
        let mut sizes: Vec<usize> = self
            .thresholds()
            .filter(|&size| size <= ROUTINE)
            .chain(if self.slow { &FEW_SIZES[..] } else { &SIZES }.iter().copied())
            .collect();
        sizes.sort_unstable();
        sizes.dedup();
        sizes
    }
}

impl<B: Backend> Trial<B> {
    /// Plays `play` at every size, with the receive first and last, to another rank and to self.
    pub(crate) fn scenes(&self, play: impl FnMut(&Scene<'_, B>) -> Result<()>) -> Result<()> {
        self.scenes_of(&self.sizes(), &[Timing::Expected, Timing::Unexpected], play)
    }

    /// The same, for rules about a message that has arrived.
    pub(crate) fn late_scenes(&self, play: impl FnMut(&Scene<'_, B>) -> Result<()>) -> Result<()> {
        self.scenes_of(&self.sizes(), &[Timing::Unexpected], play)
    }

    /// The same, for rules that choose their own sizes.
    pub(crate) fn pairs(&self, play: impl FnMut(&Scene<'_, B>) -> Result<()>) -> Result<()> {
        self.scenes_of(&[0], &[Timing::Expected, Timing::Unexpected], play)
    }

    pub(crate) fn scenes_of(
        &self,
        sizes: &[usize],
        timings: &[Timing],
        mut play: impl FnMut(&Scene<'_, B>) -> Result<()>,
    ) -> Result<()> {
        // Even ranks send to the next. One that has no next plays both parts twice.
        let pair = (self.rank() & !1, (self.rank() | 1).min(self.world.size() - 1));
        for (from, to) in [pair, (self.rank(), self.rank())] {
            for (&size, &timing) in
                sizes.iter().flat_map(|size| timings.iter().map(move |timing| (size, timing)))
            {
                let scene = Scene { trial: self, from: Rank(from), to: Rank(to), size, timing };
                play(&scene).inspect_err(|_| eprintln!("in {scene}"))?;
                scene.meet()?;
            }
        }
        self.side.barrier()
    }
}
