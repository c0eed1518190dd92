//! Sending partitions.
//!
//! A ready partition leaves at once, unless it is one of a *burst*: it comes within microseconds of the last. Those are held back, so
//! that neighbours go together, until they amount to an eighth of the message, all are ready, or any call makes progress.
//! The eighth bounds what is left waiting if the program goes back to computing. But programs repeat themselves: if all of the last start
//! was one burst, this one is held for as long as it lasts.

use std::ops::Range;
use std::time::Duration;

use bytemuck::{Zeroable, bytes_of};

use super::matching::Channel;
use super::{Header, INLINE, Role, Step, Transfer};
use crate::backend::{Backend, Buffer, Token};
use crate::data::Layout;
use crate::engine::{Engine, Queue, Request};
use crate::slots::{Deferred, State};
use crate::{Dest, Error, Mode, Result, Tag};

const BURST: Duration = Duration::from_micros(3);

/// A longer piece gains nothing by waiting for more.
const MOST_HELD: usize = 1 << 20;

pub(super) struct Sender {
    pub(super) channel: Channel,
    is_ready: Vec<bool>,
    unready: usize,
    /// The ready partitions that have yet to leave, and how many they are.
    held: Vec<Range<usize>>,
    held_count: usize,
    /// When the last was marked.
    marked: Option<Duration>,
    /// Whether this start has been one burst so far, and whether the last was.
    is_one_burst: bool,
    was_one_burst: bool,
}

impl Transfer {
    fn sender(&mut self) -> Result<&mut Sender> {
        if let Role::Send(sender) = &mut self.role {
            Ok(sender)
        } else {
            Err(Error::Partition("the request is a receive"))
        }
    }
}

impl<B: Backend> Engine<B> {
    /// Makes an inactive persistent send of `data`, in equal `partitions`. It matches the [`precv_init`](Self::precv_init) that `dest`
    /// makes at the same place in its order for this rank and `tag`, and no other receive. After each start, every partition must be marked
    /// [ready](Self::pready) once.
    ///
    /// Like a collective, it needs an intracommunicator, and fails when any member dies.
    ///
    /// # Safety
    ///
    /// From when a partition is marked until that start has finished, it must be readable and unchanged.
    #[doc(alias = "MPI_Psend_init")]
    pub unsafe fn psend_init(
        &mut self,
        queue: Queue,
        data: Buffer,
        partitions: usize,
        dest: Dest,
        tag: Tag,
    ) -> Result<Request> {
        self.queue(queue)?.route(dest, tag)?;
        let peer = if let Dest::Rank(rank) = dest { Some(rank) } else { None };
        self.make_partitioned(queue, (data, partitions), peer, |engine, internal| {
            let channel = peer.map_or(Ok(Channel::zeroed()), |dest| {
                engine.offer_channel(internal, dest, tag, data.len())
            })?;
            Ok(Role::Send(Sender {
                channel,
                is_ready: Vec::new(),
                unready: 0,
                held: Vec::new(),
                held_count: 0,
                marked: None,
                is_one_burst: false,
                was_one_burst: false,
            }))
        })
    }

    pub(super) fn start_sending(&mut self, token: Token) -> Result<()> {
        let transfer = self.partitioned.transfer(token);
        let (partitions, sender) = (transfer.partitions, transfer.sender()?);
        sender.is_ready.clear();
        sender.is_ready.resize(partitions, false);
        (sender.unready, sender.marked) = (partitions, None);
        sender.was_one_burst = std::mem::replace(&mut sender.is_one_burst, true);
        if partitions == 0 { self.send_piece(token, 0..0, true) } else { Ok(()) }
    }

    /// Marks `partitions` of an active send as ready to leave. On an error none is marked.
    #[doc(alias("MPI_Pready", "MPI_Pready_range"))]
    pub fn pready(&mut self, request: Request, partitions: Range<usize>) -> Result<()> {
        let (now, token) = (self.policy.clock.now(), request.token());
        let (state, transfer) = self.partitioned(request)?;
        let (len, most_held) =
            (transfer.partition_len(), (transfer.buffer.len() / 8).clamp(INLINE, MOST_HELD));
        let (has_stopped, sender) =
            (transfer.check(&partitions).map(|()| transfer.stopped.is_some())?, transfer.sender()?);
        if state == State::Inactive {
            return Err(Error::Partition("the request has not been started"));
        }
        // Waiting for it will say why.
        if has_stopped || partitions.is_empty() {
            return Ok(());
        }
        if sender.is_ready[partitions.clone()].contains(&true) {
            return Err(Error::Partition("a partition is ready already"));
        }
        sender.is_ready[partitions.clone()].fill(true);
        (sender.unready, sender.held_count) =
            (sender.unready - partitions.len(), sender.held_count + partitions.len());
        sender.held.push(partitions);
        let is_burst = sender.marked.replace(now).map(|last| now - last < BURST);
        sender.is_one_burst &= is_burst != Some(false);
        let may_hold = (sender.is_one_burst && sender.was_one_burst) || sender.held_count * len < most_held;
        if is_burst == Some(true) && sender.unready > 0 && may_hold {
            if sender.held.len() == 1 {
                self.partitioned.holding.push(token);
                self.slots.deferred.push(Deferred::Partitions);
            }
            return Ok(());
        }
        self.send_held(token);
        self.handle_own_completion(request);
        let now = self.policy.clock.now();
        self.partitioned(request)
            .and_then(|(_, transfer)| transfer.sender())
            .map(|sender| sender.marked = Some(now))
    }

    /// The same for a caller that has gone on: an error is the request's.
    pub(crate) fn pready_or_fail(&mut self, request: Request, partitions: Range<usize>) {
        if let Err(error) = self.pready(request, partitions)
            && self.partitioned(request).is_ok()
        {
            self.advance_partitioned(request.token(), Err(error));
            self.handle_own_completion(request);
        }
    }

    /// Follows progress, if any send is holding partitions back.
    #[inline(never)]
    pub(in crate::engine) fn send_all_held(&mut self) {
        while let Some(token) = self.partitioned.holding.pop() {
            self.send_held(token);
        }
    }

    fn send_held(&mut self, token: Token) {
        let Some(transfer @ Transfer { stopped: None, .. }) = self.partitioned.transfers.get_mut(&token)
        else {
            return;
        };
        let len = transfer.partition_len();
        let Some(sender) = transfer.sender().ok().filter(|sender| !sender.held.is_empty()) else { return };
        let (mut runs, is_all) = (std::mem::take(&mut sender.held), sender.unready == 0);
        sender.held_count = 0;
        runs.sort_unstable_by_key(|run| run.start);
        runs.dedup_by(|next, run| (run.end == next.start).then(|| run.end = next.end).is_some());
        // Sending may make progress, which must not finish the request under us.
        transfer.steps += 1;
        let last = runs.len() - 1;
        let sent = runs.into_iter().enumerate().try_for_each(|(index, run)| {
            self.send_piece(token, run.start * len..run.end * len, is_all && index == last)
        });
        if self.ended.is_none() {
            self.partitioned.transfer(token).steps -= 1;
            self.advance_partitioned(token, sent);
        }
    }

    fn send_piece(&mut self, token: Token, bytes: Range<usize>, is_last: bool) -> Result<()> {
        self.alive()?;
        let transfer = self.partitioned.transfer(token);
        transfer.has_last = is_last;
        let (internal, buffer, peer, channel) =
            (transfer.internal, transfer.buffer, transfer.peer, transfer.sender()?.channel);
        let mut header =
            bytes_of(&Header { offset: bytes.start, len: bytes.len(), is_last: is_last.into() }).to_vec();
        let mut send = |data: Buffer, tag: Tag, step: Step| {
            // SAFETY: the step keeps the header or the layout, and the program has lent the ready partitions.
            let request =
                unsafe { self.start_send::<false>(internal, data, peer.into(), tag, Mode::Standard) }?;
            request.into_iter().zip([step]).for_each(|(request, step)| self.own_step(request, step));
            Ok(())
        };
        // SAFETY: those bytes are within the buffer, and ready.
        let data = unsafe {
            if bytes.len() <= INLINE {
                header.resize(size_of::<Header>() + bytes.len(), 0);
                buffer.pack(bytes.start, &mut header[size_of::<Header>()..]);
            }
            (bytes.len() > INLINE).then(|| Layout::part(buffer, bytes))
        };
        send(
            header[..].into(),
            channel.headers(),
            Step::Sent { transfer: token, _header: header, _data: None },
        )?;
        data.map_or(Ok(()), |data| {
            send(
                data.buffer(),
                channel.data(),
                Step::Sent { transfer: token, _header: Vec::new(), _data: Some(data) },
            )
        })
    }
}
