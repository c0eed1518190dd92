//! How one engine tells another where it is.
//!
//! An address is one line of text, which says what it can talk to, and then says who it is:
//!
//! ```text
//! pml/1 portals4/embedded/1 little-endian\n<name: 8 bytes><host>\0<the backend's bytes>
//! ```

use std::hash::{BuildHasher, RandomState};

use crate::backend::Description;
use crate::{Error, Result};

/// The version of the match bits and of the core's internal messages.
const VERSION: u32 = 1;
const BYTE_ORDER: &str = if cfg!(target_endian = "little") { "little-endian" } else { "big-endian" };

/// What another engine needs to reach this one. Carry it there by any means.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address(Vec<u8>);

/// Who an engine is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    /// Random. Active messages and region descriptors carry it.
    pub(crate) name: u64,
    pub(crate) host: Vec<u8>,
}

impl Identity {
    pub(crate) fn new() -> Self {
        let host = rustix::system::uname().nodename().to_bytes().to_vec();
        Self { name: RandomState::new().hash_one(std::process::id()), host }
    }

    fn split(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (name, rest) = bytes.split_first_chunk()?;
        let (host, inner) = rest.split_at(rest.iter().position(|&byte| byte == 0)?);
        Some((Self { name: u64::from_ne_bytes(*name), host: host.into() }, &inner[1..]))
    }
}

impl Address {
    /// Takes what [`as_bytes`](Self::as_bytes) gave. It is checked when it is added as a peer.
    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }

    /// The address, for sending.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub(crate) fn seal(fabric: &Description, who: &Identity, inner: &[u8]) -> Self {
        Self([dialect(fabric).as_bytes(), b"\n", &who.name.to_ne_bytes(), &who.host, b"\0", inner].concat())
    }

    /// Whose it is and the backend's part, if `fabric` speaks the same dialect.
    pub(crate) fn open(&self, fabric: &Description) -> Result<(Identity, &[u8])> {
        let mut parts = self.0.splitn(2, |&byte| byte == b'\n');
        let (Some(theirs), Some(inner), true) = (parts.next(), parts.next(), self.0.starts_with(b"pml/"))
        else {
            return Err(Error::Address("these bytes are not an address".into()));
        };
        let (theirs, ours) = (String::from_utf8_lossy(theirs), dialect(fabric));
        if theirs != ours {
            return Err(Error::Address(format!("it speaks {theirs:?} and we speak {ours:?}")));
        }
        Identity::split(inner).ok_or_else(|| Error::Address("it is cut short".into()))
    }
}

fn dialect(fabric: &Description) -> String {
    format!("pml/{VERSION} {} {BYTE_ORDER}", fabric.wire)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_opens_only_on_its_own_fabric() {
        let (ours, other) = (Description::new("a", "a/1"), Description::new("a", "a/2"));
        let who = Identity::new();
        let address = Address::seal(&ours, &who, b"x\ny");
        assert_eq!(address.open(&ours), Ok((who, &b"x\ny"[..])));
        let refusal = address.open(&other).unwrap_err().to_string();
        assert!(refusal.contains("a/1") && refusal.contains("a/2"), "{refusal}");
        assert!(Address::from_bytes(b"junk".to_vec()).open(&ours).is_err());
    }
}
