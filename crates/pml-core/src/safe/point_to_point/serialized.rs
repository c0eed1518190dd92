//! Any `serde` value as a message. It travels as CBOR, which describes itself, so untagged and flattened types work too.

#![forbid(unsafe_code)]

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::backend::Backend;
use crate::safe::{Comm, Sharing};
use crate::{Dest, Error, Result, Source, Status, Tag, TagFilter};

impl<B: Backend, S: Sharing> Comm<B, S> {
    /// Sends `value`, for [`recv_serialized`](Self::recv_serialized).
    pub fn send_serialized(
        &self,
        value: &(impl Serialize + ?Sized),
        dest: impl Into<Dest>,
        tag: impl Into<Tag>,
    ) -> Result<()> {
        let mut bytes = Vec::new();
        ciborium::into_writer(value, &mut bytes).map_err(|error| Error::Serde(error.to_string()))?;
        self.send(&bytes, dest, tag)
    }

    /// Receives a value. A message of more than `most` bytes is consumed and fails as [`Truncated`](Error::Truncated),
    /// and one that is no `T`, or nests over 256 deep, as [`Serde`](Error::Serde).
    pub fn recv_serialized<T: DeserializeOwned>(
        &self,
        most: usize,
        source: impl Into<Source>,
        tag: impl Into<TagFilter>,
    ) -> Result<(Status, T)> {
        let (status, bytes) = self.recv_vec::<u8>(most, source, tag)?;
        let (mut rest, kind) = (&bytes[..], std::any::type_name::<T>());
        let problem = match ciborium::from_reader(&mut rest) {
            Ok(value) if rest.is_empty() => return Ok((status, value)),
            Ok(_) => "bytes are left over".into(),
            Err(ciborium::de::Error::Semantic(_, problem)) => problem,
            Err(ciborium::de::Error::RecursionLimitExceeded) => "it nests too deep".into(),
            Err(_) => "it is no serialized value".into(),
        };
        Err(Error::Serde(format!("a message of {status} is no {kind}: {problem}")))
    }
}
