//! A collective's arguments, and their check. Whatever passes it has a schedule that stays within its buffers.

#![forbid(unsafe_code)]

use std::ops::Range;

use pml_collectives::{Blocks, Call, Elements, Hosts, NOBODY, Operation, Schedule, Thresholds};

use crate::data::{Buffer, Reduction};
use crate::{Error, Rank, Result};

/// Where each rank's block lies in a buffer, in bytes, as in MPI's `v` forms. With `None`, the buffer is cut into
/// equal blocks. Every rank must give the same one of the two.
type Places = Option<Vec<Range<usize>>>;

/// What a collective does with each rank's `data` and `buffer`. Either may have a [`Layout`](crate::raw::Layout), and
/// offsets and lengths then count the message's bytes. The buffer's must be one that can be both sent and received into.
///
/// With no `data`, the buffer serves as both, as with `MPI_IN_PLACE`. A rank that is not the root then has just its own
/// block there. Of a rank that only sends or only receives, the other buffer and the places are ignored.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant explains its fields")]
pub enum Collective {
    /// Nobody leaves before all have entered.
    Barrier,
    /// The root's buffer becomes everyone's.
    Broadcast { root: Rank },
    /// Each rank's data becomes its block of the root's buffer.
    Gather { root: Rank, blocks: Places },
    /// Each block of the root's data becomes its rank's buffer.
    Scatter { root: Rank, blocks: Places },
    /// Each rank's data becomes its block of everyone's buffer.
    Allgather { blocks: Places },
    /// Each block of the data goes to its rank. In place, `received` describes both.
    Alltoall { sent: Places, received: Places },
    /// The same, with a block for each entry of two lists. A rank may be listed twice, and `None` is the null process.
    /// It has no form in place.
    NeighbourAlltoall {
        destinations: Vec<Option<Rank>>,
        sent: Places,
        sources: Vec<Option<Rank>>,
        received: Places,
    },
    /// All ranks' data is combined, element by element, into the root's buffer.
    Reduce { root: Rank, with: Reduction },
    /// The same, into everyone's.
    Allreduce { with: Reduction },
    /// The same, and each rank gets one block: in place, at the front of its buffer. The blocks must follow one another.
    ReduceScatter { blocks: Places, with: Reduction },
    /// Each rank gets the combination of the data of the ranks up to itself.
    Scan { with: Reduction },
    /// The same without its own. Rank 0's buffer is left alone.
    ExclusiveScan { with: Reduction },
    /// `what` between the ranks below `border` and the rest, as on an intercommunicator: each group gets the other's
    /// data. Blocks are for the other group's ranks, but for those of a reduce-scatter. A rank that is in the root's group
    /// does nothing, and may name any other rank of that group. Only those with a root may be in place. A barrier needs
    /// no such form, and scans and neighbour exchanges have none.
    #[doc(alias = "intercommunicator")]
    Between { border: Rank, what: Box<Collective> },
}

/// All that a schedule depends on, for a call that has no lists. It is words, so that comparing two takes no branches.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Key([usize; 5]);

impl Key {
    pub(super) fn is_for(self, queue: u32) -> bool {
        self.0[1] == queue as usize
    }
}

/// One rank's part in a collective.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub(super) rank: u32,
    pub(super) size: u32,
    /// The lengths of its two buffers, which are the same one if it is in place.
    pub(super) input: usize,
    pub(super) output: usize,
    pub(super) in_place: bool,
}

impl Collective {
    #[inline(always)]
    pub(super) fn reduction(&self) -> Option<&Reduction> {
        match self {
            Self::Reduce { with, .. }
            | Self::Allreduce { with }
            | Self::ReduceScatter { with, .. }
            | Self::Scan { with }
            | Self::ExclusiveScan { with } => Some(with),
            Self::Between { what, .. } => what.reduction_slow(),
            _ => None,
        }
    }

    #[inline(never)]
    fn reduction_slow(&self) -> Option<&Reduction> {
        self.reduction()
    }

    #[inline(always)]
    pub(super) fn key(&self, queue: u32, part: Part) -> Option<Key> {
        let (kind, root, with) = match self {
            Self::Barrier => (0, Rank(0), None),
            Self::Broadcast { root } => (1, *root, None),
            Self::Gather { root, blocks: None } => (2, *root, None),
            Self::Scatter { root, blocks: None } => (3, *root, None),
            Self::Allgather { blocks: None } => (4, Rank(0), None),
            Self::Alltoall { sent: None, received: None } => (5, Rank(0), None),
            Self::Reduce { root, with } => (6, *root, Some(with)),
            Self::Allreduce { with } => (7, Rank(0), Some(with)),
            Self::ReduceScatter { blocks: None, with } => (8, Rank(0), Some(with)),
            Self::Scan { with } => (9, Rank(0), Some(with)),
            Self::ExclusiveScan { with } => (10, Rank(0), Some(with)),
            _ => return None,
        };
        let Part { input, output, in_place, .. } = part;
        let (element, commute) = with.map_or((0, false), |with| (with.elements.size, with.elements.commute));
        let what = root.index() << 32 | kind << 2 | usize::from(commute) << 1 | usize::from(in_place);
        Some(Key([what, queue as usize, input, output, element]))
    }

    /// What the safe tiers refuse besides: equal blocks that would cut an element of `element` bytes in two, and received
    /// blocks that overlap. MPI forbids those too, but its programs have them, so the raw tier lets them by.
    #[inline]
    pub(crate) fn check_typed(
        &self,
        (rank, size): (Rank, u32),
        (data, buffer): (Option<Buffer>, Buffer),
        element: usize,
    ) -> Result<(), Box<Error>> {
        let (input, output, size) = (data.unwrap_or(buffer).len(), buffer.len(), size as usize);
        let whole = |places: &Places, len: usize, count: usize| match len.checked_rem(element * count) {
            Some(1..) if places.is_none() => {
                Err(refuse(format!("{} elements cannot be cut into {count} equal blocks", len / element)))
            }
            _ => Ok(()),
        };
        let written =
            |places: &Places, count: usize| check_apart(places).and_then(|()| whole(places, output, count));
        match self {
            Self::Gather { root, blocks } if *root == rank => written(blocks, size),
            Self::Scatter { root, blocks } if *root == rank => whole(blocks, input, size),
            Self::Allgather { blocks } => written(blocks, size),
            Self::Alltoall { sent, received } => whole(sent, input, size).and(written(received, size)),
            Self::NeighbourAlltoall { destinations, sent, sources, received } => {
                whole(sent, input, destinations.len()).and(written(received, sources.len()))
            }
            _ => Ok(()),
        }
    }

    /// Checks the call, and writes its schedule. `members` has the queue's rank for each of the schedule's, or is empty if
    /// they are the same.
    pub(super) fn plan(
        &self,
        (part, hosts): (Part, Option<&Hosts>),
        thresholds: &Thresholds,
        schedule: &mut Schedule,
        members: &mut Vec<Rank>,
    ) -> Result<(), Box<Error>> {
        let (Part { rank, size, in_place, .. }, mut neighbours) = (part, Default::default());
        let Self::Between { border, what } = self else {
            let operation = self.operation(part, size, |root| part.member(root), &mut neighbours)?;
            schedule.plan(&Call { rank, size, in_place, operation }, hosts, thresholds);
            return Ok(());
        };
        if !(1..size).contains(&border.0) {
            return Err(refuse(format!("a border at {border} does not make two groups of {size} ranks")));
        }
        // The schedule numbers our group first.
        let ours = if rank < border.0 { 0..border.0 } else { border.0..size };
        let place = |rank: Rank| Ok((part.member(rank)? + size - ours.start) % size);
        let within = Part { rank: rank - ours.start, size: ours.len() as u32, ..part };
        let (call, others) = (
            |operation| Call { rank: within.rank, size: within.size, in_place, operation },
            size - within.size,
        );
        if members.is_empty() {
            members.extend((0..size).map(Rank));
        }
        members.rotate_left(ours.start as usize);
        match **what {
            Self::Broadcast { root }
            | Self::Gather { root, .. }
            | Self::Scatter { root, .. }
            | Self::Reduce { root, .. }
                if root.0 != rank && ours.contains(&root.0) =>
            {
                *schedule = Schedule::default()
            }
            Self::Barrier
            | Self::NeighbourAlltoall { .. }
            | Self::Scan { .. }
            | Self::ExclusiveScan { .. }
            | Self::Between { .. } => {
                return Err(refuse("it has no form between two groups".into()));
            }
            Self::Allgather { .. }
            | Self::Alltoall { .. }
            | Self::Allreduce { .. }
            | Self::ReduceScatter { .. }
                if in_place =>
            {
                return Err(refuse("it cannot be in place between two groups".into()));
            }
            _ => schedule.plan_between(
                &call(what.operation(within, others, place, &mut neighbours)?),
                others,
                thresholds,
            ),
        }
        Ok(())
    }

    /// There are blocks for `size` ranks, and `place` gives the schedule's number for a root.
    fn operation<'a>(
        &'a self,
        part: Part,
        size: u32,
        place: impl Fn(Rank) -> Result<u32, Box<Error>>,
        neighbours: &'a mut [Vec<u32>; 2],
    ) -> Result<Operation<'a>, Box<Error>> {
        let Part { rank, input, output, in_place, .. } = part;
        Ok(match self {
            Self::Barrier => Operation::Barrier,
            &Self::Broadcast { root } => Operation::Broadcast { root: place(root)?, len: output },
            Self::Gather { root, blocks } if place(*root)? == rank => {
                Operation::Gather { root: rank, len: input, blocks: within(blocks, size, output)? }
            }
            Self::Gather { root, blocks } => {
                Operation::Gather { root: place(*root)?, len: input, blocks: unknown(blocks) }
            }
            Self::Scatter { root, blocks } if place(*root)? == rank => {
                Operation::Scatter { root: rank, len: output, blocks: within(blocks, size, input)? }
            }
            Self::Scatter { root, blocks } => {
                Operation::Scatter { root: place(*root)?, len: output, blocks: unknown(blocks) }
            }
            Self::Allgather { blocks } => {
                Operation::Allgather { len: input, blocks: within(blocks, size, output)? }
            }
            Self::Alltoall { sent, received } => Operation::Alltoall {
                sent: within(if in_place { received } else { sent }, size, input)?,
                received: within(received, size, output)?,
            },
            Self::NeighbourAlltoall { .. } if in_place => {
                return Err(refuse("a neighbour exchange cannot be in place".into()));
            }
            Self::NeighbourAlltoall { destinations, sent, sources, received } => {
                *neighbours = [part.members(destinations)?, part.members(sources)?];
                let [destinations, sources] = &*neighbours;
                let sent = within(sent, destinations.len() as u32, input)?;
                Operation::Neighbours {
                    destinations,
                    sent,
                    sources,
                    received: within(received, sources.len() as u32, output)?,
                }
            }
            Self::Reduce { root, with } => {
                let result = if place(*root)? == rank { output } else { input };
                Operation::Reduce {
                    root: place(*root)?,
                    len: input,
                    elements: combined(input, with, result)?,
                }
            }
            Self::Allreduce { with } => {
                Operation::Allreduce { len: input, elements: combined(input, with, output)? }
            }
            Self::Scan { with } => Operation::Scan { len: input, elements: combined(input, with, output)? },
            Self::ExclusiveScan { with } => {
                Operation::ExclusiveScan { len: input, elements: combined(input, with, output)? }
            }
            Self::ReduceScatter { blocks, with } => {
                part.reduce_scatter(within(blocks, part.size, input)?, with)?
            }
            Self::Between { .. } => unreachable!("planning takes it apart"),
        })
    }
}

impl Part {
    #[inline]
    pub(super) fn of(rank: u32, size: u32, data: Option<Buffer>, buffer: Buffer) -> Self {
        Self {
            rank,
            size,
            input: data.unwrap_or(buffer).len(),
            output: buffer.len(),
            in_place: data.is_none(),
        }
    }

    #[inline]
    fn member(self, rank: Rank) -> Result<u32, Box<Error>> {
        if rank.0 < self.size { Ok(rank.0) } else { Err(Error::InvalidRank { rank, size: self.size }.into()) }
    }

    fn members(self, ranks: &[Option<Rank>]) -> Result<Vec<u32>, Box<Error>> {
        ranks.iter().map(|rank| rank.map_or(Ok(NOBODY), |rank| self.member(rank))).collect()
    }

    fn reduce_scatter<'a>(self, blocks: Blocks<'a>, with: &Reduction) -> Result<Operation<'a>, Box<Error>> {
        let mut end = 0;
        for block in (0..self.size).map(|rank| blocks.at(rank)) {
            combined(block.len(), with, block.len())?;
            if std::mem::replace(&mut end, block.end) != block.start {
                return Err(refuse("the blocks of a reduce-scatter must follow one another".into()));
            }
        }
        let ours = blocks.at(self.rank).len();
        let elements = combined(ours, with, if self.in_place { ours } else { self.output })?;
        Ok(Operation::ReduceScatter { blocks, elements })
    }
}

#[cold]
pub(super) fn refuse(problem: String) -> Box<Error> {
    Box::new(Error::Collective(problem))
}

/// The blocks of a rank that is not the root.
fn unknown(places: &Places) -> Blocks<'static> {
    if places.is_some() { Blocks::Listed(&[]) } else { Blocks::Even(0) }
}

/// `count` blocks in a buffer of `len` bytes.
#[inline]
fn within(places: &Places, count: u32, len: usize) -> Result<Blocks<'_>, Box<Error>> {
    let count = count as usize;
    let Some(places) = places else {
        return match len.checked_div(count).unwrap_or(0) {
            each if each * count == len => Ok(Blocks::Even(each)),
            _ => Err(refuse(format!("{len} bytes cannot be cut into {count} equal blocks"))),
        };
    };
    match places.iter().find(|place| place.start > place.end || place.end > len) {
        _ if places.len() != count => {
            Err(refuse(format!("there are {} blocks for {count} ranks", places.len())))
        }
        Some(place) => Err(refuse(format!("the block at bytes {place:?} is not within a buffer of {len}"))),
        None => Ok(Blocks::Listed(places)),
    }
}

fn check_apart(places: &Places) -> Result<(), Box<Error>> {
    let is_ordered = |places: &[Range<usize>]| places.is_sorted_by(|one, next| one.end <= next.start);
    if let Some(places) = places.as_ref().filter(|places| !is_ordered(places)) {
        let mut sorted: Vec<Range<usize>> =
            places.iter().filter(|place| !place.is_empty()).cloned().collect();
        sorted.sort_unstable_by_key(|place| place.start);
        if !is_ordered(&sorted) {
            return Err(refuse("the blocks of a receive overlap".into()));
        }
    }
    Ok(())
}

/// The elements of `len` bytes that are combined into a buffer of `result`.
#[inline]
fn combined(len: usize, with: &Reduction, result: usize) -> Result<Elements, Box<Error>> {
    let size = with.elements.size;
    match (len % size, result == len) {
        (0, true) => Ok(with.elements),
        (0, false) => Err(refuse(format!("a result of {len} bytes cannot go into a buffer of {result}"))),
        _ => Err(refuse(format!("{len} bytes are no whole number of {size}-byte elements"))),
    }
}
