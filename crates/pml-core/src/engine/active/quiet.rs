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
use crate::{Error, Peer, Result};

#[derive(Default)]
pub(super) struct Quiet {
    /// Whether we have been quiet once, and so are in the fence.
    released: bool,
    /// Whose echo we withhold.
    parent: Option<Peer>,
    /// Over all the channels.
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
            self.active.quiet.parent.take().map(|parent| self.signal(parent, ECHO)).transpose()?;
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
                if self.signal(peer, PROBE)? {
                    self.active.channels.all[index].unechoed += 1;
                    self.active.quiet.unechoed += 1;
                }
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

    pub(super) fn on_echo(&mut self, name: u64) {
        if let unechoed @ 1.. = &mut self.active.channels.named(name).unechoed {
            *unechoed -= 1;
            self.active.quiet.unechoed -= 1;
        }
    }

    pub(in crate::engine) fn unechoed_peers(&self) -> impl Iterator<Item = Peer> {
        let channels = self.active.channels.all.iter().filter(|channel| channel.unechoed > 0);
        channels.filter_map(|channel| self.peers.named(channel.name))
    }

    /// For a peer that is about to be buried.
    pub(in crate::engine) fn stop_awaiting_echoes(&mut self, peer: Peer) {
        if let Ok(channel) = self.active.channels.to(peer, &self.peers) {
            self.active.quiet.unechoed -= std::mem::take(&mut channel.unechoed);
        }
    }

    /// Says whether the peer is alive to get it.
    fn signal(&mut self, peer: Peer, kind: u8) -> Result<bool> {
        let mut fragment = self.requests.fragments.take(ACTIVE_PREFIX);
        *fragment.prefix_mut() = Prefix::default();
        match self.transmit(peer, kind, fragment) {
            Err(Error::PeerDied(_)) => Ok(false),
            sent => sent.map(|()| true),
        }
    }
}
