//! Buffered sends: a standard send of a copy, which lives in a pool until it has left.

use rustc_hash::FxHashMap;

use super::pool::{Lease, Pool, Storage, Store};
use crate::backend::{Backend, Buffer, Outcome, Posted};
use crate::engine::communicators::Route;
use crate::engine::requests::Owner;
use crate::engine::{Awaited, Driver, Engine, Queue, Request};
use crate::slots::{Kind, NO_QUEUE, State};
use crate::{Activity, Error, Mode, Result, Status};

/// A peer that floods us must not keep a send that has no room from failing.
const POLLS_FOR_ROOM: usize = 10_000;

#[derive(Default)]
pub(in crate::engine) struct Pools {
    default: Store,
    /// One that has been detached stays until its last copy has left.
    others: FxHashMap<Pool, Store>,
    made: u32,
}

impl Pools {
    fn store(&mut self, pool: Pool) -> &mut Store {
        self.others.get_mut(&pool).unwrap_or(&mut self.default)
    }

    /// A queue whose own has been detached is back on the default one.
    fn lease(&mut self, wanted: Pool, len: usize) -> Result<(Lease, *mut u8)> {
        match self.others.get_mut(&wanted).filter(|store| !matches!(store.storage, Storage::Detached)) {
            Some(store) => store.lease(wanted, len),
            None => self.default.lease(Pool::DEFAULT, len),
        }
    }

    /// Whether a copy's memory is ours, and not the program's.
    pub(in crate::engine) fn owns(&mut self, lease: &Lease) -> bool {
        self.store(lease.pool).owns(lease)
    }

    pub(in crate::engine) fn leak(&mut self, lease: Lease) {
        self.store(lease.pool).leak(lease);
    }
}

impl<B: Backend> Engine<B> {
    /// Gives buffered sends `buffer` to copy into. A message takes exactly its length.
    ///
    /// # Safety
    ///
    /// `buffer` must be writable, and otherwise unused, until it is detached or the engine ends.
    #[doc(alias = "MPI_Buffer_attach")]
    pub unsafe fn attach(&mut self, buffer: Buffer) -> Result<()> {
        self.attach_storage(Storage::on(Some(buffer))?)
    }

    /// [`attach`](Self::attach), for a buffer that the engine keeps until it is taken back.
    pub(crate) fn attach_owned(&mut self, mut buffer: Vec<u8>) -> Result<(), (Error, Vec<u8>)> {
        // SAFETY: the pool keeps the vector, untouched, until it has been detached.
        match unsafe { self.attach(Buffer::new(buffer.as_mut_ptr(), buffer.len())) } {
            Ok(()) => {
                self.pools.default.owned = Some(buffer);
                Ok(())
            }
            Err(error) => Err((error, buffer)),
        }
    }

    /// `None` while messages remain.
    pub(crate) fn try_detach_owned(&mut self) -> Option<Option<Vec<u8>>> {
        self.try_detach().map(|_| self.pools.default.owned.take())
    }

    /// Lets buffered sends allocate what they need (`MPI_BUFFER_AUTOMATIC`).
    #[doc(alias = "MPI_BUFFER_AUTOMATIC")]
    pub fn attach_growing(&mut self) -> Result<()> {
        self.attach_storage(Storage::on(None)?)
    }

    fn attach_storage(&mut self, storage: Storage) -> Result<()> {
        let Storage::Detached = self.pools.default.storage else { return Err(Error::BufferAttached) };
        (self.pools.default.storage, self.pools.default.owned) = (storage, None);
        Ok(())
    }

    /// Waits until every buffered message has left, and returns the buffer if one was attached.
    #[doc(alias = "MPI_Buffer_detach")]
    pub fn detach(&mut self) -> Option<Buffer> {
        self.block(|| Awaited::Unnamed, Self::try_detach)
    }

    pub(in crate::engine) fn buffered_messages(&self) -> usize {
        self.pools.default.leases
    }

    /// `None` while messages remain.
    fn try_detach(&mut self) -> Option<Option<Buffer>> {
        (self.pools.default.leases == 0 || self.ended.is_some()).then(|| {
            match std::mem::take(&mut self.pools.default.storage) {
                Storage::Attached(attached) => Some(attached.buffer),
                Storage::Detached | Storage::Growing(_) => None,
            }
        })
    }

    /// Makes a second place for the copies of buffered sends: `buffer`, or with none as much memory as they need. Only the
    /// queues that [choose it](Self::use_pool) use it.
    ///
    /// # Safety
    ///
    /// `buffer` must be writable, and otherwise unused, until the pool's detaching has finished or the engine ends.
    #[doc(alias("MPI_Comm_attach_buffer", "MPI_Session_attach_buffer"))]
    pub unsafe fn attach_pool(&mut self, buffer: Option<Buffer>) -> Result<Pool> {
        let mut store = Store::default();
        store.storage = Storage::on(buffer)?;
        self.pools.made = self.pools.made.wrapping_add(1).max(1);
        self.pools.others.insert(Pool(self.pools.made), store);
        Ok(Pool(self.pools.made))
    }

    /// Has a queue's buffered sends use a pool, or with `None` the buffer that the engine has [attached](Self::attach).
    pub fn use_pool(&mut self, queue: Queue, pool: Option<Pool>) -> Result<()> {
        self.queue(queue)?;
        *self.queues.pool(queue.index) = pool.unwrap_or(Pool::DEFAULT);
        Ok(())
    }

    /// A request that finishes when all the messages that are now in a pool have left. `None` is the engine's own buffer.
    #[doc(alias("MPI_Buffer_iflush", "MPI_Comm_iflush_buffer"))]
    pub fn flush_pool(&mut self, pool: Option<Pool>) -> Request {
        let store = match pool {
            Some(pool) => self.pools.others.get_mut(&pool),
            None => Some(&mut self.pools.default),
        };
        let Some(store) = store.filter(|store| store.leases > 0 && self.ended.is_none()) else {
            return self.slots.requests.take_done(Status::EMPTY);
        };
        let request = self.slots.requests.take(Kind::Collective, State::Pending, NO_QUEUE, usize::MAX);
        self.slots.requests.slot(request.token()).status = Status::EMPTY;
        store.flush(request);
        request
    }

    /// The same, and the pool's queues go back to the engine's own buffer at once.
    #[doc(alias("MPI_Comm_detach_buffer", "MPI_Session_detach_buffer"))]
    pub fn detach_pool(&mut self, pool: Pool) -> Request {
        let request = self.flush_pool(Some(pool));
        self.pools.others.entry(pool).or_default().storage = Storage::Detached;
        self.forget_pool_if_over(pool);
        request
    }

    fn forget_pool_if_over(&mut self, pool: Pool) {
        if let Some(Store { storage: Storage::Detached, leases: 0, .. }) = self.pools.others.get(&pool) {
            self.pools.others.remove(&pool);
        }
    }

    /// Follows a copy's leaving.
    pub(in crate::engine) fn end_lease(&mut self, lease: Lease) {
        let pool = lease.pool;
        self.pools.store(pool).give_back(lease);
        while let Some(flush) = self.pools.store(pool).take_flushed() {
            // An engine that has ended has failed it.
            if self.is_pending(flush) {
                self.slots.finish(flush.token(), Outcome::Done);
            }
        }
        self.forget_pool_if_over(pool);
    }

    /// Sends a copy of `data` in the background. For the caller that is always `Done`.
    ///
    /// # Safety
    ///
    /// `data` must be readable throughout the call.
    #[inline(never)]
    pub(super) unsafe fn send_copy(
        &mut self,
        queue: u32,
        route: Route,
        data: Buffer,
        within_allowance: bool,
    ) -> Result<Posted> {
        let pool = *self.queues.pool(queue);
        let (mut leased, mut activity) = (self.pools.lease(pool, data.len()), Activity::Busy);
        // Earlier copies may have left without our noticing, and the word may be behind other messages.
        for _ in 0..POLLS_FOR_ROOM {
            if leased.is_ok() || activity == Activity::Idle {
                break;
            }
            activity = self.poll();
            self.alive()?;
            leased = self.pools.lease(pool, data.len());
        }
        let (lease, copy) = leased?;
        // SAFETY: the lease is `data.len()` bytes that are ours alone until it is given back.
        let posted = unsafe {
            match data.contiguous() {
                Some(start) => start.copy_to_nonoverlapping(copy, data.len()),
                None => _ = data.pack(0, std::slice::from_raw_parts_mut(copy, data.len())),
            }
            let copy = Buffer::new(copy, data.len());
            match within_allowance {
                true => self.backend.send(route.send(copy, Mode::Standard, self.slots.requests.next())),
                false => self.send_bounced(route, copy, None, false),
            }
        };
        if posted == Ok(Posted::Pending) {
            let token = self.pending_send(queue, route, data.len(), Mode::Buffered).token();
            self.extra(token).owner = Owner::Pool(lease);
        } else {
            self.end_lease(lease);
        }
        posted.map(|_| Posted::Done)
    }
}
