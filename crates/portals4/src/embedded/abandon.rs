//! Giving up on a process that has ended, at whatever point of a transfer.

#![forbid(unsafe_code)]

use super::Embedded;
use super::outbound::Purpose;
use crate::{Event, EventKind, Failure, Process, Result};

pub(super) const UNDELIVERABLE: EventKind = EventKind::Failed(Failure::Undeliverable);

impl Embedded {
    pub(super) fn abandon_process(&mut self, process: Process) -> Result<()> {
        // A frame is published by one store, so what the ring shows is whole. Its last answers need no sending.
        self.outbound[process.index()].close();
        self.update_rings(shmem::PollSet::poll_all);
        if let Some(index) = self.inbound.polled().iter().position(|inbound| inbound.state.from == process) {
            while self.inbound.polled()[index].consumer.has_input() {
                self.receive(index)?;
            }
            self.break_off_stream(index);
            self.inbound.polled()[index].state.exposed.clear();
        }
        self.congested.retain(|&congested| congested != process);
        let outbound = &mut self.outbound[process.index()];
        let puts = outbound.queue.drain(..).filter_map(|transfer| match transfer.purpose {
            Purpose::Put(user) => Some(user),
            Purpose::Silent | Purpose::Reply(_) => None,
        });
        for user in puts.chain(outbound.outstanding.drain(..).map(|operation| operation.user())) {
            self.table.events.push(Event::bare(UNDELIVERABLE, user));
        }
        Ok(())
    }
}
