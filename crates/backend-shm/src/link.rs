//! The way to each neighbour: our ring in its segment, and the frames that wait for room there.

use std::collections::VecDeque;

use pml_core::backend::{Buffer, Outcome, Peer, Token};
use pml_core::{Error, Result};
use rustc_hash::FxHashMap;
use shmem::{Address, Chunking, Connection, Frame, INLINE, INLINE_KIND};

use crate::Shm;
use crate::wire::{self, CHUNK_KIND};

/// A process's number here. It has one from its first frame on, even before it is a peer, and keeps it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct LinkId(u32);

impl LinkId {
    /// This instance, whose messages to itself go through no ring.
    pub(crate) const LOOPBACK: Self = Self(0);
    /// No process has it.
    pub(crate) const NOBODY: Self = Self(u32::MAX);
}

pub(crate) struct Link {
    /// Opened on first use.
    pub(crate) connection: Option<Connection>,
    /// Oldest first. Nothing overtakes them.
    pub(crate) queue: VecDeque<Outgoing>,
    pub(crate) address: Address,
    pub(crate) is_lost: bool,
    /// Whether the kernel has refused us a write to its memory.
    pub(crate) is_unwritable: bool,
    /// Our unfinished sends to it that went by rendezvous.
    pub(crate) announced: usize,
    /// Our unfinished puts and gets with it that went through the ring.
    pub(crate) transfers: usize,
}

pub(crate) struct Links {
    links: Vec<Link>,
    by_peer: Vec<LinkId>,
    by_address: FxHashMap<Address, LinkId>,
    /// How many neighbours our segment has rings for.
    capacity: usize,
}

impl Links {
    pub(crate) fn new(ours: Address, capacity: usize) -> Self {
        let mut links =
            Self { links: Vec::new(), by_peer: Vec::new(), by_address: FxHashMap::default(), capacity };
        links.at(ours);
        links
    }

    /// The link to the process at `address`, which becomes the next if it is new.
    pub(crate) fn at(&mut self, address: Address) -> LinkId {
        *self.by_address.entry(address).or_insert_with(|| {
            self.links.push(Link {
                connection: None,
                queue: VecDeque::new(),
                address,
                is_lost: false,
                is_unwritable: false,
                announced: 0,
                transfers: 0,
            });
            LinkId(self.links.len() as u32 - 1)
        })
    }

    pub(crate) fn add_peers(&mut self, peers: &[(Peer, &[u8])]) -> Result<()> {
        let ours = self[LinkId::LOOPBACK].address;
        let addresses =
            peers.iter().map(|(_, address)| ours.neighbour(address)).collect::<Result<Vec<_>, _>>();
        let addresses = addresses.map_err(|why| Error::Address(format!("shared memory {why}")))?;
        let new = addresses.iter().filter(|address| !self.by_address.contains_key(address)).count();
        let (capacity, needed) = (self.capacity, self.links.len() - 1 + new);
        if needed > capacity {
            return Err(Error::Config(format!(
                "shared memory has room for {capacity} peers, not {needed}: see spare_peers in [shm]"
            )));
        }
        for ((peer, _), address) in peers.iter().zip(addresses) {
            self.by_peer.resize(self.by_peer.len().max(peer.index() + 1), LinkId::LOOPBACK);
            self.by_peer[peer.index()] = self.at(address);
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn of(&self, peer: Peer) -> LinkId {
        self.by_peer[peer.index()]
    }

    /// [`of`](Self::of), without a test of the bounds.
    ///
    /// # Safety
    ///
    /// `peer` must have been added.
    #[inline(always)]
    pub(crate) unsafe fn of_added(&self, peer: Peer) -> LinkId {
        // SAFETY: the caller's promise.
        unsafe { *self.by_peer.get_unchecked(peer.index()) }
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Link> {
        self.links.iter_mut()
    }
}

impl std::ops::Index<LinkId> for Links {
    type Output = Link;

    #[inline(always)]
    fn index(&self, link: LinkId) -> &Link {
        &self.links[link.0 as usize]
    }
}

impl std::ops::IndexMut<LinkId> for Links {
    #[inline(always)]
    fn index_mut(&mut self, link: LinkId) -> &mut Link {
        &mut self.links[link.0 as usize]
    }
}

impl Link {
    /// Its connection, if that is open and a frame would overtake nothing.
    #[inline(always)]
    pub(crate) fn clear_connection(&mut self) -> Option<&mut Connection> {
        self.connection.as_mut().filter(|_| self.queue.is_empty())
    }
}

/// Sends a frame whose data is at hand and fits one chunk, unless the ring is too full.
///
/// # Safety
///
/// `data` must have `frame.len` readable bytes, at most the ring's largest chunk.
#[inline(always)]
pub(crate) unsafe fn push_whole(connection: &mut Connection, frame: Frame, data: *const u8) -> bool {
    // SAFETY: the caller's promise.
    let is_pushed = unsafe {
        match frame.len <= INLINE {
            true => connection.producer.push_inline(Frame { kind: INLINE_KIND, ..frame }, data),
            false => connection
                .producer
                .push(Frame { kind: CHUNK_KIND, ..frame }, Chunking::Whole, data, frame.len)
                .is_some(),
        }
    };
    if is_pushed {
        connection.ring_doorbell();
    }
    is_pushed
}

/// A frame, and the data that has yet to leave with it.
pub(crate) struct Outgoing {
    /// Its offset rises as chunks leave.
    pub(crate) frame: Frame,
    data: Buffer,
    left: std::ops::Range<usize>,
    /// The operation that finishes when all has left.
    finishes: Option<Token>,
}

impl Outgoing {
    #[inline]
    pub(crate) fn bare(frame: Frame) -> Self {
        Self { frame, data: Buffer::EMPTY, left: 0..0, finishes: None }
    }

    /// A frame with the first `len` bytes of `data`. A message must fit one chunk.
    ///
    /// # Safety
    ///
    /// They must stay readable until they have left, or this has been dropped.
    #[inline]
    pub(crate) unsafe fn new(frame: Frame, data: Buffer, len: usize, finishes: Option<Token>) -> Self {
        Self { frame: Frame { len: frame.offset + len, ..frame }, data, left: 0..len, finishes }
    }

    /// Whether it is the message or the announcement of this send.
    pub(crate) fn starts(&self, send: Token) -> bool {
        matches!(self.frame.channel, wire::MESSAGE | wire::ANNOUNCE)
            && (self.finishes == Some(send) || wire::Id::in_word(self.frame.word) == wire::Id::of(send))
    }

    /// Pushes as much as the ring takes, and says whether that was all.
    pub(crate) fn push(&mut self, connection: &mut Connection) -> bool {
        let is_inline =
            self.frame.offset == 0 && self.frame.len == self.left.len() && self.frame.len <= INLINE;
        if let Some(start) = self.data.contiguous().filter(|_| is_inline) {
            // SAFETY: whoever made it promised the data.
            return unsafe { push_whole(connection, self.frame, start) };
        }
        let chunking =
            if self.frame.channel == wire::MESSAGE { Chunking::Whole } else { Chunking::Pipelined };
        loop {
            let (frame, data, mut at) =
                (Frame { kind: CHUNK_KIND, ..self.frame }, self.data, self.left.start);
            // SAFETY: as above, and the ring lends a chunk of the length that it says.
            let pushed = unsafe {
                match data.contiguous() {
                    Some(start) => {
                        connection.producer.push(frame, chunking, start.wrapping_add(at), self.left.len())
                    }
                    None => connection.producer.push_gathered(frame, chunking, self.left.len(), |to, len| {
                        at += data.pack(at, std::slice::from_raw_parts_mut(to, len));
                    }),
                }
            };
            let Some(pushed) = pushed else { return false };
            connection.ring_doorbell();
            self.frame.offset += pushed;
            self.left.start += pushed;
            if self.left.is_empty() {
                return true;
            }
        }
    }
}

impl Shm {
    /// The connection to a neighbour, which is opened if need be. `None` if the neighbour has gone: the next progress
    /// then fails all that waits for it.
    #[inline]
    pub(crate) fn connection(&mut self, link: LinkId) -> Result<Option<&mut Connection>> {
        if self.links[link].connection.is_none() {
            self.open_connection(link)?;
        }
        Ok(self.links[link].connection.as_mut())
    }

    #[cold]
    fn open_connection(&mut self, link: LinkId) -> Result<()> {
        if !self.links[link].is_lost {
            let opened = Connection::open(self.links[LinkId::LOOPBACK].address, self.links[link].address);
            self.links[link].connection = opened.map_err(|error| Error::Fabric(error.to_string()))?;
        }
        if self.links[link].connection.is_none() {
            self.lose(link);
        }
        Ok(())
    }

    /// Sends to a neighbour, now or when there is room, and says whether all has left.
    pub(crate) fn transmit(&mut self, link: LinkId, mut outgoing: Outgoing) -> Result<bool> {
        let is_clear = self.links[link].queue.is_empty();
        let Some(connection) = self.connection(link)? else { return Ok(false) };
        if is_clear && outgoing.push(connection) {
            return Ok(true);
        }
        if !self.deferred.congested.contains(&link) {
            self.deferred.due().congested.push(link);
        }
        self.links[link].queue.push_back(outgoing);
        Ok(false)
    }

    /// Sends a frame that a neighbour waits for. No caller could be told if that fails, so the fabric fails.
    #[inline]
    pub(crate) fn answer(&mut self, link: LinkId, outgoing: Outgoing) -> bool {
        self.transmit(link, outgoing).unwrap_or_else(|error| {
            self.deferred.due().failure.get_or_insert(error);
            false
        })
    }

    /// Sends what has been waiting for room, and says whether anything moved.
    pub(crate) fn flush_congested(&mut self) -> bool {
        let (mut has_moved, mut congested) = (false, std::mem::take(&mut self.deferred.congested));
        congested.retain(|&link| {
            while let Link { connection: Some(connection), queue, .. } = &mut self.links[link]
                && let Some(first) = queue.front_mut()
            {
                let before = first.left.start;
                if !first.push(connection) {
                    has_moved |= first.left.start != before;
                    return true;
                }
                has_moved = true;
                if let Some(token) = queue.pop_front().and_then(|sent| sent.finishes) {
                    self.finish(token, Outcome::Done);
                }
            }
            false
        });
        self.deferred.congested = congested;
        has_moved
    }
}
