//! Ending a job without losing a message or hanging on one.

use std::time::{Duration, Instant};

use super::ledger::Account;
use super::queues::Route;
use super::requests::{Kind, NO_QUEUE, Owner, State};
use super::{Engine, Message, Mode};
use crate::backend::{Backend, Buffer, MatchBits, Pattern};
use crate::bits::MAX_TAG;
use crate::idle::{Idle, Next};
use crate::{Activity, Context, Error, Report, Result, Tag};

const SHORTEST_LINGER: Duration = Duration::from_micros(200);
const LONGEST_LINGER: Duration = Duration::from_millis(20);

impl<B: Backend> Engine<B> {
    /// Ends the engine, together with all its peers. Whatever was sent is delivered to the receives
    /// that are still posted; the rest is discarded, which releases its senders, and reported.
    /// Receives that got nothing are cancelled. Requests can still be completed afterwards.
    ///
    /// Puts and gets are flushed, and every active message is handled, with all those that handlers
    /// send meanwhile. The hook is removed first, since it could send after the peers have stopped
    /// listening.
    ///
    /// Dead peers are left out. `fence` must return once every other peer has entered it, and keep calling its argument meanwhile,
    /// as [`Bootstrap::fence`](crate::bootstrap::Bootstrap::fence) does.
    pub fn finalize(&mut self, mut fence: impl FnMut(&mut dyn FnMut()) -> Result<()>) -> Result<Report> {
        self.alive()?;
        let _span = tracing::debug_span!("finalize").entered();
        self.hook = None;
        let outcome = self.wind_down(&mut fence);
        self.end(outcome.clone().err().unwrap_or(Error::Finalized));
        let report = std::mem::take(&mut self.discarded);
        if report.total() > 0 {
            tracing::warn!(target: "pml::unreceived", "{report}");
        }
        outcome.map(|()| report)
    }

    fn wind_down(&mut self, fence: &mut impl FnMut(&mut dyn FnMut()) -> Result<()>) -> Result<()> {
        for request in self.requests.select(|slot| slot.state == State::Claimed) {
            self.discarded.add(self.requests.slot(request.token()).status);
            self.discard(Message(request))?;
        }
        self.say_farewell()?;
        self.close_all_remotes()?;
        self.outlast(|kind| matches!(kind, Kind::Send | Kind::Transfer))?;
        self.block(|engine| {
            engine.sweep().and_then(|()| engine.quieten()).map(|quiet| quiet.then_some(())).transpose()
        })?;
        let entered = Instant::now();
        fence(&mut || self.serve_in_fence(entered))?;

        // Every message in the job has now been matched or discarded.
        self.alive()?;
        self.report_kept();
        for request in self.requests.select(|slot| slot.kind == Kind::Recv) {
            self.cancel_any(request)?;
        }
        self.outlast(|_| true)?;
        let disconnect = self.disconnect(&self.peers.all())?;
        self.keep_waiting(disconnect)?;
        fence(&mut || _ = self.poll())
    }

    /// A fence naps between its calls, for longer as it lasts. So this keeps going for as long as a peer
    /// does, and outwaits that peer's nap.
    fn serve_in_fence(&mut self, entered: Instant) {
        let mut lingering = None;
        loop {
            let activity = self.turn();
            if let Err(error) = self.sweep().and_then(|()| self.quieten()) {
                return self.end(error);
            }
            if activity == Activity::Busy {
                let linger = (entered.elapsed() / 2).clamp(SHORTEST_LINGER, LONGEST_LINGER);
                lingering = Some(Idle::new(self.pace, Some(linger)));
            }
            match lingering.as_mut().map(|idle| idle.rest(activity)) {
                Some(Next::Poll | Next::Complain(_)) => {}
                Some(Next::Sleep(rest)) => rest.on(self.arm_or_doze()),
                Some(Next::GiveUp) | None => return,
            }
        }
    }

    /// A finished send may still be on its way. So each peer gets a last, synchronous message: when
    /// it has discarded that, it has seen all our others, since they arrive in order.
    fn say_farewell(&mut self) -> Result<()> {
        let bits = MatchBits::of(Context::WORLD.internal()).with_tag(Tag(MAX_TAG));
        self.deaths.parting = true;
        for peer in self.peers.all() {
            if !self.is_dead(peer) && self.backend.has_contacted(peer) {
                let route = Route { peer, bits, account: Account::new(peer, true) };
                // SAFETY: an empty buffer is never touched.
                unsafe { self.send_own(route, Buffer::EMPTY, Mode::Synchronous, Owner::Nobody)? };
            }
        }
        Ok(())
    }

    /// Keeps discarding until the pending requests of the `wanted` kinds have finished.
    fn outlast(&mut self, wanted: impl Fn(Kind) -> bool) -> Result<()> {
        let mut pending = self.requests.select(|slot| slot.state == State::Pending && wanted(slot.kind));
        self.block(|engine| {
            let swept = engine.sweep();
            while pending.pop_if(|request| !engine.is_pending(*request)).is_some() {}
            (pending.is_empty() || swept.is_err()).then_some(swept)
        })
    }

    fn sweep(&mut self) -> Result<()> {
        let swept = self.discard_all(NO_QUEUE, Pattern::EVERYTHING)?;
        self.discarded.absorb(swept);
        Ok(())
    }
}
