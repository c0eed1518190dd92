//! Looking inside: counters, dumps, and the dump that a stalled wait logs.

#![forbid(unsafe_code)]

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use crate::backend::{Backend, Envelope, Inspection, Pattern};
use crate::bits::{ANY_SOURCE, ANY_TAG};
use crate::engine::{Awaited, Engine};
use crate::slots::{Kind, Slot, State};
use crate::{
    Context, Dump, PostedReceive, QueueDump, Rank, Source, Status, TagFilter, UnfinishedSend, Unreceived,
};

/// The most senders on one communicator that are probed for, one by one.
const MOST_PROBED: u32 = 1024;

impl<B: Backend> Engine<B> {
    /// Counts since the engine was made, and levels now, by name. `docs/embedding.md` lists them.
    /// It walks all the requests, so it is for reports and not for every message.
    pub fn counters(&mut self) -> BTreeMap<&'static str, u64> {
        let mut inspection = self.inspect(&mut Vec::new());
        let unexpected = self.unexpected(&mut inspection, &mut Vec::new());
        let (slots, traffic) = (self.slots.requests.all(), self.queues.all_traffic());
        let count = |wanted: &dyn Fn(&Slot) -> bool| slots.iter().filter(|slot| wanted(slot)).count() as u64;
        let pending = |kind: Kind| count(&|slot| slot.state == State::Pending && slot.kind == kind);
        let unfilled = pending(Kind::Recv)
            + count(&|slot| slot.state == State::Claimed)
            + count(&|slot| {
                slot.state == State::Pending && slot.kind == Kind::Committed && slot.status.source().is_some()
            });
        let ours = [
            ("sent.messages", traffic.sent as u64),
            ("sent.bytes", traffic.bytes_sent),
            ("received.messages", (traffic.taken as u64).saturating_sub(unfilled)),
            ("received.bytes", self.slots.requests.bytes_received),
            ("discarded.messages", self.discards),
            ("unexpected.messages", unexpected.len() as u64),
            ("unexpected.bytes", unexpected.iter().map(|envelope| envelope.len as u64).sum()),
            ("pending.sends", pending(Kind::Send)),
            ("pending.receives", pending(Kind::Recv)),
            ("pending.transfers", pending(Kind::Transfer)),
            ("active.sent", self.active.sent),
            ("active.handled", self.active.handled),
            ("active.kept", self.active.kept() as u64),
            ("active.free_small", self.slots.inbox.fragments.free()[0] as u64),
            ("active.free_large", self.slots.inbox.fragments.free()[1] as u64),
            ("freelist.size", slots.len() as u64),
            ("freelist.in_use", count(&|slot| slot.state != State::Free)),
            ("stalls", self.stalls),
            ("throttled.sends", self.flow_control.throttled),
            ("dead.peers", self.failures.dead.len() as u64),
        ];
        ours.into_iter().chain(inspection.counters).collect()
    }

    /// What waits on each communicator. It consumes nothing.
    pub fn dump(&mut self) -> Dump {
        let mut omitted = Vec::new();
        let mut inspection = self.inspect(&mut omitted);
        let unexpected = self.unexpected(&mut inspection, &mut omitted);

        let (mut queues, mut places) = (BTreeMap::new(), HashMap::new());
        for (index, context, rank, peers) in self.queues.list() {
            queues.insert(order(context), QueueDump::new(context, Some((rank, peers.len() as u32))));
            places.insert(index, context);
        }
        for slot in self.slots.requests.all() {
            let (State::Pending | State::Claimed, Some(bits)) = (slot.state, slot.status.message()) else {
                continue;
            };
            let Some(context) = places.get(&slot.queue) else { continue };
            let queue = queues.get_mut(&order(*context)).expect("each place has its queue");
            match slot.kind {
                Kind::Recv => {
                    let is_wild = |mask: u64| slot.status.bytes() as u64 & mask != 0;
                    queue.receives.push(PostedReceive {
                        source: if is_wild(ANY_SOURCE) { Source::Any } else { bits.source().into() },
                        tag: if is_wild(ANY_TAG) { TagFilter::Any } else { bits.tag().into() },
                        capacity: slot.capacity,
                    });
                }
                Kind::Send => {
                    let dest = slot.account.peer().and_then(|peer| self.queues.rank_of(slot.queue, peer));
                    let (dest, tag, bytes) = (dest.unwrap_or(Rank(0)), bits.tag(), slot.status.bytes());
                    let mode = slot.described_mode();
                    queue.sends.push(UnfinishedSend { dest, tag, bytes, mode });
                }
                Kind::Committed => queue.claimed.extend(Unreceived::of(slot.status)),
                Kind::Transfer | Kind::Collective => {}
            }
        }
        for mut message in unexpected.into_iter().map(Status::of).filter_map(Unreceived::of) {
            let queue = queues.entry(order(message.context));
            let queue = queue.or_insert_with(|| QueueDump::new(message.context, None));
            message.context = queue.context;
            queue.unexpected.push(message);
        }
        let transfers =
            self.slots.requests.select(|slot| slot.state == State::Pending && slot.kind == Kind::Transfer);
        if let (transfers @ 1.., kept) | (transfers, kept @ 1..) = (transfers.len(), self.active.kept()) {
            omitted.push(format!(
                "{transfers} unfinished one-sided operations, and {kept} active messages that have no handler"
            ));
        }
        let queues = queues.into_values().filter(|queue| !queue.internal || !queue.is_empty()).collect();
        Dump { fabric: self.backend.description().name, queues, omitted }
    }

    #[cold]
    pub(crate) fn log_stall(&mut self, waited: Duration, awaited: &Awaited) {
        self.stalls += 1;
        // A probe posts nothing, so the dump cannot show it.
        let what = match awaited {
            &Awaited::Message(queue, source, tag) => {
                let context = self.queues.list().find(|&(index, ..)| index == queue.index);
                let place =
                    context.map(|(_, context, ..)| format!(" on context {context}")).unwrap_or_default();
                format!("a probe{place} for a message {}", crate::dump::wanted(source, tag))
            }
            _ => "a wait".into(),
        };
        tracing::warn!(target: "pml::stall", "{what} has lasted {waited:.1?}\n{}", self.dump());
    }

    fn inspect(&mut self, omitted: &mut Vec<String>) -> Inspection {
        // They are not the program's, and are not to be shown.
        if self.flow_control.expects_returns && self.receive_credit_returns() {
            self.poll();
        }
        self.alive().and_then(|()| self.backend.inspect()).unwrap_or_else(|error| {
            omitted.push(format!("all unexpected messages, because {error}"));
            Inspection { unexpected: Some(Vec::new()), ..Inspection::default() }
        })
    }

    fn unexpected(&mut self, inspection: &mut Inspection, omitted: &mut Vec<String>) -> Vec<Envelope> {
        let set_aside: Vec<Envelope> = self.self_sends.set_aside().collect();
        [set_aside, self.unexpected_in_fabric(inspection, omitted)].concat()
    }

    fn unexpected_in_fabric(
        &mut self,
        inspection: &mut Inspection,
        omitted: &mut Vec<String>,
    ) -> Vec<Envelope> {
        if let Some(all) = inspection.unexpected.take() {
            return all;
        }
        omitted.push(format!(
            "unexpected messages but the oldest from each of an open communicator's first {MOST_PROBED} ranks: \
             this fabric shows only what a probe finds"
        ));
        let queues: Vec<(Context, u32)> =
            self.queues.list().map(|(_, context, _, peers)| (context, peers.len() as u32)).collect();
        let mut probe = |pattern: Pattern| self.backend.probe(pattern).ok().flatten();
        let mut found: Vec<Envelope> = probe(Pattern::EVERYTHING).into_iter().collect();
        let Some(&oldest) = found.first() else { return found };
        for (context, size) in queues {
            let all = Pattern::all_of(context);
            if probe(all).is_some() {
                let from = |rank: u32| Pattern { bits: all.bits.with_source(Rank(rank)), ignore: ANY_TAG };
                let patterns = (0..size.min(MOST_PROBED)).map(from);
                found.extend(patterns.filter(|pattern| !pattern.accepts(oldest.bits)).filter_map(&mut probe));
            }
        }
        found
    }
}

/// Puts a context's internal twin just after it.
fn order(context: Context) -> (Context, bool) {
    (context.public(), context.is_internal())
}
