//! The sending side: our ring in a neighbour's segment.

use std::io;
use std::sync::atomic::Ordering;

use rustix::param::page_size;

use crate::segment::{Mapping, layout};
use crate::single_copy::{PeerMemory, has_exited};
use crate::{Address, Producer};

/// Our ring in another process's segment, and our way to its doorbell and its private memory.
pub struct Connection {
    /// The ring's writing end.
    pub producer: Producer,
    pub(crate) header: Mapping,
    pub(crate) memory: PeerMemory,
    _ring: Mapping,
}

impl Connection {
    /// Claims a ring in the segment at `theirs`. `None` if its owner has closed it, or has exited.
    pub fn open(ours: Address, theirs: Address) -> io::Result<Option<Self>> {
        match Self::try_open(ours, theirs) {
            Ok(connection) => Ok(Some(connection)),
            Err(error)
                if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::EIDRM))
                    || has_exited(theirs.pid) =>
            {
                Ok(None)
            }
            Err(error) => Err(io::Error::new(
                error.kind(),
                format!("cannot reach the shared memory of process {}: {error}", theirs.pid),
            )),
        }
    }

    /// Has the neighbour poll our ring if it does not, and wakes it if it sleeps. It must follow every frame.
    #[inline(always)]
    pub fn ring_doorbell(&self) {
        if self.producer.is_dormant() {
            self.knock();
        }
        self.header.header().doorbell.ring_if_armed();
    }

    #[cold]
    fn knock(&self) {
        self.producer.wake();
        self.header.header().knocks.fetch_add(1, Ordering::Release);
    }

    fn try_open(ours: Address, theirs: Address) -> io::Result<Self> {
        let mut mapping = Mapping::attach_made_by(theirs.pid, theirs.id)?;
        let len = mapping.len();
        let mut rings = mapping.split_off(page_size());
        let header = mapping.header();
        // Others keep a segment alive after its owner has closed it.
        if header.nonce != theirs.nonce || header.closed.load(Ordering::SeqCst) != 0 {
            return Err(io::Error::from_raw_os_error(libc::EIDRM));
        }

        let (geometry, stride) = layout(header.rings as usize);
        let offset = page_size() + header.claimed.fetch_add(1, Ordering::Relaxed) as usize * stride;
        if offset + stride > len {
            return Err(io::Error::other(format!("all its {} rings are taken", header.rings)));
        }
        let mut ring = rings.split_off(offset - page_size());
        drop(ring.split_off(stride));
        // SAFETY: the claim makes us the ring's only producer, and we keep it mapped.
        let producer = unsafe { Producer::new(ring.start, geometry, ours) };
        header.knocks.fetch_add(1, Ordering::Release);
        let memory = PeerMemory::new(theirs.pid, header.mapped_at, header.nonce);
        Ok(Self { producer, header: mapping, memory, _ring: ring })
    }
}
