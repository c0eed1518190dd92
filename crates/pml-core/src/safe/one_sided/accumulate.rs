//! Combining arrays into a peer's region.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;

use super::Remote;
use crate::Result;
use crate::backend::Backend;
use crate::data::{Buffer, RemoteLayout};
use crate::safe::buffers::{Contiguous, Held};
use crate::safe::collectives::Operator;
use crate::safe::requests::operation::Operation;
use crate::safe::{Failed, Pml, RecvBuffer, Request, Sharing};

/// The name of what an accumulate does to elements of type `T`.
#[derive(Clone, Copy)]
pub struct Accumulator<T> {
    id: u16,
    elements: PhantomData<fn(T)>,
}

impl<B: Backend, S: Sharing> Pml<B, S> {
    /// Says what accumulates with `id` do, from here and on our regions. It replaces any earlier one. An origin and an owner must
    /// both have set the same. `with` gets the region's element first, and may be called for one more than once.
    ///
    /// # Panics
    ///
    /// If `T` has no size, or over 256 bytes.
    pub fn set_accumulator<T: Pod>(&self, id: u16, with: impl Operator<T>) -> Accumulator<T> {
        let with = with.reduction();
        self.world.handle.engine(|engine| engine.set_accumulator(id, with, align_of::<T>()));
        Accumulator { id, elements: PhantomData }
    }
}

impl<B: Backend, S: Sharing> Remote<B, S> {
    /// Starts to combine `data` into the aligned elements `at` some places of the region, each atomically. The request finishes when
    /// it has taken effect. The region needs [`Access::ACCUMULATE`](crate::one_sided::Access::ACCUMULATE).
    #[doc(alias = "MPI_Accumulate")]
    pub fn accumulate<D: Contiguous + Send>(
        &self,
        at: impl Into<RemoteLayout>,
        with: Accumulator<D::Item>,
        data: D,
    ) -> Result<Request<D, B, S>, Failed<D>> {
        let at = at.into();
        // SAFETY: the request keeps the operation until it has finished, or hands it to the engine.
        Operation::start(&self.handle, Held::for_send(data), |engine, data| unsafe {
            engine.accumulate(self.id, at, with.id, data, Buffer::EMPTY)
        })
        .map(Request::new)
    }

    /// The same, and the elements as they were replace `data`.
    #[doc(alias = "MPI_Get_accumulate")]
    pub fn fetch_accumulate<D: Contiguous + RecvBuffer + Send>(
        &self,
        at: impl Into<RemoteLayout>,
        with: Accumulator<D::Item>,
        data: D,
    ) -> Result<Request<D, B, S>, Failed<D>> {
        let at = at.into();
        // SAFETY: as above, and a contiguous buffer is initialised.
        Operation::start(&self.handle, Held::for_recv(data), |engine, data| unsafe {
            engine.accumulate(self.id, at, with.id, data, data)
        })
        .map(Request::new)
    }
}

impl<T> fmt::Debug for Accumulator<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Accumulator").field(&self.id).finish()
    }
}
