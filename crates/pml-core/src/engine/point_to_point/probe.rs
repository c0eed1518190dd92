//! Probes, and the messages that matched probes take.

use crate::backend::{Backend, Buffer, Claim, Envelope, Pattern, RecvOp};
use crate::engine::requests::Owner;
use crate::engine::{Awaited, Driver, Engine, Queue, Request};
use crate::slots::{Account, Kind, NO_QUEUE, State};
use crate::{Activity, Error, Report, Result, Source, Status, TagFilter, Unreceived};

/// A message that a matched probe took. Only this handle can receive it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "MPI_Message")]
pub struct Message(pub(in crate::engine) Request);

impl Message {
    /// The null process's message (`MPI_MESSAGE_NO_PROC`).
    pub const NULL: Self = Self(Request::NULL);
}

impl<B: Backend> Engine<B> {
    /// Makes progress, and reports the message that this receive would get, if one has arrived.
    #[doc(alias = "MPI_Iprobe")]
    pub fn iprobe(&mut self, queue: Queue, source: Source, tag: TagFilter) -> Result<Option<Status>> {
        self.try_once(|engine| engine.probe_now(queue, source, tag).transpose()).transpose()
    }

    /// Waits for the message that this receive would get, and leaves it where it is.
    #[doc(alias = "MPI_Probe")]
    pub fn probe(&mut self, queue: Queue, source: Source, tag: TagFilter) -> Result<Status> {
        self.block(|| Awaited::Message(queue, source, tag), |engine| engine.try_probe(queue, source, tag))
    }

    /// Takes the message that this receive would get, if one has arrived. If none has, it makes progress and looks again.
    #[inline(always)]
    #[doc(alias = "MPI_Improbe")]
    pub fn improbe(
        &mut self,
        queue: Queue,
        source: Source,
        tag: TagFilter,
    ) -> Result<Option<(Message, Status)>> {
        match self.mprobe_now(queue, source, tag)? {
            None => self.improbe_slow(queue, source, tag),
            found => Ok(found),
        }
    }

    #[inline(never)]
    fn improbe_slow(
        &mut self,
        queue: Queue,
        source: Source,
        tag: TagFilter,
    ) -> Result<Option<(Message, Status)>> {
        self.try_once(|engine| engine.mprobe_now(queue, source, tag).transpose()).transpose()
    }

    /// Waits for the message that this receive would get, and takes it.
    #[inline(always)]
    #[doc(alias = "MPI_Mprobe")]
    pub fn mprobe(&mut self, queue: Queue, source: Source, tag: TagFilter) -> Result<(Message, Status)> {
        match self.mprobe_now(queue, source, tag)? {
            Some(found) => Ok(found),
            None => self.mprobe_slow(queue, source, tag),
        }
    }

    #[inline(never)]
    fn mprobe_slow(&mut self, queue: Queue, source: Source, tag: TagFilter) -> Result<(Message, Status)> {
        for _ in 0..self.policy.fast_polls {
            if self.poll_if_open() == Activity::Busy
                && let Some(found) = self.mprobe_now(queue, source, tag)?
            {
                return Ok(found);
            }
        }
        self.block(|| Awaited::Message(queue, source, tag), |engine| engine.try_mprobe(queue, source, tag))
    }

    /// One try of a blocking probe.
    pub(crate) fn try_probe(
        &mut self,
        queue: Queue,
        source: Source,
        tag: TagFilter,
    ) -> Option<Result<Status>> {
        self.probe_now(queue, source, tag)
            .transpose()
            .or_else(|| self.check_probe(queue, source).err().map(Err))
    }

    /// One try of a blocking matched probe.
    #[inline]
    pub(crate) fn try_mprobe(
        &mut self,
        queue: Queue,
        source: Source,
        tag: TagFilter,
    ) -> Option<Result<(Message, Status)>> {
        self.mprobe_now(queue, source, tag)
            .transpose()
            .or_else(|| self.check_probe(queue, source).err().map(Err))
    }

    /// Receives a message that a matched probe took.
    ///
    /// # Safety
    ///
    /// As for [`recv`](Self::recv).
    #[doc(alias = "MPI_Mrecv")]
    pub unsafe fn mrecv(&mut self, message: Message, buffer: Buffer) -> Result<Status> {
        // SAFETY: the receive has finished before this returns.
        let request = unsafe { self.imrecv(message, buffer)? };
        self.wait_blocking(request)
    }

    /// Starts to receive a message that a matched probe took. This cannot be cancelled.
    ///
    /// # Safety
    ///
    /// As for [`irecv`](Self::irecv).
    #[inline(always)]
    #[doc(alias = "MPI_Imrecv")]
    pub unsafe fn imrecv(&mut self, message: Message, buffer: Buffer) -> Result<Request> {
        let (Message(request), token) = (message, message.0.token());
        let (Some(slot), None) = (self.slots.requests.in_state(request, State::Claimed), &self.ended) else {
            return Ok(self.imrecv_unclaimed(message)?);
        };
        let claim = Claim(std::mem::replace(&mut slot.capacity, buffer.len()));
        slot.state = State::Pending;
        // SAFETY: the caller's promise, and the claim has just left its slot.
        let posted = unsafe { self.backend.recv_claimed(claim, RecvOp::of_claim(buffer, token)) };
        match posted {
            Ok(()) => Ok(request),
            Err(error) => {
                self.release(token);
                Err(error)
            }
        }
    }

    #[cold]
    fn imrecv_unclaimed(&mut self, message: Message) -> Result<Request, Box<Error>> {
        match message {
            Message::NULL => Ok(self.slots.requests.take_done(Status::NULL)),
            _ => Err(self.ended.clone().unwrap_or(Error::StaleHandle).into()),
        }
    }

    /// Throws away a message that a matched probe took, which releases its sender.
    pub fn discard(&mut self, message: Message) -> Result<()> {
        let status = self.drop_message(message)?;
        self.discards += u64::from(Unreceived::of(status).is_some_and(|lost| !lost.context.is_internal()));
        Ok(())
    }

    /// The same, without counting it as lost.
    pub(super) fn drop_message(&mut self, message: Message) -> Result<Status> {
        // SAFETY: an empty buffer is never touched.
        let request = unsafe { self.imrecv(message, Buffer::EMPTY)? };
        // Of course it does not fit, and that is no error here.
        let slot = self.slots.requests.slot(request.token());
        slot.capacity = usize::MAX;
        let status = slot.status;
        self.set_owner(request, Owner::Nobody).map(|()| status)
    }

    /// Notes a message that the program meant to receive, and that has to be discarded.
    pub(crate) fn note_lost(&mut self, status: Status, reason: &Error) {
        tracing::warn!(target: "pml::unreceived", "a message is lost ({status}), because {reason}");
        self.discarded.add(status);
    }

    /// Throws away every waiting message that `pattern` accepts.
    pub(in crate::engine) fn discard_all(&mut self, queue: u32, pattern: Pattern) -> Result<Report> {
        self.alive()?;
        let mut report = Report::default();
        while let Some(claimed) = self.claim_in_order(pattern)? {
            // The queue may be on its way out, and does not wait for this.
            let (message, status) = self.make_message(queue, NO_QUEUE, claimed);
            report.add(status);
            self.discard(message)?;
        }
        Ok(report)
    }

    /// A probe without progress.
    pub(crate) fn probe_now(
        &mut self,
        queue: Queue,
        source: Source,
        tag: TagFilter,
    ) -> Result<Option<Status>> {
        match self.queue(queue)?.pattern(source, tag)? {
            Some(pattern) => {
                self.check_source(queue.index, pattern)?;
                let found = self.probe_in_order(pattern)?.map(Status::of);
                if found.is_none() {
                    self.note_miss(queue.index, pattern);
                }
                Ok(found)
            }
            None => Ok(Some(Status::NULL)),
        }
    }

    /// A matched probe without progress.
    #[inline(always)]
    pub(crate) fn mprobe_now(
        &mut self,
        queue: Queue,
        source: Source,
        tag: TagFilter,
    ) -> Result<Option<(Message, Status)>> {
        if let Some(state) = self.queues.open(queue)
            && let Some((pattern, account)) = state.fast_pattern(source, tag)
        {
            let Some(claimed) = self.backend.claim(pattern)? else {
                self.note_miss(queue.index, pattern);
                return Ok(None);
            };
            state.traffic.taken += 1;
            return Ok(Some(self.hold_claim(queue.index, account, claimed)));
        }
        self.mprobe_now_slow(queue, source, tag)
    }

    #[cold]
    #[inline(never)]
    fn mprobe_now_slow(
        &mut self,
        queue: Queue,
        source: Source,
        tag: TagFilter,
    ) -> Result<Option<(Message, Status)>> {
        let Some(pattern) = self.queue(queue)?.pattern(source, tag)? else {
            return Ok(Some((Message::NULL, Status::NULL)));
        };
        self.check_source(queue.index, pattern)?;
        let Some(claimed) = self.claim_in_order(pattern)? else {
            self.note_miss(queue.index, pattern);
            return Ok(None);
        };
        Ok(Some(self.make_message(queue.index, queue.index, claimed)))
    }

    /// Gives a message of `queue` that has been taken out of matching its handle, whose request is on `holder`.
    pub(super) fn make_message(
        &mut self,
        queue: u32,
        holder: u32,
        claimed: (Envelope, Claim),
    ) -> (Message, Status) {
        self.queues.traffic(queue).taken += 1;
        self.hold_claim(holder, self.slots.credits.sender(queue, claimed.0.bits), claimed)
    }

    #[inline(always)]
    fn hold_claim(
        &mut self,
        queue: u32,
        account: Account,
        (envelope, Claim(claim)): (Envelope, Claim),
    ) -> (Message, Status) {
        let status = Status::of(envelope);
        let request = self.slots.requests.take_with(Kind::Committed, State::Claimed, queue, |slot| {
            (slot.status, slot.account, slot.capacity) = (status, account, claim);
        });
        (Message(request), status)
    }
}
