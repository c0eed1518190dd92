//! What a peer needs to reach a region.
//!
//! ```text
//! ┌────────┬───────┬───┬───────────────────┬───────────────────┬────────┐
//! │ "pmr1" │ Terms │ n │ a neighbour's key │ the backend's key │ CRC-32 │
//! └────────┴───────┴───┴───────────────────┴───────────────────┴────────┘
//!     4       40     1           n                                 4
//! ```

#![forbid(unsafe_code)]

use bytemuck::{Pod, Zeroable};
use shmem::{Place, Seal};

use crate::{Error, Peer, Result};

const MAGIC: &[u8] = b"pmr1";
/// No fabric's key comes near it.
const LONGEST: usize = 64 << 10;

/// What peers may do with a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    rights: u8,
    peer: Option<Peer>,
}

impl Access {
    /// Gets.
    pub const READ: Self = Self { rights: 1, peer: None };
    /// Puts.
    pub const WRITE: Self = Self { rights: 2, peer: None };
    /// Both, and atomics. A network adapter may do those by itself.
    pub const READ_WRITE: Self = Self { rights: 3, peer: None };
    /// All those, and accumulates. An adapter's atomics would not be atomic with respect to them, so only processors do any: a
    /// neighbour's own if it has the region mapped, and otherwise the owner's.
    pub const ACCUMULATE: Self = Self { rights: 7, peer: None };

    /// The same, for `peer` alone. It needs [`Limits::guards_regions`](crate::Limits::guards_regions).
    #[must_use]
    pub fn only(self, peer: Peer) -> Self {
        Self { peer: Some(peer), ..self }
    }

    /// Whether gets are allowed.
    pub fn reads(self) -> bool {
        self.rights & Self::READ.rights != 0
    }

    /// Whether puts are allowed.
    pub fn writes(self) -> bool {
        self.rights & Self::WRITE.rights != 0
    }

    /// Whether peers may accumulate.
    pub fn accumulates(self) -> bool {
        self.rights == Self::ACCUMULATE.rights
    }

    /// The one peer that it is restricted to, if it is.
    pub fn peer(self) -> Option<Peer> {
        self.peer
    }
}

/// How a region is reached. Its owner chooses, so that all origins do the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Served {
    /// The fabric has it, but for atomics and accumulates: the owner does those.
    ByOwner,
    /// The fabric does its atomics too.
    ByAdapter,
    /// Neighbours may have it mapped, and do atomics and accumulates by themselves.
    InSharedMemory,
    /// The owner does everything, on whatever it has attached.
    Dynamically,
}

/// What the core knows of any region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Terms {
    pub(crate) owner: u64,
    pub(crate) region: u64,
    pub(crate) len: usize,
    /// Where any fabric's neighbours can map it, if they can.
    pub(crate) place: Place,
    pub(crate) process: u32,
    /// The low bits of its address.
    pub(crate) base: u16,
    rights: u8,
    served: u8,
}

impl Terms {
    pub(crate) fn new(owner: u64, region: u64, len: usize, access: Access) -> Self {
        Self { owner, region, len, place: Place::NOWHERE, rights: access.rights, ..Self::zeroed() }
    }

    /// Without the restriction, which only the owner knows.
    #[inline]
    pub(crate) fn access(self) -> Access {
        Access { rights: self.rights, peer: None }
    }

    #[inline]
    pub(crate) fn is(self, served: Served) -> bool {
        self.served == served as u8
    }

    pub(crate) fn serve(&mut self, served: Served) {
        self.served = served as u8;
    }

    pub(crate) fn seal(self) -> Seal {
        Seal { name: self.region, len: self.len as u64, rights: self.rights.into() }
    }
}

/// Names a region and its owner. Send it to the peers that are to use the region.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Descriptor {
    pub(crate) terms: Terms,
    pub(crate) key: Vec<u8>,
    pub(crate) nearby_key: Vec<u8>,
}

impl Descriptor {
    /// The region's length in bytes.
    pub fn bytes(&self) -> usize {
        self.terms.len
    }

    /// The descriptor, for sending. It is good for as long as the region is registered.
    pub fn to_bytes(&self) -> Vec<u8> {
        let Self { terms, key, nearby_key } = self;
        let mut bytes =
            [MAGIC, bytemuck::bytes_of(terms), &[nearby_key.len() as u8], nearby_key, key].concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// Takes what [`to_bytes`](Self::to_bytes) gave. A checksum finds damage, but not forgery.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        if !bytes.starts_with(MAGIC) || bytes.len() > LONGEST {
            return Err(Error::Descriptor("these bytes are not one"));
        }
        Self::parse(bytes).ok_or(Error::Descriptor("it is damaged or cut short"))
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let (body, checksum) = bytes.split_last_chunk()?;
        let (terms, rest) = body.strip_prefix(MAGIC)?.split_at_checked(size_of::<Terms>())?;
        let (terms, (&nearby_len, keys)) =
            (bytemuck::pod_read_unaligned::<Terms>(terms), rest.split_first()?);
        let (nearby_key, key) = keys.split_at_checked(nearby_len.into())?;
        let is_sound = crc32fast::hash(body).to_le_bytes() == *checksum
            && isize::try_from(terms.len).is_ok()
            && matches!(terms.rights, 1..=3 | 7);
        is_sound.then(|| Self { terms, key: key.into(), nearby_key: nearby_key.into() })
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    fn descriptor() -> impl Strategy<Value = Descriptor> {
        (any::<u64>(), 0..=isize::MAX as usize, 1..=3_u8, vec(any::<u8>(), 0..100)).prop_map(
            |(owner, len, rights, key)| Descriptor {
                terms: Terms::new(owner, 1, len, Access { rights, peer: None }),
                key,
                nearby_key: Vec::new(),
            },
        )
    }

    proptest! {
        #[test]
        fn a_descriptor_survives_its_bytes(descriptor in descriptor()) {
            prop_assert_eq!(Descriptor::from_bytes(&descriptor.to_bytes()), Ok(descriptor));
        }

        #[test]
        fn a_changed_missing_or_extra_byte_is_refused(descriptor in descriptor(), at: Index, change in 1..=255_u8) {
            let mut bytes = descriptor.to_bytes();
            let at = at.index(bytes.len());
            prop_assert!(Descriptor::from_bytes(&bytes[..at]).is_err());
            prop_assert!(Descriptor::from_bytes(&[&bytes[..], &[change]].concat()).is_err());
            bytes[at] ^= change;
            prop_assert!(Descriptor::from_bytes(&bytes).is_err());
        }

        /// With a true checksum, so that the parser gets past it.
        #[test]
        fn what_is_accepted_is_what_would_have_been_written(body in vec(prop_oneof![0..4_u8, any::<u8>()], 30..60)) {
            let mut bytes = [MAGIC, &body].concat();
            bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
            if let Ok(descriptor) = Descriptor::from_bytes(&bytes) {
                prop_assert!(descriptor.bytes() <= isize::MAX as usize);
                prop_assert!(descriptor.terms.access().reads() || descriptor.terms.access().writes());
                prop_assert_eq!(descriptor.to_bytes(), bytes);
            }
        }
    }
}
