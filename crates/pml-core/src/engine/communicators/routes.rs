//! From a rank and a tag to a peer and match bits, on the fast path and off it.

use std::sync::Arc;

use super::peers::Peers;
use super::{DEAD, QueueState, Trouble, seldom};
use crate::backend::{MatchBits, Pattern, Peer};
use crate::bits::ANY_TAG;
use crate::error::boxed;
use crate::slots::Account;
use crate::{Dest, Error, Rank, Result, Source, Tag, TagFilter};

/// A checked destination.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Route {
    pub(in crate::engine) peer: Peer,
    pub(in crate::engine) bits: MatchBits,
    pub(in crate::engine) account: Account,
}

impl QueueState {
    #[inline(always)]
    fn fast_peer(&self, rank: Rank) -> Option<Peer> {
        match self.fast_peers.get(rank.0 as usize) {
            None | Some(&DEAD) => seldom(None),
            Some(&peer) => Some(peer),
        }
    }

    pub(super) fn enable_fast_path(&mut self, known: &Peers) {
        self.fast_peers = match self.first_dead {
            _ if self.trouble != Trouble::None => Arc::default(),
            None => self.peers.clone(),
            Some(_) if self.internal => Arc::default(),
            Some(_) => self.peers.iter().map(|&peer| if known.is_dead(peer) { DEAD } else { peer }).collect(),
        };
    }

    /// Our rank, and how many there are.
    #[inline]
    pub(in crate::engine) fn place(&self) -> (Rank, u32) {
        (self.outgoing.source(), self.peers.len() as u32)
    }

    /// The route of a send that can take the fast path.
    #[inline(always)]
    pub(in crate::engine) fn fast_route(&self, dest: Dest, tag: Tag) -> Option<Route> {
        let Dest::Rank(rank) = dest else { return None };
        let peer = self.fast_peer(rank)?;
        if tag > self.max_tag {
            return seldom(None);
        }
        Some(Route { peer, bits: self.outgoing.with_tag(tag), account: Account::new(peer, false) })
    }

    /// The same for a receive.
    #[inline(always)]
    pub(in crate::engine) fn fast_pattern(
        &self,
        source: Source,
        tag: TagFilter,
    ) -> Option<(Pattern, Account)> {
        let pattern = self.tagged(tag)?;
        match source {
            Source::Rank(rank) => {
                let account = Account::new(self.fast_peer(rank)?, false);
                Some((pattern.for_source(rank), account))
            }
            Source::Any if !self.fast_peers.is_empty() => Some((pattern.for_any_source(), Account::NONE)),
            Source::Any | Source::Null => None,
        }
    }

    /// `None` if the tag is too large.
    #[inline(always)]
    fn tagged(&self, tag: TagFilter) -> Option<Pattern> {
        match tag {
            TagFilter::Tag(tag) => {
                (tag <= self.max_tag).then(|| Pattern { bits: self.incoming.with_tag(tag), ignore: 0 })
            }
            TagFilter::Any => Some(Pattern { bits: self.incoming, ignore: ANY_TAG }),
        }
    }

    /// `None` is the null process.
    #[inline(always)]
    pub(in crate::engine) fn route(&self, dest: Dest, tag: Tag) -> Result<Option<Route>, Box<Error>> {
        self.check(tag)?;
        match dest {
            Dest::Rank(rank) => {
                let peer = self.peer(rank)?;
                Ok(Some(Route {
                    peer,
                    bits: self.outgoing.with_tag(tag),
                    account: Account::new(peer, false),
                }))
            }
            Dest::Null => Ok(None),
        }
    }

    /// `None` is the null process.
    #[inline(always)]
    pub(in crate::engine) fn pattern(
        &self,
        source: Source,
        tag: TagFilter,
    ) -> Result<Option<Pattern>, Box<Error>> {
        if let TagFilter::Tag(tag) = tag {
            self.check(tag)?;
        }
        let pattern = self.tagged(tag);
        Ok(match source {
            Source::Rank(rank) => self.peer(rank).map(|_| pattern.map(|pattern| pattern.for_source(rank)))?,
            Source::Any => pattern.map(Pattern::for_any_source),
            Source::Null => None,
        })
    }

    #[inline(always)]
    fn peer(&self, rank: Rank) -> Result<Peer, Box<Error>> {
        match self.peers.get(rank.0 as usize) {
            Some(&peer) => Ok(peer),
            None => Err(boxed(move || Error::InvalidRank { rank, size: self.peers.len() as u32 })),
        }
    }

    #[inline(always)]
    fn check(&self, tag: Tag) -> Result<(), Box<Error>> {
        if tag <= self.max_tag { Ok(()) } else { Err(boxed(move || Error::InvalidTag(tag))) }
    }
}
