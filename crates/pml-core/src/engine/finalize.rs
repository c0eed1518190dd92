//! Ending a job without losing a message or hanging on one.

use std::time::Duration;

use crate::backend::{Backend, Buffer, MatchBits, Pattern};
use crate::bits::MAX_TAG;
use crate::engine::communicators::Route;
use crate::engine::requests::Owner;
use crate::engine::{Awaited, Backoff, Driver, Engine, Message};
use crate::slots::{Account, Kind, NO_QUEUE, State};
use crate::{Activity, Context, Error, Mode, Report, Result, Tag};

const SHORTEST_LINGER: Duration = Duration::from_micros(200);
const LONGEST_LINGER: Duration = Duration::from_millis(20);

impl<B: Backend> Engine<B> {
    /// Ends the engine, together with all its peers. Whatever was sent is delivered to the receives
    /// that are still posted; the rest is discarded, which releases its senders, and reported.
    /// Receives that got nothing are cancelled. Requests can still be completed afterwards.
    ///
    /// Non-blocking collectives finish first. Puts and gets are flushed, and every active message is handled, with all those that handlers
    /// send meanwhile. The hook is removed first, since it could send after the peers have stopped
    /// listening.
    ///
    /// Dead peers are left out. `fence` must return once every other peer has entered it, and keep calling its
    /// argument meanwhile, as [`Bootstrap::fence`](crate::bootstrap::Bootstrap::fence) does.
    #[doc(alias = "MPI_Finalize")]
    pub fn finalize(&mut self, mut fence: impl FnMut(&mut dyn FnMut()) -> Result<()>) -> Result<Report> {
        self.alive()?;
        let _span = tracing::debug_span!("finalize").entered();
        self.hooks.remove_all();
        let outcome = self.run_finalize_protocol(&mut fence);
        self.end(outcome.clone().err().unwrap_or(Error::Finalized));
        let report = std::mem::take(&mut self.discarded);
        if report.total() > 0 {
            tracing::warn!(target: "pml::unreceived", "{report}");
        }
        outcome.map(|()| report)
    }

    fn run_finalize_protocol(
        &mut self,
        fence: &mut impl FnMut(&mut dyn FnMut()) -> Result<()>,
    ) -> Result<()> {
        let meeting = self.prepare_meeting()?;
        for request in self.slots.requests.select(|slot| slot.state == State::Claimed) {
            self.discarded.add(self.slots.requests.slot(request.token()).status);
            self.discard(Message(request))?;
        }
        self.end_collectives();
        self.flush_peers()?;
        self.close_all_remotes()?;
        self.drain_requests(|kind| matches!(kind, Kind::Send | Kind::Transfer))?;
        self.serve_until(|_| true)?;
        self.meet(meeting)?;
        let entered = self.policy.clock.now();
        fence(&mut || self.serve_in_fence(entered))?;

        // Every message in the job has now been matched or discarded.
        self.alive()?;
        self.discard_kept();
        for request in self.slots.requests.select(|slot| matches!(slot.kind, Kind::Recv | Kind::Collective)) {
            self.cancel_any(request)?;
        }
        self.drain_requests(|_| true)?;
        let disconnect = self.disconnect(&self.peers.all())?;
        self.wait_slow(disconnect)?;
        fence(&mut || _ = self.poll())
    }

    /// Discards messages and answers ack requests until this rank may be in the fence, and `is_over`.
    pub(super) fn serve_until(&mut self, is_over: impl Fn(&mut Self) -> bool) -> Result<()> {
        let step = |engine: &mut Self| {
            let is_quiet = engine.discard_unexpected().and_then(|()| engine.step_termination());
            is_quiet.map(|is_quiet| (is_quiet && is_over(engine)).then_some(())).transpose()
        };
        self.block(|| Awaited::Unnamed, step)
    }

    /// A fence naps between its calls, for longer as it lasts. So this keeps going for as long as a peer
    /// does, and outwaits that peer's nap.
    fn serve_in_fence(&mut self, entered: Duration) {
        let step = |engine: &mut Self| {
            let activity = engine.turn();
            if let Err(error) = engine.discard_unexpected().and_then(|()| engine.step_termination()) {
                engine.end(error);
            }
            (activity, (activity == Activity::Busy || engine.ended.is_some()).then_some(()))
        };
        let mut was_busy = step(self).1.is_some();
        while was_busy && self.ended.is_none() {
            let linger = (self.policy.clock.since(entered) / 2).clamp(SHORTEST_LINGER, LONGEST_LINGER);
            let backoff = Backoff::new(self.policy.without_stall_log(), Some(linger));
            was_busy = self.wait_loop(backoff, || Awaited::Unnamed, step).is_some();
        }
    }

    /// A finished send may still be on its way. So each peer gets a last, synchronous message: when
    /// it has discarded that, it has seen all our others, since they arrive in order.
    fn flush_peers(&mut self) -> Result<()> {
        let bits = MatchBits::of(Context::WORLD.internal()).with_tag(Tag(MAX_TAG));
        self.failures.is_finalizing = true;
        for peer in self.peers.all() {
            if self.peers.is_connected(peer) && !self.is_dead(peer) && self.backend.has_contacted(peer) {
                let route = Route { peer, bits, account: Account::new(peer, true) };
                // SAFETY: an empty buffer is never touched.
                unsafe { self.send_internal(route, Buffer::EMPTY, Mode::Synchronous, Owner::Nobody)? };
            }
        }
        Ok(())
    }

    /// Keeps discarding until the pending requests of the `wanted` kinds have finished.
    fn drain_requests(&mut self, wanted: impl Fn(Kind) -> bool) -> Result<()> {
        let mut pending =
            self.slots.requests.select(|slot| slot.state == State::Pending && wanted(slot.kind));
        self.block(
            || Awaited::Unnamed,
            |engine| {
                let swept = engine.discard_unexpected();
                while pending.pop_if(|request| !engine.is_pending(*request)).is_some() {}
                (pending.is_empty() || swept.is_err()).then_some(swept)
            },
        )
    }

    fn discard_unexpected(&mut self) -> Result<()> {
        let swept = self.discard_all(NO_QUEUE, Pattern::EVERYTHING)?;
        self.discarded.absorb(swept);
        Ok(())
    }
}
