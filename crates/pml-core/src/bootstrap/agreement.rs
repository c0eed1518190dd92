//! Agreeing that every rank has succeeded.
//!
//! Each rank publishes a *record* of how it has fared, and they pass a fence. One that has failed also *objects*, under a key that
//! all ranks share. That is a reduction through the launcher: each rank learns that none has failed from one get, which finds
//! nothing. Without such keys it must read every record, unless it can ask over the fabric.

use super::{Directory, Job};
use crate::{Error, Rank, Result};

/// The kinds of failure, gravest first. A rank's record begins with the place of its own, or with [`SUCCEEDED`].
const FAILURES: [fn(String) -> Error; 4] =
    [Error::Disagreement, Error::Config, Error::Fabric, Error::Unavailable];
const SUCCEEDED: u8 = FAILURES.len() as u8;

fn record(outcome: Result<&[u8], &Error>) -> Vec<u8> {
    let (kind, bytes) = match outcome {
        Err(Error::Disagreement(why)) => (0, why.clone().into()),
        Err(Error::Config(why)) => (1, why.clone().into()),
        Err(Error::Unavailable(why)) => (3, why.clone().into()),
        Err(error) => (2, error.to_string().into()),
        Ok(value) => (SUCCEEDED, value.to_vec()),
    };
    [vec![kind], bytes].concat()
}

/// `None` if its rank has failed.
fn value(mut record: Vec<u8>) -> Option<Vec<u8>> {
    (record.first() == Some(&SUCCEEDED)).then(|| record.split_off(1))
}

/// The key of the ranks' records.
#[derive(Clone)]
pub(crate) struct Records(String);

impl Records {
    pub(crate) fn all(&self, job: &mut Job) -> Result<Vec<Option<Vec<u8>>>> {
        Ok(job.bootstrap.get_all(&self.0)?.into_iter().map(value).collect())
    }

    /// The values of the ranks on this host.
    pub(crate) fn local(&self, job: &mut Job) -> Result<Vec<Option<Vec<u8>>>> {
        Ok(job.get_local(&self.0)?.into_iter().map(value).collect())
    }

    pub(crate) fn of(&self, rank: Rank, directory: &mut dyn Directory) -> Result<Option<Vec<u8>>> {
        directory.get(rank, &self.0).map(value)
    }

    /// The gravest error that any rank has had. It names the rank, unless the first and the last have failed alike, and so
    /// presumably all.
    pub(crate) fn failure(&self, job: &mut Job) -> Result<Option<Error>> {
        let Some(objector) = self.gravest_objector(job)? else { return Ok(None) };
        let theirs = job.bootstrap.get(objector, &self.0)?;
        let mut is_general = true;
        for rank in [0, job.size() - 1] {
            is_general &= job.bootstrap.get(Rank(rank), &self.0)? == theirs;
        }
        let (&kind, why) = theirs.split_first().unwrap_or((&SUCCEEDED, &[]));
        let (error, why) =
            (FAILURES.get(usize::from(kind)).unwrap_or(&FAILURES[2]), String::from_utf8_lossy(why));
        // A disagreement names its ranks itself.
        Ok(Some(error(if is_general || kind == 0 {
            why.into()
        } else {
            format!("on rank {objector}, {why}")
        })))
    }

    fn gravest_objector(&self, job: &mut Job) -> Result<Option<Rank>> {
        let Self(key) = self;
        let Some(directory) = job.shared_keys() else {
            let records = job.bootstrap.get_all(key)?;
            let kinds = records.iter().map(|record| record.first().copied()).zip((0..).map(Rank));
            return Ok(kinds.min().filter(|&(kind, _)| kind != Some(SUCCEEDED)).map(|(_, rank)| rank));
        };
        if directory.get_shared(&format!("{key}no"))?.is_none() {
            return Ok(None);
        }
        for kind in 0..SUCCEEDED {
            if let Some(Ok(rank)) = directory.get_shared(&format!("{key}no{kind}"))?.map(<[u8; 4]>::try_from)
            {
                return Ok(Some(Rank(u32::from_le_bytes(rank))));
            }
        }
        Err(Error::Bootstrap("it has lost the name of a rank that could not start".into()))
    }
}

impl Job {
    /// `outcome`, if every rank has succeeded. Otherwise all get the gravest error that any had. The outer error is the
    /// launcher's.
    #[doc(hidden)]
    pub fn unanimous<T>(&mut self, outcome: Result<T>) -> Result<Result<T>> {
        let records = self.publish(outcome.as_ref().map(|_| &[][..]))?;
        Ok(records.failure(self)?.map_or(outcome, Err))
    }

    /// Publishes this rank's record, and passes a fence.
    pub(crate) fn publish(&mut self, outcome: Result<&[u8], &Error>) -> Result<Records> {
        let (ours, rank) = (record(outcome), self.rank());
        let key = self.put(&ours)?;
        if let (Err(_), Some(directory)) = (outcome, self.shared_keys()) {
            directory.put_shared(&format!("{key}no"), &[])?;
            directory.put_shared(&format!("{key}no{}", ours[0]), &rank.0.to_le_bytes())?;
        }
        self.bootstrap.fence(&mut || ()).map(|()| Records(key))
    }

    /// Whether [`Records::failure`] would read the records of other hosts. It is the same on every rank.
    pub(crate) fn lacks_a_reduction(&mut self) -> bool {
        self.directory.is_some() && self.shared_keys().is_none() && self.local_size() < self.size()
    }

    fn shared_keys(&mut self) -> Option<&mut Box<dyn Directory>> {
        self.directory.as_mut().filter(|directory| directory.has_shared_keys())
    }
}
