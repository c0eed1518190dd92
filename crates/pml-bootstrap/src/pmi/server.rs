//! A launcher's side of PMI-1, as a state machine with no I/O.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use super::{LONGEST_LINE, field};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Silent,
    Running,
    Fencing,
    Finalized,
}

/// Why a rank's request ends the job.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    Abort(i32),
    Malformed(String),
}

pub(crate) struct Server {
    /// By rank: where it is, and the start of its next line.
    ranks: Vec<(Phase, Vec<u8>)>,
    store: HashMap<String, String>,
    /// The store's. MPICH names its shared memory after it, so no other job may have the same.
    name: u64,
}

impl Server {
    pub(crate) fn new(size: usize) -> Self {
        Self {
            ranks: vec![Default::default(); size],
            store: HashMap::new(),
            name: RandomState::new().hash_one(std::process::id()),
        }
    }

    /// Whether `rank` has begun to speak PMI and not finalized.
    pub(crate) fn is_midway(&self, rank: usize) -> bool {
        matches!(self.ranks[rank].0, Phase::Running | Phase::Fencing)
    }

    pub(crate) fn is_fencing(&self) -> bool {
        self.ranks.iter().any(|(phase, _)| *phase == Phase::Fencing)
    }

    /// Takes bytes from `rank`, and returns the lines to write, and to whom.
    pub(crate) fn feed(&mut self, rank: usize, bytes: &[u8]) -> Result<Vec<(usize, String)>, Stop> {
        let mut replies = Vec::new();
        self.ranks[rank].1.extend(bytes);
        while let Some(end) = self.ranks[rank].1.iter().position(|&byte| byte == b'\n') {
            let line: Vec<u8> = self.ranks[rank].1.drain(..=end).collect();
            let reply = self.answer(rank, String::from_utf8_lossy(&line).trim_end())?;
            replies.extend(reply.map(|reply| (rank, reply + "\n")));
            if self.ranks.iter().all(|(phase, _)| *phase == Phase::Fencing) {
                self.ranks.iter_mut().for_each(|(phase, _)| *phase = Phase::Running);
                replies.extend((0..self.ranks.len()).map(|rank| (rank, "cmd=barrier_out\n".into())));
            }
        }
        if self.ranks[rank].1.len() > LONGEST_LINE {
            return Err(Stop::Malformed(format!("a line of over {LONGEST_LINE} bytes")));
        }
        Ok(replies)
    }

    fn answer(&mut self, rank: usize, line: &str) -> Result<Option<String>, Stop> {
        let malformed = || Stop::Malformed(format!("{line:?}"));
        let word = |key: &str| field(line, key).ok_or_else(malformed);
        Ok(Some(match word("cmd")? {
            "init" => {
                self.ranks[rank].0 = Phase::Running;
                "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0".into()
            }
            "get_maxes" => "cmd=maxes kvsname_max=256 keylen_max=64 vallen_max=1024".into(),
            "get_appnum" => "cmd=appnum appnum=0".into(),
            "get_universe_size" => format!("cmd=universe_size size={}", self.ranks.len()),
            "get_my_kvsname" => format!("cmd=my_kvsname kvsname=pml-{:x}", self.name),
            "put" => {
                self.store.insert(word("key")?.into(), word("value")?.into());
                "cmd=put_result rc=0 msg=success".into()
            }
            "get" => match self.store.get(word("key")?) {
                Some(value) => format!("cmd=get_result rc=0 msg=success value={value}"),
                None => "cmd=get_result rc=-1 msg=key_not_found value=unknown".into(),
            },
            "barrier_in" => {
                self.ranks[rank].0 = Phase::Fencing;
                return Ok(None);
            }
            "finalize" => {
                self.ranks[rank].0 = Phase::Finalized;
                "cmd=finalize_ack".into()
            }
            "abort" => return Err(Stop::Abort(word("exitcode")?.parse().map_err(|_| malformed())?)),
            _ => return Err(malformed()),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fence_opens_when_the_last_rank_arrives_however_its_line_is_split() {
        let mut server = Server::new(2);
        assert_eq!(server.feed(0, b"cmd=put kvsname=pml key=a value=1\ncmd=barrier_in\n").unwrap().len(), 1);
        assert_eq!(server.feed(1, b"cmd=barr"), Ok(vec![]));
        assert_eq!(
            server.feed(1, b"ier_in\n"),
            Ok([0, 1].map(|rank| (rank, "cmd=barrier_out\n".into())).into())
        );
        assert_eq!(field(&server.feed(1, b"cmd=get key=a kvsname=pml\n").unwrap()[0].1, "value"), Some("1"));
    }

    #[test]
    fn each_job_has_a_name_of_its_own() {
        let name = || Server::new(1).feed(0, b"cmd=get_my_kvsname\n");
        assert_ne!(name(), name());
    }

    #[test]
    fn nonsense_stops_the_job() {
        for line in [&b"hello\n"[..], b"cmd=spawn\n", b"cmd=put key=a\n", &[b'x'; LONGEST_LINE + 1]] {
            assert!(matches!(Server::new(1).feed(0, line), Err(Stop::Malformed(_))));
        }
    }
}
