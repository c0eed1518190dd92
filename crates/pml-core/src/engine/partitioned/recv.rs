//! Receiving partitions. One header's receive is posted at a time, and each long piece's as its header comes.

use std::ops::Range;

use bytemuck::pod_read_unaligned;

use super::matching::{Key, Offer};
use super::{Header, INLINE, Role, Step, Transfer};
use crate::backend::{Backend, Buffer, Envelope, MatchBits, Token};
use crate::data::Layout;
use crate::engine::{Engine, Queue, Request};
use crate::slots::State;
use crate::{Error, Result, Source, Status, Tag};

pub(super) struct Receiver {
    /// `None` for the null process.
    matches: Option<(Key, MatchBits)>,
    offer: Option<Offer>,
    /// By partition: how many of its bytes have come.
    arrived: Vec<usize>,
    /// Room for the next header.
    spare: Vec<u8>,
}

impl Receiver {
    pub(super) fn status(&self) -> Status {
        self.matches
            .zip(self.offer)
            .map_or(Status::NULL, |((_, bits), offer)| Status::of(Envelope::new(bits, offer.len)))
    }
}

impl Transfer {
    fn receiver(&mut self) -> Result<&mut Receiver> {
        if let Role::Recv(receiver) = &mut self.role {
            Ok(receiver)
        } else {
            Err(Error::Partition("the request is a send"))
        }
    }

    fn note_arrival(&mut self, Range { mut start, end }: Range<usize>) -> Result<()> {
        let (len, receiver) = (self.partition_len(), self.receiver()?);
        while start < end {
            let taken = (len - start % len).min(end - start);
            receiver.arrived[start / len] += taken;
            start += taken;
        }
        Ok(())
    }
}

impl<B: Backend> Engine<B> {
    /// Makes an inactive persistent receive into `buffer`, in equal `partitions`, which need not be the
    /// [sender's](Self::psend_init). It has no wildcards, so its `source` is a rank or the null process.
    ///
    /// # Safety
    ///
    /// From each start until that has finished, `buffer` must be writable, and otherwise unused but for reading the partitions that have
    /// [arrived](Self::parrived).
    #[doc(alias = "MPI_Precv_init")]
    pub unsafe fn precv_init(
        &mut self,
        queue: Queue,
        buffer: Buffer,
        partitions: usize,
        source: Source,
        tag: Tag,
    ) -> Result<Request> {
        let peer = match source {
            Source::Any => return Err(Error::Partition("a partitioned receive has no wildcards")),
            Source::Rank(rank) => Some(rank),
            Source::Null => None,
        };
        let pattern = self.queue(queue)?.pattern(source, tag.into())?;
        self.make_partitioned(queue, (buffer, partitions), peer, |engine, internal| {
            let key = peer.map(|source| engine.partitioned.matching.next_receive(internal, source, tag));
            Ok(Role::Recv(Receiver {
                matches: key.zip(pattern.map(|pattern| pattern.bits)),
                offer: None,
                arrived: Vec::new(),
                spare: Vec::new(),
            }))
        })
    }

    /// Whether all of a receive's `partition` is in its buffer, as it is when the request is inactive. It makes no progress.
    #[doc(alias = "MPI_Parrived")]
    pub fn parrived(&mut self, request: Request, partition: usize) -> Result<bool> {
        let (state, transfer) = self.partitioned(request)?;
        transfer.check(&(partition..partition.saturating_add(1)))?;
        let (len, receiver) = (transfer.partition_len(), transfer.receiver()?);
        // Empty partitions arrive together, at the end.
        if state == State::Inactive || (len > 0 && receiver.arrived.get(partition) == Some(&len)) {
            return Ok(true);
        }
        self.peek(request)
            .map_or(Ok(false), |result| result.and_then(|status| self.unless_cut_short(status)).map(|_| true))
    }

    pub(super) fn start_receiving(&mut self, token: Token) -> Result<()> {
        let transfer = self.partitioned.transfer(token);
        let (internal, partitions, receiver) = (transfer.internal, transfer.partitions, transfer.receiver()?);
        receiver.arrived.clear();
        receiver.arrived.resize(partitions, 0);
        match (receiver.matches, receiver.offer) {
            (None, _) => transfer.has_last = true,
            (Some((key, _)), None) => {
                let offer = self.take_offer(internal, key, token)?;
                self.partitioned.transfer(token).receiver()?.offer = offer;
            }
            _ => {}
        }
        self.expect_header(token)
    }

    /// Unless it has yet to match.
    fn expect_header(&mut self, token: Token) -> Result<()> {
        let transfer = self.partitioned.transfer(token);
        let (internal, peer, receiver) = (transfer.internal, transfer.peer, transfer.receiver()?);
        let Some((source, offer)) = peer.zip(receiver.offer) else { return Ok(()) };
        let mut message = std::mem::take(&mut receiver.spare);
        message.resize(size_of::<Header>() + INLINE, 0);
        // SAFETY: the step keeps the message.
        let request = unsafe {
            self.irecv(internal, (&mut message[..]).into(), source.into(), offer.channel.headers().into())
        }?;
        self.own_step(request, Step::Header { transfer: token, message });
        Ok(())
    }

    /// Follows a step that has succeeded.
    pub(super) fn take_step(&mut self, token: Token, step: Step) -> Result<()> {
        let transfer = self.partitioned.transfer(token);
        let message = match step {
            Step::Header { message, .. } if transfer.stopped.is_none() => message,
            Step::Data { bytes, .. } => return transfer.note_arrival(bytes),
            _ => return Ok(()),
        };
        let (header, inline) = message.split_at(size_of::<Header>());
        let (Header { offset, len, is_last }, buffer) = (pod_read_unaligned(header), transfer.buffer);
        // The message may be too long, which its status will say.
        let bytes = offset.min(buffer.len())..offset.saturating_add(len).min(buffer.len());
        transfer.has_last = is_last != 0;
        if len <= INLINE {
            // SAFETY: the receive is unfinished.
            unsafe { buffer.unpack(bytes.start, &inline[..bytes.len()]) };
            transfer.note_arrival(bytes)?;
        } else if let (internal, Some(source), Some(offer)) =
            (transfer.internal, transfer.peer, transfer.receiver()?.offer)
        {
            // SAFETY: those bytes are within the buffer, and the step keeps their layout.
            unsafe {
                let data = Layout::part(buffer, bytes.clone());
                let request =
                    self.irecv(internal, data.buffer(), source.into(), offer.channel.data().into())?;
                self.own_step(request, Step::Data { transfer: token, bytes, _data: data });
            }
        }
        self.partitioned.transfer(token).receiver()?.spare = message;
        if is_last == 0 { self.expect_header(token) } else { Ok(()) }
    }
}
