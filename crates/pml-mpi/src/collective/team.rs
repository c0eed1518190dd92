//! The collectives' algorithms, on bytes: binomial trees, and Bruck's exchange.
//!
//! A rank whose buffer is too short plays its part to the end before it fails, so that nobody hangs.

use pml::raw::{Buffer, Queue, Request};
use pml::{Mode, Result, Tag};

use crate::instance::Instance;

/// Up to this size of block, an all-to-all is better off with few messages than with few copies.
const BRUCK: usize = 256;

/// Some ranks of a queue. They call collectives in the same order, so one tag serves them all.
#[derive(Clone)]
pub(crate) struct Team {
    pub(crate) queue: Queue,
    pub(crate) tag: Tag,
    /// Each member's rank in the queue. Roots are places in this list.
    pub(crate) ranks: Vec<u32>,
    pub(crate) me: usize,
}

/// Our place in a binomial tree.
struct Node {
    parent: Option<u32>,
    /// How many members our subtree has, ourselves first.
    span: usize,
    /// Each child's rank and span, from the smallest.
    children: Vec<(u32, usize)>,
}

fn instance() -> Result<&'static Instance> {
    crate::instance::instance().map_err(|_| pml::Error::Finalized)
}

impl Team {
    fn start_send(&self, rank: u32, bytes: &[u8]) -> Result<Request> {
        // SAFETY: the callers wait for it.
        instance()?.engine(|engine| unsafe {
            engine.isend(self.queue, bytes.into(), rank.into(), self.tag, Mode::Standard)
        })
    }

    pub(super) fn send(&self, rank: u32, bytes: &[u8]) -> Result<()> {
        instance()?.wait(self.start_send(rank, bytes)?).map(drop)
    }

    pub(super) fn recv(&self, rank: u32, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: it is waited for at once.
        let request = instance()?.engine(|engine| unsafe {
            engine.irecv(self.queue, Buffer::from(bytes), rank.into(), self.tag.into())
        })?;
        instance()?.wait(request).map(drop)
    }

    pub(crate) fn exchange(&self, (to, ours): (u32, &[u8]), (from, theirs): (u32, &mut [u8])) -> Result<()> {
        let send = self.start_send(to, ours)?;
        self.recv(from, theirs).and(instance()?.wait(send).map(drop))
    }

    fn node(&self, root: usize) -> Node {
        let size = self.ranks.len();
        let (place, rank) =
            ((self.me + size - root) % size, |place: usize| self.ranks[(place + root) % size]);
        let span =
            |place: usize| if place == 0 { size } else { (1 << place.trailing_zeros()).min(size - place) };
        let steps = (0..).map(|round| 1 << round).take_while(|&step| step < span(place));
        Node {
            parent: (place != 0).then(|| rank(place & (place - 1))),
            span: span(place),
            children: steps.map(|step| (rank(place + step), span(place + step))).collect(),
        }
    }

    pub(crate) fn broadcast(&self, root: usize, bytes: &mut [u8]) -> Result<()> {
        let heard = self.node(root).parent.map_or(Ok(()), |parent| self.recv(parent, bytes));
        heard.and(self.pass_on(root, bytes))
    }

    /// A broadcast's second half, which is all of it at the root.
    pub(super) fn pass_on(&self, root: usize, bytes: &[u8]) -> Result<()> {
        self.node(root).children.iter().rev().try_for_each(|&(child, _)| self.send(child, bytes))
    }

    /// Gives everyone the first member's `result`, or else the one that it swaps that for with `other`.
    pub(crate) fn share(&self, result: &[u8], other: Option<u32>, into: &mut [u8]) -> Result<()> {
        let made = match other {
            _ if self.me != 0 => Ok(()),
            None if result.len() == into.len() => {
                into.copy_from_slice(result);
                Ok(())
            }
            // As a message, even to ourselves, which fails if it is too long.
            _ => {
                let other = other.unwrap_or(self.ranks[0]);
                self.exchange((other, result), (other, into))
            }
        };
        made.and(self.broadcast(0, into))
    }

    /// The result is the root's alone. `combine` must be commutative.
    pub(crate) fn reduce(
        &self,
        root: usize,
        ours: &mut [u8],
        combine: impl Fn(&mut [u8], &[u8]),
    ) -> Result<()> {
        let (node, mut theirs, mut heard) = (self.node(root), Vec::new(), Ok(()));
        for &(child, _) in &node.children {
            theirs.resize(ours.len(), 0);
            heard = heard.and(self.recv(child, &mut theirs));
            combine(ours, &theirs);
        }
        heard.and(node.parent.map_or(Ok(()), |parent| self.send(parent, ours)))
    }

    /// The root's `bytes` become every member's, in order.
    pub(crate) fn gather(&self, root: usize, bytes: &mut Vec<u8>) -> Result<()> {
        let (node, each, mut heard) = (self.node(root), bytes.len(), Ok(()));
        for &(child, span) in &node.children {
            let start = bytes.len();
            bytes.resize(start + span * each, 0);
            heard = heard.and(self.recv(child, &mut bytes[start..]));
        }
        match node.parent {
            Some(parent) => self.send(parent, bytes)?,
            None => bytes.rotate_right(root * each),
        }
        heard
    }

    /// Each member's `bytes` become its `each` of the root's.
    pub(super) fn scatter(&self, root: usize, bytes: &mut Vec<u8>, each: usize) -> Result<()> {
        let (node, mut heard) = (self.node(root), Ok(()));
        bytes.resize(node.span * each, 0);
        match node.parent {
            Some(parent) => heard = self.recv(parent, bytes),
            None => bytes.rotate_left(root * each),
        }
        for &(child, span) in node.children.iter().rev() {
            let start = bytes.len() - span * each;
            self.send(child, &bytes[start..])?;
            bytes.truncate(start);
        }
        heard
    }

    /// Gives each of `others` its block of `ours`, and takes one from each. They may be this team.
    pub(super) fn all_to_all(&self, others: &[u32], ours: &[u8], theirs: &mut [u8]) -> Result<()> {
        let (sent, taken) = (ours.len() / others.len(), theirs.len() / others.len());
        if others == self.ranks && sent == taken && (1..=BRUCK).contains(&sent) {
            return self.bruck(ours, theirs, sent);
        }
        // In each round everyone has one partner, who has the same sum of places.
        let rounds = others.len().max(self.ranks.len());
        let partners =
            (0..rounds).map(|sum| (sum + rounds - self.me) % rounds).filter(|&place| place < others.len());
        let mut result = Ok(());
        for place in partners {
            let (rank, ours, theirs) =
                (others[place], &ours[place * sent..][..sent], &mut theirs[place * taken..][..taken]);
            result = result.and(self.exchange((rank, ours), (rank, theirs)));
        }
        result
    }

    /// A block makes its way in steps of the powers of two that add up to its distance.
    fn bruck(&self, ours: &[u8], theirs: &mut [u8], each: usize) -> Result<()> {
        let (size, mut blocks, mut heard) = (self.ranks.len(), ours.to_vec(), Ok(()));
        blocks.rotate_left(self.me * each);
        for step in (0..).map(|round| 1 << round).take_while(|&step| step < size) {
            let moves = |&(distance, _): &(usize, &mut [u8])| distance & step != 0;
            let mut moving: Vec<&mut [u8]> =
                blocks.chunks_mut(each).enumerate().filter(moves).map(|(_, block)| block).collect();
            let (leaving, mut arriving) = (moving.concat(), vec![0; moving.len() * each]);
            let (to, from) =
                (self.ranks[(self.me + step) % size], self.ranks[(self.me + size - step) % size]);
            heard = heard.and(self.exchange((to, &leaving), (from, &mut arriving)));
            moving.iter_mut().zip(arriving.chunks(each)).for_each(|(block, new)| block.copy_from_slice(new));
        }
        for (distance, block) in blocks.chunks(each).enumerate() {
            theirs[(self.me + size - distance) % size * each..][..each].copy_from_slice(block);
        }
        heard
    }
}
