//! A launcher's side of PMI-1, as a state machine with no I/O.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use super::{LONGEST_LINE, NOT_FOUND, field};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Silent,
    Running,
    Fencing,
    Finalized,
    /// It has exited, and fences no longer wait for it.
    Gone,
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
    store: BTreeMap<String, String>,
    /// The store's. MPICH names its shared memory after it, so no other job may have the same.
    name: u64,
    keeps_going: bool,
    puts: String,
}

impl Server {
    pub(crate) fn new(size: usize, keeps_going: bool) -> Self {
        Self {
            ranks: vec![Default::default(); size],
            store: BTreeMap::new(),
            name: RandomState::new().hash_one(std::process::id()),
            keeps_going,
            puts: String::new(),
        }
    }

    /// Whether `rank` has begun to speak PMI and not finalized.
    pub(crate) fn is_midway(&self, rank: usize) -> bool {
        matches!(self.ranks[rank].0, Phase::Running | Phase::Fencing)
    }

    pub(crate) fn has_finalized(&self, rank: usize) -> bool {
        self.ranks[rank].0 == Phase::Finalized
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
            replies.extend(self.open_fence());
        }
        if self.ranks[rank].1.len() > LONGEST_LINE {
            return Err(Stop::Malformed(format!("a line of over {LONGEST_LINE} bytes")));
        }
        Ok(replies)
    }

    /// Has fences go on without a rank, and returns the lines to write if that opens one.
    pub(crate) fn leave_out(&mut self, rank: usize) -> Vec<(usize, String)> {
        self.ranks[rank].0 = Phase::Gone;
        self.open_fence()
    }

    /// The requests by which rank 0 has put values since the last call.
    pub(crate) fn take_puts(&mut self) -> String {
        std::mem::take(&mut self.puts)
    }

    fn open_fence(&mut self) -> Vec<(usize, String)> {
        if !self.ranks.iter().all(|(phase, _)| matches!(phase, Phase::Fencing | Phase::Gone)) {
            return Vec::new();
        }
        let waiting = self.ranks.iter_mut().enumerate().filter(|(_, (phase, _))| *phase == Phase::Fencing);
        waiting
            .map(|(rank, (phase, _))| {
                *phase = Phase::Running;
                (rank, "cmd=barrier_out\n".into())
            })
            .collect()
    }

    fn answer(&mut self, rank: usize, line: &str) -> Result<Option<String>, Stop> {
        let malformed = || Stop::Malformed(format!("{line:?}"));
        let word = |key: &str| field(line, key).ok_or_else(malformed);
        Ok(Some(match word("cmd")? {
            "init" => {
                self.ranks[rank].0 = Phase::Running;
                let keeps_going = u8::from(self.keeps_going);
                format!(
                    "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0 resumes=1 get_all=1 keeps_going={keeps_going}"
                )
            }
            "get_maxes" => "cmd=maxes kvsname_max=256 keylen_max=64 vallen_max=1024".into(),
            "get_appnum" => "cmd=appnum appnum=0".into(),
            "get_universe_size" => format!("cmd=universe_size size={}", self.ranks.len()),
            "get_my_kvsname" => format!("cmd=my_kvsname kvsname=pml-{:x}", self.name),
            "put" => {
                self.store.insert(word("key")?.into(), word("value")?.into());
                if rank == 0 {
                    self.puts.extend([line, "\n"]);
                }
                "cmd=put_result rc=0 msg=success".into()
            }
            "get" => match self.store.get(word("key")?) {
                Some(value) => format!("cmd=get_result rc=0 msg=success value={value}"),
                None => format!("cmd=get_result rc=-1 msg={NOT_FOUND} value=unknown"),
            },
            "get_all" => {
                let prefix = word("prefix")?;
                let found =
                    self.store.range(prefix.to_owned()..).take_while(|(key, _)| key.starts_with(prefix));
                let lines = found.map(|(key, value)| format!("cmd=get_all_result key={key} value={value}\n"));
                lines.collect::<String>() + "cmd=get_all_result"
            }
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
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn requests_get_the_same_answers_wherever_they_are_split(
            script in "(cmd=(init|put|get|get_all|barrier_in|abort|x)( (key|value|prefix|exitcode)=[a1é]{0,2}){0,4}\n){0,8}",
            at: prop::sample::Index,
        ) {
            let (first, second) = script.as_bytes().split_at(at.index(script.len() + 1));
            let mut server = Server::new(1, false);
            let split = server.feed(0, first).and_then(|replies| Ok([replies, server.feed(0, second)?].concat()));
            prop_assert_eq!(split, Server::new(1, false).feed(0, script.as_bytes()));
        }
    }

    #[test]
    fn a_fence_opens_when_its_last_absentee_is_left_out() {
        let mut server = Server::new(2, true);
        assert_eq!(server.feed(0, b"cmd=barrier_in\n"), Ok(vec![]));
        assert_eq!(server.leave_out(1), [(0, "cmd=barrier_out\n".into())]);
        assert_eq!(server.feed(0, b"cmd=barrier_in\n").unwrap().len(), 1);
    }

    #[test]
    fn a_fence_opens_when_the_last_rank_arrives_however_its_line_is_split() {
        let mut server = Server::new(2, false);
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
        let name = || Server::new(1, false).feed(0, b"cmd=get_my_kvsname\n");
        assert_ne!(name(), name());
    }

    #[test]
    fn nonsense_stops_the_job() {
        for line in [&b"hello\n"[..], b"cmd=spawn\n", b"cmd=put key=a\n", &[b'x'; LONGEST_LINE + 1]] {
            assert!(matches!(Server::new(1, false).feed(0, line), Err(Stop::Malformed(_))));
        }
    }
}
