//! What goes before UCP's address: enough for two workers to choose the same error mode.

#![forbid(unsafe_code)]

#[derive(Clone, Copy)]
pub(crate) struct Locality {
    /// A checksum of the host's name.
    host: u32,
    survives: bool,
}

impl Locality {
    pub(crate) fn ours(survives: bool) -> Self {
        Self { host: crc32fast::hash(rustix::system::uname().nodename().to_bytes()), survives }
    }

    pub(crate) fn before(self, address: &[u8]) -> Vec<u8> {
        [&self.host.to_ne_bytes()[..], &[self.survives.into()], address].concat()
    }

    pub(crate) fn parse(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (&[a, b, c, d, survives], address) =
            bytes.split_first_chunk().filter(|(_, rest)| !rest.is_empty())?;
        Some((Self { host: u32::from_ne_bytes([a, b, c, d]), survives: survives != 0 }, address))
    }

    /// On one host the core sees deaths for itself, and the mode would cost UCX its shared memory.
    pub(crate) fn handles_errors_with(self, theirs: Self) -> bool {
        self.host != theirs.host || self.survives || theirs.survives
    }
}
