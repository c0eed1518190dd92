//! How one engine tells another where it is.
//!
//! An address is one line of text, which says what it can talk to, and then says who it is:
//!
//! ```text
//! pml/1 portals4/embedded/1 little-endian\n<length><identity><host>\0<n><n bytes for neighbours><the backend's bytes><checksum>
//! ```

#![forbid(unsafe_code)]

use bytemuck::{Pod, Zeroable};

use crate::backend::Description;
use crate::engine::failure::pidfd::ProcessId;
use crate::{Error, Result};

/// The version of the match bits and of the core's internal messages.
const VERSION: u32 = 1;
const BYTE_ORDER: &str = if cfg!(target_endian = "little") { "little-endian" } else { "big-endian" };

/// What another engine needs to reach this one. Carry it there by any means.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address(Vec<u8>);

/// Who an engine is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(in crate::engine) struct Identity {
    /// No other engine has it. Active messages and region descriptors carry it.
    pub(in crate::engine) name: u64,
    /// How much of each peer's unmatched messages it keeps.
    pub(in crate::engine) allowance: u64,
    pub(in crate::engine) process: ProcessId,
    /// The network namespace of its [`LivenessSocket`](crate::engine::failure::liveness::LivenessSocket), or
    /// zero if it has none.
    pub(in crate::engine) liveness_namespace: u64,
}

impl Identity {
    pub(in crate::engine) fn new(allowance: usize, name: u64) -> Self {
        Self { process: ProcessId::ours(), ..Self::simulated(allowance, name) }
    }

    /// Its process is unknown, so only the fabric can tell of its death.
    pub(in crate::engine) fn simulated(allowance: usize, name: u64) -> Self {
        Self { name, allowance: allowance as u64, ..Self::zeroed() }
    }
}

/// What an address says.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Contents<'a> {
    pub(in crate::engine) identity: Identity,
    pub(in crate::engine) host: &'a [u8],
    /// The backend's parts: for its neighbours, and for all.
    pub(super) nearby: &'a [u8],
    pub(super) inner: &'a [u8],
}

impl<'a> Contents<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (len, bytes) = bytes.split_first_chunk()?;
        let whole = (usize::from_ne_bytes(*len) == bytes.len()).then_some(bytes)?;
        let (identity, rest) = whole.split_at_checked(size_of::<Identity>())?;
        let (host, rest) = rest.split_at(rest.iter().position(|&byte| byte == 0)?);
        let (&[_, nearby_len], rest) = rest.split_first_chunk()?;
        let (nearby, inner) = rest.split_at_checked(nearby_len.into())?;
        Some(Self { identity: bytemuck::pod_read_unaligned(identity), host, nearby, inner })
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

    pub(super) fn seal(
        fabric: &Description,
        Contents { identity, host, nearby, inner }: &Contents<'_>,
    ) -> Self {
        let contents = [bytemuck::bytes_of(identity), host, &[0, nearby.len() as u8], nearby, inner].concat();
        let body = [&contents.len().to_ne_bytes()[..], &contents].concat();
        Self([dialect(fabric).as_bytes(), b"\n", &body, &crc32fast::hash(&body).to_ne_bytes()].concat())
    }

    /// What it says, if `fabric` speaks the same dialect. Libraries trust their addresses blindly, so
    /// a damaged one gets no further.
    pub(super) fn open(&self, fabric: &Description) -> Result<Contents<'_>> {
        let mut parts = self.0.splitn(2, |&byte| byte == b'\n');
        let (Some(theirs), Some(inner), true) = (parts.next(), parts.next(), self.0.starts_with(b"pml/"))
        else {
            return Err(Error::Address("these bytes are not an address".into()));
        };
        let (theirs, ours) = (String::from_utf8_lossy(theirs), dialect(fabric));
        if theirs != ours {
            return Err(Error::Address(format!("it speaks {theirs:?} and we speak {ours:?}")));
        }
        let whole =
            inner.split_last_chunk().filter(|(body, sum)| crc32fast::hash(body).to_ne_bytes() == **sum);
        whole
            .and_then(|(body, _)| Contents::parse(body))
            .ok_or_else(|| Error::Address("it is cut short or damaged".into()))
    }
}

fn dialect(fabric: &Description) -> String {
    format!("pml/{VERSION} {} {BYTE_ORDER}", fabric.wire)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    fn fabric() -> Description {
        Description::new("a", "a/1")
    }

    #[test]
    fn an_address_opens_only_on_its_own_fabric() {
        let contents =
            Contents { identity: Identity::new(1, 2), host: b"here", nearby: b"near", inner: b"x\ny" };
        let address = Address::seal(&fabric(), &contents);
        assert_eq!(address.open(&fabric()), Ok(contents));
        let refusal = address.open(&Description::new("a", "a/2")).unwrap_err().to_string();
        assert!(refusal.contains("a/1") && refusal.contains("a/2"), "{refusal}");
        assert!(Address::from_bytes(b"junk".to_vec()).open(&fabric()).is_err());
    }

    proptest! {
        #[test]
        fn a_body_of_another_length_is_refused_though_its_checksum_is_true(len in 0_usize..400) {
            let contents = Contents { identity: Identity::new(1, 2), host: b"here", nearby: b"near", inner: &[7; 200] };
            let Address(whole) = Address::seal(&fabric(), &contents);
            let (line, body) = whole[..whole.len() - 4].split_at(dialect(&fabric()).len() + 1);
            let mut resized = body.to_vec();
            resized.resize(len, 7);
            let address = Address([line, &resized, &crc32fast::hash(&resized).to_ne_bytes()].concat());
            prop_assert_eq!(address.open(&fabric()).is_ok(), len == body.len());
        }

        #[test]
        fn any_cut_or_changed_byte_is_refused(inner in vec(any::<u8>(), 0..300), at: Index, flip in 1_u8..) {
            let contents = Contents { identity: Identity::new(1, 2), host: b"here", nearby: b"near", inner: &inner };
            let mut address = Address::seal(&fabric(), &contents);
            prop_assert_eq!(address.open(&fabric()), Ok(contents));
            let at = at.index(address.0.len());
            prop_assert!(Address(address.0[..at].into()).open(&fabric()).is_err());
            address.0[at] ^= flip;
            prop_assert!(address.open(&fabric()).is_err());
        }
    }
}
