//! Memory of ours that peers may read or write.

#![forbid(unsafe_code)]

use std::fmt;

use bytemuck::{NoUninit, Pod};

use crate::backend::Backend;
use crate::data::{Access, Descriptor};
use crate::safe::instance::handle::Handle;
use crate::safe::{Pml, Sharing, Unshared};
use crate::{Result, raw};

impl<B: Backend, S: Sharing> Pml<B, S> {
    /// Registers `len` new, zeroed bytes, which peers may then reach. For memory of your own, use
    /// [`raw::Engine::register`].
    #[doc(alias = "MPI_Win_allocate")]
    pub fn allocate(&self, len: usize, access: Access) -> Result<Region<B, S>> {
        self.adopt(self.world.handle.engine(|engine| engine.allocate(len, access))?)
    }

    /// The same in memory that every process of this host can [map](Descriptor::map), whatever the fabric. Those can read and
    /// write it, so `access` must allow both, to all.
    #[doc(alias = "MPI_Win_allocate_shared")]
    pub fn allocate_shared(&self, len: usize, access: Access) -> Result<Region<B, S>> {
        self.adopt(self.world.handle.engine(|engine| engine.allocate_shared(len, access))?)
    }

    fn adopt(&self, id: raw::Region) -> Result<Region<B, S>> {
        let handle = self.world.handle.clone();
        Ok(Region { descriptor: handle.engine(|engine| engine.descriptor(id))?, handle, id })
    }
}

/// Memory that peers may read or write. Since it can change at any time, it is reached only by
/// copying. It ends when this is dropped, or with its instance.
#[doc(alias("window", "MPI_Win"))]
pub struct Region<B: Backend, S: Sharing = Unshared> {
    handle: Handle<B, S>,
    id: raw::Region,
    descriptor: Descriptor,
}

impl<B: Backend, S: Sharing> Region<B, S> {
    /// What a peer needs to reach it.
    pub fn descriptor(&self) -> &Descriptor {
        &self.descriptor
    }

    /// Its name in a handler, and in the raw tier.
    pub fn id(&self) -> raw::Region {
        self.id
    }

    /// Fills `buffer` from byte `offset` on. Bytes that a peer is writing may be old or new.
    pub fn read<T: Pod>(&self, offset: usize, buffer: &mut [T]) -> Result<()> {
        self.handle.engine(|engine| {
            engine
                .sync_region(self.id)
                .and_then(|()| engine.read_region(self.id, offset, bytemuck::cast_slice_mut(buffer)))
        })
    }

    /// Stores `data` from byte `offset` on, whatever peers are allowed.
    pub fn write<T: NoUninit>(&self, offset: usize, data: &[T]) -> Result<()> {
        self.handle.engine(|engine| engine.write_region(self.id, offset, bytemuck::cast_slice(data)))
    }

    /// Closes and frees the region. Unlike dropping it, this waits until the fabric has let go.
    pub fn deregister(self) -> Result<()> {
        let request = self.handle.engine(|engine| engine.start_deregister(self.id))?;
        self.handle.wait(request).map(drop)
    }
}

impl<B: Backend, S: Sharing> Drop for Region<B, S> {
    fn drop(&mut self) {
        let id = self.id;
        self.handle.enter_or_defer(move |instance| {
            // An error means that it has ended already.
            let _ = instance.engine.start_deregister(id).and_then(|request| instance.engine.free(request));
        });
    }
}

impl<B: Backend, S: Sharing> fmt::Debug for Region<B, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Region({} bytes)", self.descriptor.bytes())
    }
}
