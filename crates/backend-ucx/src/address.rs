//! What goes before UCP's address: enough for two workers to choose the same error mode.

#![forbid(unsafe_code)]

#[derive(Clone, Copy)]
pub(crate) struct Locality {
    /// A checksum of the host's name.
    host: u32,
    survives: bool,
    /// Whether it wants peer error mode between hosts.
    minds_remote_errors: bool,
}

impl Locality {
    pub(crate) fn ours(survives: bool, minds_remote_errors: bool) -> Self {
        Self {
            host: crc32fast::hash(rustix::system::uname().nodename().to_bytes()),
            survives,
            minds_remote_errors,
        }
    }

    pub(crate) fn before(self, address: &[u8]) -> Vec<u8> {
        [&self.host.to_ne_bytes()[..], &[self.survives.into(), self.minds_remote_errors.into()], address]
            .concat()
    }

    pub(crate) fn parse(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (&[a, b, c, d, survives, minds], address) =
            bytes.split_first_chunk().filter(|(_, rest)| !rest.is_empty())?;
        Some((
            Self {
                host: u32::from_ne_bytes([a, b, c, d]),
                survives: survives != 0,
                minds_remote_errors: minds != 0,
            },
            address,
        ))
    }

    /// On one host the core sees deaths for itself, and the mode would cost UCX its shared memory.
    pub(crate) fn handles_errors_with(self, theirs: Self) -> bool {
        let both_mind = self.minds_remote_errors && theirs.minds_remote_errors;
        (self.host != theirs.host && both_mind) || self.survives || theirs.survives
    }
}
