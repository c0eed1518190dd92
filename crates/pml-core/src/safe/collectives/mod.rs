//! Collectives on typed buffers: blocking, as requests, and persistent.

#![expect(clippy::type_complexity, reason = "a collective's request holds a pair of buffers")]

mod arguments;
mod operations;

use std::fmt;

use self::arguments::sealed;
pub use self::arguments::{
    And, Block, Commutative, Data, InPlace, Max, Min, Operator, Or, Product, Sum, Xor,
};
use crate::backend::{Backend, Buffer};
use crate::safe::buffers::{Contiguous, Held};
use crate::safe::instance::handle::Handle;
use crate::safe::requests::operation::Operation;
use crate::safe::{Comm, Failed, Persistent, RecvBuffer, Request, Sharing};
use crate::{Result, raw};

/// A collective and its two buffers, for [`Comm::start`], [`Comm::init`] or their twins in a [`Scope`](super::Scope). Each
/// constructor has the arguments of the blocking method of [`Comm`] with its name.
///
/// ```
/// # use pml_core::{Comm, Result, backend::Backend, collective::{Collective, Sum}};
/// # fn example(world: Comm<impl Backend>) -> Result<()> {
/// let sums = world.start(Collective::allreduce(vec![1.0; 100], vec![0.0; 100], Sum))?;
/// // Compute, or start more.
/// let (_, (ours, sums)) = sums.wait()?;
/// # Ok(()) }
/// ```
#[must_use = "it does nothing until it is started"]
pub struct Collective<D, R> {
    what: raw::Collective,
    buffers: (D, R),
}

/// A collective's data, unless it is in place, and its buffer.
pub(super) type Memory = (Option<Buffer>, Buffer);

#[inline]
pub(super) fn memory<D: sealed::Data, R: RecvBuffer>((data, buffer): &mut (D, R)) -> Result<Memory> {
    Ok((data.memory()?, buffer.layout_mut()?.into_buffer()?))
}

impl<B: Backend, S: Sharing> Comm<B, S> {
    /// Starts a collective, which owns its data and its buffer, and gives both back. It advances in every call that makes
    /// progress, and several may be under way at once. The ranks must start theirs in the same order, and none may
    /// make the blocking call in its place.
    ///
    /// Dropping the request lets it go on. Cancelling leaves it half done, so the other ranks may never finish theirs.
    #[doc(alias("MPI_Ibarrier", "MPI_Ibcast", "MPI_Iallreduce", "MPI_Ialltoall", "non-blocking collective"))]
    pub fn start<D, R>(&self, collective: Collective<D, R>) -> Result<Request<(D, R), B, S>, Failed<(D, R)>>
    where
        D: Data<R::Item> + Send,
        R: Contiguous + RecvBuffer + Send,
    {
        // SAFETY: the request keeps the operation until it has finished, or hands it to the engine.
        unsafe { self.begin(collective, raw::Engine::icollective) }.map(Request::new)
    }

    /// Makes a persistent collective, whose schedule is worked out once. Its buffers must keep their lengths. The ranks must
    /// make theirs in the same order, and may start them in any.
    #[doc(alias("MPI_Barrier_init", "MPI_Bcast_init", "MPI_Allreduce_init", "MPI_Alltoall_init"))]
    pub fn init<D, R>(&self, collective: Collective<D, R>) -> Result<Persistent<(D, R), B, S>, Failed<(D, R)>>
    where
        D: Data<R::Item> + Send,
        R: Contiguous + RecvBuffer + Send,
    {
        // SAFETY: the operation holds the buffers, and lends them out only while it is inactive.
        let operation = unsafe { self.begin(collective, raw::Engine::collective_init) }?;
        Ok(Persistent::new(operation, Some(memory)))
    }

    /// # Safety
    ///
    /// The operation must not be dropped, nor a borrow in its buffers end, while it is pending.
    pub(super) unsafe fn begin<D: Data<R::Item>, R: Contiguous + RecvBuffer>(
        &self,
        Collective { what, buffers }: Collective<D, R>,
        begin: Begin<B>,
    ) -> Result<Operation<(D, R), B, S>, Failed<(D, R)>> {
        let held = Held::undescribed(buffers, D::MOVABLE && <R as RecvBuffer>::MOVABLE);
        // SAFETY: the caller's promise. Nothing has been started on the buffers yet.
        Operation::start_on_held(&self.handle, held, |held| unsafe {
            let (data, buffer) = memory(held.get_mut())?;
            what.check_typed((self.rank(), self.size()), (data, buffer), size_of::<R::Item>())?;
            Ok(self.handle.engine(|engine| begin(engine, self.queue, &what, data, buffer))?)
        })
    }

    #[inline]
    fn run<D: Data<R::Item>, R: Contiguous + RecvBuffer>(
        &self,
        mut collective: Collective<D, R>,
    ) -> Result<()> {
        let memory = memory(&mut collective.buffers)?;
        self.run_on(&collective.what, memory, size_of::<R::Item>())
    }

    // Not generic over the buffers, so that it is compiled once.
    fn run_on(&self, what: &raw::Collective, memory: Memory, element: usize) -> Result<()> {
        what.check_typed((self.rank(), self.size()), memory, element)?;
        // SAFETY: the buffers are borrowed for this call.
        unsafe { self.handle.collective(self.queue, what, memory) }
    }
}

impl<B: Backend, S: Sharing> Handle<B, S> {
    /// A blocking collective, which waits outside the engine if it has to wait for long.
    ///
    /// # Safety
    ///
    /// As for [`raw::Engine::collective`].
    pub(in crate::safe) unsafe fn collective(
        &self,
        queue: raw::Queue,
        what: &raw::Collective,
        memory: Memory,
    ) -> Result<()> {
        // SAFETY: `guard` sees to it that the collective ends within this call.
        let request = self.engine(|engine| unsafe {
            engine.start_blocking_collective(queue, what, memory, || !self.is_contended())
        })?;
        request.map_or(Ok(()), |request| self.guard(request).wait().map(drop))
    }
}

type Begin<B> = unsafe fn(
    &mut raw::Engine<B>,
    raw::Queue,
    &raw::Collective,
    Option<Buffer>,
    Buffer,
) -> Result<raw::Request>;

impl<D, R> fmt::Debug for Collective<D, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.what.fmt(f)
    }
}
