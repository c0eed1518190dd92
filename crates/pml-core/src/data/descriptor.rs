//! What a peer needs to reach a region.
//!
//! ```text
//! ┌────────┬────────┬────────┬────────┬───────┬──────────────────┬───────────────────┬────────┐
//! │ "pmr1" │ owner  │ length │ access │   n   │ a neighbour's key│ the backend's key │ CRC-32 │
//! └────────┴────────┴────────┴────────┴───────┴──────────────────┴───────────────────┴────────┘
//!     4        8        8        1        1            n                                 4
//! ```

#![forbid(unsafe_code)]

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
    /// Both.
    pub const READ_WRITE: Self = Self { rights: 3, peer: None };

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

    /// The one peer that it is restricted to, if it is.
    pub fn peer(self) -> Option<Peer> {
        self.peer
    }
}

/// Names a region and its owner. Send it to the peers that are to use the region.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Descriptor {
    pub(crate) owner: u64,
    pub(crate) len: usize,
    /// Without the restriction, which only the owner knows.
    pub(crate) access: Access,
    pub(crate) key: Vec<u8>,
    pub(crate) nearby_key: Vec<u8>,
}

impl Descriptor {
    pub(crate) fn new(owner: u64, len: usize, access: Access, key: Vec<u8>) -> Self {
        Self { owner, len, access: Access { peer: None, ..access }, key, nearby_key: Vec::new() }
    }

    /// The region's length in bytes.
    pub fn bytes(&self) -> usize {
        self.len
    }

    /// The descriptor, for sending. It is good for as long as the region is registered.
    pub fn to_bytes(&self) -> Vec<u8> {
        let (owner, len) = (self.owner.to_le_bytes(), (self.len as u64).to_le_bytes());
        let mut bytes = [
            MAGIC,
            &owner,
            &len,
            &[self.access.rights, self.nearby_key.len() as u8],
            &self.nearby_key,
            &self.key,
        ]
        .concat();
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
        let (owner, rest) = body.strip_prefix(MAGIC)?.split_first_chunk()?;
        let (len, rest) = rest.split_first_chunk()?;
        let (&[rights, nearby_len], keys) = rest.split_first_chunk()?;
        let (nearby_key, key) = keys.split_at_checked(nearby_len.into())?;
        let len = isize::try_from(u64::from_le_bytes(*len)).ok()? as usize;
        let sound = crc32fast::hash(body).to_le_bytes() == *checksum && (1..=3).contains(&rights);
        let (owner, access) = (u64::from_le_bytes(*owner), Access { rights, peer: None });
        sound.then(|| Self { owner, len, access, key: key.into(), nearby_key: nearby_key.into() })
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
            |(owner, len, rights, key)| Descriptor::new(owner, len, Access { rights, peer: None }, key),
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
        fn what_is_accepted_is_what_would_have_been_written(body in vec(prop_oneof![0..4_u8, any::<u8>()], 0..40)) {
            let mut bytes = [MAGIC, &body].concat();
            bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
            if let Ok(descriptor) = Descriptor::from_bytes(&bytes) {
                prop_assert!(descriptor.len <= isize::MAX as usize);
                prop_assert!(descriptor.access.reads() || descriptor.access.writes());
                prop_assert_eq!(descriptor.to_bytes(), bytes);
            }
        }
    }
}
