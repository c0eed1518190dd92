//! Reading one process's ring, and acting as the target of what it says.

use std::collections::VecDeque;

use shmem::{Address, Frame, PollSet, Received};

use super::Embedded;
use super::abandon::UNDELIVERABLE;
use super::frame::{kind, read_status, status};
use super::memory::Cursor;
use super::outbound::{Outstanding, Purpose, Transfer};
use super::table::{Arrival, Landing};
use crate::{EntryHandle, Error, Event, EventKind, Failure, Glance, List, Options, Portal, Process, Result};

/// How many frames of one ring are read before the others, and the caller, get a turn.
const BATCH: usize = 64;

#[derive(Default)]
pub(super) struct Inbound {
    pub(super) from: Process,
    /// The entries that it is reading in a single copy, oldest first.
    pub(super) exposed: VecDeque<EntryHandle>,

    stream: Option<Stream>,
}

/// A put or reply whose chunks are still coming.
struct Stream {
    to: Cursor,
    /// How much more is kept, and how much more comes. The difference is truncated.
    room: usize,
    left: usize,
    ending: Ending,
}

enum Ending {
    Put { landing: Result<Landing, Failure>, ack: bool },
    Reply(Event),
}

impl Inbound {
    pub(super) fn uses(&self, entry: EntryHandle) -> bool {
        self.exposed.contains(&entry)
            || matches!(&self.stream, Some(Stream { ending: Ending::Put { landing: Ok(landing), .. }, .. }) if landing.entry == Some(entry))
    }
}

#[inline(always)]
fn arrival(initiator: Process, frame: Frame) -> Arrival {
    Arrival {
        initiator,
        portal: Portal(frame.channel.into()),
        bits: frame.key,
        header: frame.word,
        offset: frame.offset,
        len: frame.len,
    }
}

impl Embedded {
    /// Has `update` change which rings are polled.
    #[cold]
    pub(super) fn update_rings(
        &mut self,
        update: fn(&mut PollSet<Inbound>, &mut dyn FnMut(Address) -> Inbound),
    ) {
        let mut adopt = |address: Address| Inbound {
            from: super::number(&mut self.numbers, &mut self.outbound, address),
            ..Inbound::default()
        };
        update(&mut self.inbound, &mut adopt);
    }

    /// See [`Provider::glance`](crate::Provider::glance). It looks at every polled ring, so that none can be starved.
    #[inline(always)]
    pub(super) fn glance_at_rings<T>(&mut self, pick: impl Fn(&Event) -> Option<T>) -> Glance<T> {
        let mut rings = self.inbound.polled().iter_mut();
        let inbound = loop {
            match rings.next() {
                Some(inbound) if inbound.consumer.has_input() => break inbound,
                Some(inbound) => inbound.consumer.prefetch_chunk(),
                None => return Glance::Nothing,
            }
        };
        if rings.any(|other| other.consumer.has_input()) {
            return Glance::Unsure;
        }
        // SAFETY: it has input.
        let received @ Received { frame, data, len, .. } = unsafe { inbound.consumer.peek() };
        if matches!(frame.kind, kind::INLINE_PUT | kind::PUT)
            && len == frame.len
            // SAFETY: the ring holds the data until we consume it.
            && let Some(picked) = unsafe { self.table.deliver_expected(arrival(inbound.state.from, frame), data, pick) }
        {
            inbound.consumer.consume(received);
            return Glance::Picked(picked);
        }
        Glance::Unsure
    }

    #[inline(never)]
    pub(super) fn receive(&mut self, index: usize) -> Result<()> {
        for _ in 0..BATCH {
            let inbound = &mut self.inbound.polled()[index];
            if !inbound.consumer.has_input() {
                break;
            }
            // SAFETY: it has input.
            let received = unsafe { inbound.consumer.peek() };
            if received.frame.kind == kind::INLINE_PUT {
                // SAFETY: the ring holds the data until we consume it. A put that fails without an
                // ack has nobody to tell.
                let _ =
                    unsafe { self.table.deliver(arrival(inbound.state.from, received.frame), received.data) };
                inbound.consumer.consume(received);
            } else {
                let outcome = self.receive_other(index, received);
                self.inbound.polled()[index].consumer.consume(received);
                outcome?;
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn receive_other(&mut self, index: usize, Received { frame, data, len, .. }: Received) -> Result<()> {
        let from = self.inbound.polled()[index].state.from;
        let malformed =
            || Error::Failed(format!("process {} sent a malformed frame of kind {}", from.0, frame.kind));
        let mut stream = match (frame.kind, self.inbound.polled()[index].state.stream.take()) {
            (kind::MORE, Some(stream)) => stream,
            (kind::PUT | kind::ACKED_PUT, None) if len == frame.len => {
                // SAFETY: the ring holds the data until we consume it.
                let landed = unsafe { self.table.deliver(arrival(from, frame), data) };
                return self.acknowledge(frame.kind == kind::ACKED_PUT, from, landed);
            }
            (kind::PUT | kind::ACKED_PUT, None) => {
                let landing = self.table.admit(arrival(from, frame), false);
                let (to, room) =
                    landing.as_ref().map_or((Cursor::NOWHERE, 0), |at| (at.memory, at.event.kept));
                Stream {
                    to,
                    room,
                    left: frame.len,
                    ending: Ending::Put { landing, ack: frame.kind == kind::ACKED_PUT },
                }
            }
            (kind::GET, None) => return self.reply(index, frame),
            (kind::ATOMIC, None) => {
                // SAFETY: the ring holds the data until we consume it.
                let words = unsafe { std::slice::from_raw_parts(data, len) };
                return self.serve_atomic(from, frame, words).ok_or_else(malformed)?;
            }
            (kind::FETCHED, None) => return self.on_fetched(from, frame).ok_or_else(malformed),
            (kind::EXPOSED, None) => return self.read_exposed(from, frame)?.ok_or_else(malformed),
            (kind::WRITTEN, None) => return self.finish_single_copy(from, frame)?.ok_or_else(malformed),
            (kind::RELEASE, None) => {
                return self.inbound.polled()[index]
                    .state
                    .exposed
                    .pop_front()
                    .map(drop)
                    .ok_or_else(malformed);
            }
            (kind::ACK | kind::REPLY, None) => {
                let operation = self.outbound[from.index()].outstanding.pop_front().ok_or_else(malformed)?;
                let success = |list: List| {
                    if frame.kind == kind::ACK { EventKind::Ack(list) } else { EventKind::Reply }
                };
                let kind = read_status(frame.word).map_or_else(EventKind::Failed, success);
                let (to, room) = match &operation {
                    Outstanding::Put { .. } => (Cursor::NOWHERE, 0),
                    Outstanding::Atomic(..) => return Err(malformed()),
                    Outstanding::Get(get, _) => (Cursor::of(get), frame.len.min(get.len)),
                };
                let event = Event { kept: room, ..Event::bare(kind, operation.user()) };
                Stream { to, room, left: frame.len, ending: Ending::Reply(event) }
            }
            _ => return Err(malformed()),
        };

        let kept = len.min(stream.room);
        // SAFETY: `room` is what is left of the entry or of the get's memory.
        unsafe { stream.to.write(data, kept) };
        stream.room -= kept;
        stream.left = stream.left.checked_sub(len).ok_or_else(malformed)?;
        match stream.ending {
            _ if stream.left > 0 => self.inbound.polled()[index].state.stream = Some(stream),
            Ending::Reply(event) => self.table.events.push(event),
            Ending::Put { landing, ack } => {
                let landed = landing.map(|landing| self.table.finish_put(landing));
                self.acknowledge(ack, from, landed)?;
            }
        }
        Ok(())
    }

    /// Fails the put or the reply whose last chunks will never come.
    pub(super) fn break_off_stream(&mut self, index: usize) {
        match self.inbound.polled()[index].state.stream.take().map(|stream| stream.ending) {
            Some(Ending::Reply(event)) => self.table.events.push(Event { kind: UNDELIVERABLE, ..event }),
            Some(Ending::Put { landing: Ok(mut landing), .. }) => {
                landing.event.kind = UNDELIVERABLE;
                self.table.finish_put(landing);
            }
            Some(Ending::Put { landing: Err(_), .. }) | None => {}
        }
    }

    #[inline]
    fn acknowledge(&mut self, wanted: bool, to: Process, landed: Result<List, Failure>) -> Result<()> {
        if wanted {
            self.transmit(
                to,
                Transfer::without_data(Frame { kind: kind::ACK, word: status(landed), ..Frame::default() }),
            )?;
        }
        Ok(())
    }

    fn reply(&mut self, index: usize, get: Frame) -> Result<()> {
        let to = self.inbound.polled()[index].state.from;
        let exposed =
            self.table.expose(to, Portal(get.channel.into()), (get.key, Options::GET), get.offset, get.len);
        if let Ok((memory, len, entry)) = exposed
            && self.serve_single_copy(to, memory, len, get.word)?
        {
            self.inbound.polled()[index].state.exposed.push_back(entry);
            return Ok(());
        }
        let frame =
            Frame { kind: kind::REPLY, word: status(exposed.map(|_| List::Priority)), ..Frame::default() };
        let transfer = exposed.map_or(Transfer::without_data(frame), |(data, len, entry)| Transfer {
            frame: Frame { len, ..frame },
            data,
            left: len,
            purpose: Purpose::Reply(entry),
        });
        self.transmit(to, transfer).map(drop)
    }
}
