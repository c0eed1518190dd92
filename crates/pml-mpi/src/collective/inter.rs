//! Collectives on an intercommunicator. Each group makes one of its own, and their first ranks talk.

#![forbid(unsafe_code)]

use std::ffi::c_int;

use pml::Rank;
use pml::raw::{Collective, Reduction};

use super::team::FIRST;
use crate::abi::*;
use crate::comm::Communicator;
use crate::datatype::{Data, Triple};
use crate::failure::Result;

/// Where a collective's root is.
enum Root {
    /// In the other group, at this rank of the queue.
    Across(u32),
    /// We are the root, for the other group.
    Here,
    /// Another of our group is.
    Beside,
}

pub(super) struct Inter<'a>(pub(super) &'a Communicator);

impl Inter<'_> {
    fn root(&self, root: c_int) -> Result<Root> {
        Ok(match root {
            ROOT => Root::Here,
            PROC_NULL => Root::Beside,
            _ => Root::Across(self.0.remote.start + super::check_root(root, self.0.remote.len())?.0),
        })
    }

    /// Brings our group's data to its first rank: combined, or else side by side.
    fn collect(&self, sent: &Data, with: Option<Reduction>) -> pml::Result<Vec<u8>> {
        let Some(with) = with else { return self.0.team.gather(&sent.read()) };
        let mut ours = sent.read().into_owned();
        self.0.team.run(&Collective::Reduce { root: FIRST, with }, None, &mut ours).map(|()| ours)
    }

    /// A gather or a reduce. A rank beside the root has no arguments that count.
    pub(super) fn collect_at_root(
        &self,
        (sent, received): (Triple, Triple),
        with: impl FnOnce() -> Result<Option<Reduction>>,
        root: c_int,
    ) -> Result<()> {
        let Communicator { team, remote, .. } = self.0;
        match self.root(root)? {
            Root::Across(root) => {
                let all = self.collect(&Data::new(sent)?, with()?);
                let passed = team.relay(root, Some(all.as_deref().unwrap_or_default()), None);
                Ok(all.and(passed)?)
            }
            Root::Here => with()
                .and(Data::new(received))?
                .fill(|bytes| Ok(team.exchange(remote.start, None, Some(bytes))?)),
            Root::Beside => Ok(()),
        }
    }

    /// An allgather or an allreduce.
    pub(super) fn collect_at_all(
        &self,
        (sent, received): (Triple, Triple),
        with: Option<Reduction>,
    ) -> Result<()> {
        let (team, sent, mut result) = (&self.0.team, Data::new(sent)?, Data::new(received)?);
        result.check_disjoint(&sent)?;
        let all = self.collect(&sent, with);
        result.fill(|bytes| {
            let swapped =
                team.relay(self.0.remote.start, Some(all.as_deref().unwrap_or_default()), Some(bytes));
            Ok(all.and(swapped).and(team.broadcast(bytes))?)
        })
    }

    pub(super) fn broadcast(&self, data: Triple, root: c_int) -> Result<()> {
        let team = &self.0.team;
        self.deliver_from_root(root, data, |root| {
            Data::new(data)?
                .fill(|bytes| Ok(team.relay(root, None, Some(bytes)).and(team.broadcast(bytes))?))
        })
    }

    pub(super) fn scatter(&self, (sent, received): (Triple, Triple), root: c_int) -> Result<()> {
        let team = &self.0.team;
        self.deliver_from_root(root, sent, |root| {
            Data::new(received)?.fill(|ours| {
                let mut all = vec![0; if team.me == 0 { ours.len() * team.ranks.len() } else { 0 }];
                let heard = team.relay(root, None, Some(&mut all));
                Ok(heard.and(team.run(
                    &Collective::Scatter { root: FIRST, blocks: None },
                    Some(&all),
                    ours,
                ))?)
            })
        })
    }

    fn deliver_from_root(
        &self,
        root: c_int,
        sent: Triple,
        receive: impl FnOnce(u32) -> Result<()>,
    ) -> Result<()> {
        match self.root(root)? {
            Root::Across(root) => receive(root),
            Root::Here => {
                Ok(self.0.team.exchange(self.0.remote.start, Some(&Data::new(sent)?.read()), None)?)
            }
            Root::Beside => Ok(()),
        }
    }

    /// Every rank of the other group is a neighbour.
    pub(super) fn alltoall(&self, buffers: (Triple, Triple)) -> Result<()> {
        Data::new(buffers.0)?;
        let others: Vec<Option<Rank>> = self.0.remote.clone().map(|rank| Some(Rank(rank))).collect();
        let what = Collective::Neighbours {
            destinations: others.clone(),
            sent: None,
            sources: others,
            received: None,
        };
        super::run(self.0.team.queue, &what, Some(buffers.0), Some(buffers.1))
    }
}
