//! Adding and removing peers.

#![forbid(unsafe_code)]

use pml_core::backend::{Outcome, Peer, Token};
use pml_core::{Error, Result};
use portals4::{Process, Provider};
use rustc_hash::FxHashSet;

use crate::credits::SendCredits;
use crate::link::LinkState;
use crate::wire::Terms;
use crate::{Portals4, core_error};

impl<P: Provider> Portals4<P> {
    pub(crate) fn terms(&self) -> Terms {
        Terms {
            messages_portal: self.portals.messages.0,
            control_portal: self.portals.control.0,
            data_portal: self.portals.data.0,
            active_portal: self.portals.active.0,
            active_credits: self.sizing.active_credits,
            active_shift: self.sizing.active_shift,
            active_piece: self.sizing.active_piece as u32,
            credits: self.sizing.credits,
            unit_shift: self.sizing.unit_shift,
            control_credits: self.sizing.control_credits,
            short_limit: self.sizing.short_limit as u32,
            longest_put: self.sizing.longest_put() as u32,
            max_transfer: self.sizing.max_transfer as u32,
        }
    }

    pub(crate) fn add_peers(&mut self, peers: &[(Peer, &[u8])]) -> Result<()> {
        let parsed: Option<(Vec<Terms>, Vec<&[u8]>)> =
            peers.iter().map(|(_, address)| Terms::parse(address)).collect();
        let (terms, addresses) =
            parsed.ok_or_else(|| Error::Address("the Portals backend cannot parse it".into()))?;
        let processes = self.provider.add_processes(&addresses).map_err(core_error)?;

        if self.links.is_empty() && self.provider.info().has_rank_map {
            self.listen()?;
        }

        // An event names only the process, so that has to tell our peers apart.
        let mut seen = FxHashSet::default();
        if processes
            .iter()
            .any(|&process| !seen.insert(process) || self.link(process).state == LinkState::Peer)
        {
            return Err(Error::Address("it shares its Portals process with another peer".into()));
        }
        // A removed peer keeps its credits.
        let strangers = processes
            .iter()
            .filter(|process| self.links[process.index()].state == LinkState::Unknown)
            .count();
        let total = strangers + self.links.iter().filter(|link| link.state != LinkState::Unknown).count();
        if total > self.sizing.peers {
            let room = self.sizing.peers;
            return Err(Error::Config(format!(
                "Portals has credits for {room} peers, not {total}; see spare_peers in [portals4]"
            )));
        }

        let ours = self.terms();
        for ((&(peer, _), theirs), process) in peers.iter().zip(terms).zip(processes) {
            let link = &mut self.links[process.index()];
            if std::mem::replace(&mut link.state, LinkState::Peer) == LinkState::Unknown {
                let max_transfer = theirs.max_transfer.min(ours.max_transfer);
                link.terms = Terms {
                    max_transfer,
                    longest_put: theirs.longest_put.min(ours.longest_put).min(max_transfer),
                    short_limit: theirs.short_limit.min(ours.short_limit).min(max_transfer),
                    active_piece: theirs.active_piece.min(max_transfer),
                    ..theirs
                };
                link.send_credits = SendCredits::full(&theirs);
            }
            link.peer = Some(peer);
            self.processes.resize(self.processes.len().max(peer.index() + 1), Process::default());
            self.processes[peer.index()] = process;
            self.schedule_link(process);
        }
        Ok(())
    }

    pub(crate) fn remove_peers(&mut self, peers: &[Peer], token: Token) {
        let processes: Vec<Process> = peers.iter().map(|peer| self.processes[peer.index()]).collect();
        for process in &processes {
            if let state @ LinkState::Peer = &mut self.links[process.index()].state {
                *state = LinkState::Removed;
            }
        }
        self.deferred.disconnects.push((token, processes));
        self.deferred.due = true;
    }

    /// Finishes the disconnects whose links have been flushed.
    pub(crate) fn finish_disconnects(&mut self) {
        self.deferred.disconnects.retain_mut(|(token, processes)| {
            processes.retain(|process| !self.links[process.index()].is_flushed());
            if processes.is_empty() {
                self.finished.push((*token, Outcome::Done));
            }
            !processes.is_empty()
        });
    }
}
