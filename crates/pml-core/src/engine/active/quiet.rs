//! Knowing, in `finalize`, that no active message is left, though each may cause more.
//!
//! This is Dijkstra and Scholten's termination detection. A *probe* follows our messages to a peer,
//! which *echoes* it once it has handled them. A rank enters the fence when all its probes have been
//! echoed. If a handler sends after that, the rank withholds one echo until its own probes are back,
//! and so keeps whoever caused the sending out of the fence. It probes only then, so no two ranks
//! can withhold each other's echoes.

use super::{ECHO, PROBE};
use crate::backend::{ACTIVE_PREFIX, Backend};
use crate::engine::Engine;
use crate::one_sided::Prefix;
use crate::{Peer, Result};

#[derive(Default)]
pub(super) struct Quiet {
    /// Whether we have been quiet once, and so are in the fence.
    released: bool,
    /// Whose echo we withhold.
    parent: Option<Peer>,
    unechoed: usize,
}

impl<B: Backend> Engine<B> {
    /// Takes a step, and says whether this rank may be in the fence.
    pub(in crate::engine) fn quieten(&mut self) -> Result<bool> {
        if self.active.quiet.released && self.active.quiet.parent.is_none() {
            return Ok(true);
        }
        if self.confirm(|_| true)? {
            self.active.quiet.released = true;
            self.active.quiet.parent.take().map_or(Ok(()), |parent| self.signal(parent, ECHO))?;
        }
        Ok(self.active.quiet.released)
    }

    /// Probes the `wanted` peers that we have sent to, and says whether every probe has been echoed.
    /// Their replies come before their echoes, so we have then handled those too.
    pub(crate) fn confirm(&mut self, wanted: impl Fn(Peer) -> bool) -> Result<bool> {
        self.alive()?;
        for index in 0..self.active.channels.all.len() {
            let channel = &mut self.active.channels.all[index];
            if channel.unconfirmed
                && let Some(peer) = channel.peer(&self.peers).filter(|&peer| wanted(peer))
            {
                channel.unconfirmed = false;
                self.signal(peer, PROBE)?;
                self.active.quiet.unechoed += 1;
            }
        }
        Ok(!self.awaits_echoes())
    }

    pub(in crate::engine) fn awaits_echoes(&self) -> bool {
        self.active.quiet.unechoed > 0
    }

    #[cold]
    pub(super) fn on_probe(&mut self, peer: Peer) {
        let Quiet { released, parent, .. } = &mut self.active.quiet;
        if *released && parent.is_none() && self.active.channels.all.iter().any(|channel| channel.unconfirmed)
        {
            *parent = Some(peer);
        } else if let Err(error) = self.signal(peer, ECHO) {
            self.fail(error);
        }
    }

    pub(super) fn on_echo(&mut self) {
        self.active.quiet.unechoed = self.active.quiet.unechoed.saturating_sub(1);
    }

    fn signal(&mut self, peer: Peer, kind: u8) -> Result<()> {
        let mut fragment = self.requests.fragments.take(ACTIVE_PREFIX);
        *fragment.prefix_mut() = Prefix::default();
        self.transmit(peer, kind, fragment)
    }
}
