//! Writing a schedule: the steps, and the arithmetic that all algorithms share.

use std::ops::Range;

use crate::{Area, Blocks, Call, Hosts, Operation, Schedule, Span, Step, Thresholds};

/// How many ranks a linear algorithm deals with in one round.
pub(crate) const WINDOW: u32 = 32;

impl Schedule {
    /// Becomes the schedule of `call`, in the memory that it has.
    #[inline]
    pub fn plan(&mut self, call: &Call<'_>, hosts: Option<&Hosts>, thresholds: &Thresholds) {
        let mut planner = Planner { hosts, ..Planner::new(self, call, thresholds) };
        match call.operation {
            Operation::Barrier => planner.barrier(),
            Operation::Broadcast { root, len } => planner.broadcast(root, len),
            Operation::Gather { root, len, blocks } => planner.gather(root, len, blocks),
            Operation::Scatter { root, len, blocks } => planner.scatter(root, len, blocks),
            Operation::Allgather { len, blocks } => planner.allgather(len, blocks),
            Operation::Alltoall { sent, received } => planner.alltoall(sent, received),
            Operation::Neighbours { destinations, sent, sources, received } => {
                planner.neighbours((destinations, sent), (sources, received));
            }
            Operation::Reduce { root, len, elements } => planner.reduce(root, len, elements),
            Operation::Allreduce { len, elements } => {
                planner.allreduce(elements, planner.input().span(0..len), Area::Output.span(0..len))
            }
            Operation::ReduceScatter { blocks, elements } => planner.reduce_scatter(blocks, elements),
            Operation::Scan { len, elements } => planner.scan(len, elements),
            Operation::ExclusiveScan { len, elements } => planner.exclusive_scan(len, elements),
        }
        planner.wait();
    }
}

pub(crate) struct Planner<'a> {
    schedule: &'a mut Schedule,
    pub(crate) rank: u32,
    pub(crate) size: u32,
    pub(crate) in_place: bool,
    pub(crate) thresholds: &'a Thresholds,
    pub(crate) hosts: Option<&'a Hosts>,
    /// How much scratch memory is spoken for.
    reserved: usize,
    /// Whether anything has been started since the last wait.
    is_busy: bool,
}

impl<'a> Planner<'a> {
    #[inline]
    pub(crate) fn new(schedule: &'a mut Schedule, call: &Call<'_>, thresholds: &'a Thresholds) -> Self {
        schedule.steps.clear();
        (schedule.scratch, schedule.has_segments) = (0, false);
        let &Call { rank, size, in_place, .. } = call;
        Self { schedule, rank, size, in_place, thresholds, hosts: None, reserved: 0, is_busy: false }
    }

    #[inline]
    pub(crate) fn send(&mut self, dest: u32, data: Span) {
        self.is_busy = true;
        self.schedule.steps.push(Step::Send { dest, data });
    }

    #[inline]
    pub(crate) fn recv(&mut self, source: u32, into: Span) {
        self.is_busy = true;
        self.write(into, Step::Recv { source, into });
    }

    #[inline]
    pub(crate) fn wait(&mut self) {
        if std::mem::take(&mut self.is_busy) {
            self.schedule.steps.push(Step::Wait);
        }
    }

    /// A whole round. Short data leaves first, and the receive is posted while it travels. For long data it is the
    /// other way round, so that the fabric finds the receive posted.
    #[inline]
    pub(crate) fn sendrecv(&mut self, (dest, data): (u32, Span), (source, into): (u32, Span)) {
        if self.is_short(data.len) {
            self.send(dest, data);
            self.recv(source, into);
        } else {
            self.recv(source, into);
            self.send(dest, data);
        }
        self.wait();
    }

    #[inline]
    pub(crate) fn is_short(&self, block: usize) -> bool {
        block < self.thresholds.long_block
    }

    /// Whether one rank should deal with all the others at once.
    #[inline]
    pub(crate) fn prefers_star(&self) -> bool {
        self.thresholds.is_crowded && (3..=WINDOW).contains(&self.size)
    }

    #[inline]
    pub(crate) fn copy(&mut self, data: Span, into: Span) {
        if data != into {
            self.write(into, Step::Copy { data, into });
        }
    }

    #[inline]
    pub(crate) fn combine(&mut self, left: Span, right: Span, into: Span) {
        self.write(into, Step::Reduce { left, right, into });
    }

    /// Ends a round in which `source`'s partial result comes, and combines that with `ours` in rank order.
    #[inline]
    pub(crate) fn recv_and_combine(
        &mut self,
        source: u32,
        ours: Span,
        into: Span,
        send: Option<(u32, Span)>,
    ) {
        let theirs = if ours == into { self.spare(into.len) } else { into };
        match send {
            Some(send) => self.sendrecv(send, (source, theirs)),
            None => self.recv(source, theirs),
        }
        self.wait();
        if source < self.rank { self.combine(theirs, ours, into) } else { self.combine(ours, theirs, into) }
    }

    #[inline]
    fn write(&mut self, into: Span, step: Step) {
        if into.area == Area::Scratch {
            self.schedule.scratch = self.schedule.scratch.max(into.start + into.len);
        }
        self.schedule.steps.push(step);
    }

    /// Scratch memory that is good until the next call of this, or of [`reserve`](Self::reserve).
    #[inline]
    pub(crate) fn spare(&self, len: usize) -> Span {
        Area::Scratch.span(self.reserved..self.reserved + len)
    }

    /// Scratch memory that is good until [`release`](Self::release). It costs nothing unless it is written.
    pub(crate) fn reserve(&mut self, len: usize) -> Span {
        let span = self.spare(len);
        self.reserved += len;
        span
    }

    pub(crate) fn release(&mut self) {
        self.wait();
        self.reserved = 0;
    }

    /// The pieces in which `len` bytes move. A whole one has the fewest elements that are more than `most` bytes. The last
    /// is always shorter, even if that leaves it empty, so ranks that disagree on the length see that.
    #[inline]
    pub(crate) fn segments_over(
        &mut self,
        most: usize,
        len: usize,
        element: usize,
    ) -> impl ExactSizeIterator<Item = Range<usize>> + use<> {
        let whole = if len <= most { len + 1 } else { most - most % element + element };
        self.schedule.has_segments |= len >= whole;
        (0..len / whole + 1).map(move |index| index * whole..len.min((index + 1) * whole))
    }

    #[inline]
    pub(crate) fn segments(
        &mut self,
        len: usize,
        element: usize,
    ) -> impl ExactSizeIterator<Item = Range<usize>> + use<> {
        self.segments_over(self.thresholds.segment, len, element)
    }

    /// Those of data that is only moved. They begin on words, which copies faster.
    pub(crate) fn segments_of_bytes(&mut self, len: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        self.segments(len, size_of::<u64>())
    }

    /// Where this rank's data is at the start.
    #[inline]
    pub(crate) fn input(&self) -> Area {
        if self.in_place { Area::Output } else { Area::Input }
    }

    /// The rank this far above ours, round the ring. The distance is at most the size.
    #[inline]
    pub(crate) fn above(&self, distance: u32) -> u32 {
        (self.rank + distance).checked_sub(self.size).unwrap_or(self.rank + distance)
    }

    #[inline]
    pub(crate) fn below(&self, distance: u32) -> u32 {
        self.above(self.size - distance)
    }

    /// Has `plan` write whole rounds for a group, in which we are `rank` of `size`. `outside` gives a member's real rank.
    pub(crate) fn among(
        &mut self,
        (rank, size): (u32, u32),
        outside: impl Fn(u32) -> u32,
        plan: impl FnOnce(&mut Self),
    ) {
        let (first, before) = (self.schedule.steps.len(), (self.rank, self.size, self.hosts));
        (self.rank, self.size, self.hosts) = (rank, size, None);
        plan(self);
        self.wait();
        (self.rank, self.size, self.hosts) = before;
        for step in &mut self.schedule.steps[first..] {
            if let Step::Send { dest: rank, .. } | Step::Recv { source: rank, .. } = step {
                *rank = outside(*rank);
            }
        }
    }

    /// Has `start` deal with each of `count` ranks, and waits after each window of them.
    pub(crate) fn in_windows(&mut self, count: u32, start: impl Fn(&mut Self, u32)) {
        for index in 0..count {
            start(self, index);
            if (index + 1) % WINDOW == 0 {
                self.wait();
            }
        }
    }

    /// Rank 0 gets everyone's data side by side in scratch memory, and has `make` its own result of it. It sends the others
    /// the same, unless `make` gives all ranks' results side by side.
    pub(crate) fn star(
        &mut self,
        ours: Span,
        result: Span,
        make: impl FnOnce(&mut Self, &dyn Fn(u32) -> Span) -> Option<Span>,
    ) {
        if self.rank > 0 {
            self.send(0, ours);
            if ours.len > 0 && ours.area == result.area {
                self.wait();
            }
            self.recv(0, result);
            return self.wait();
        }
        let all = self.reserve(ours.len * self.size as usize);
        let block = |rank: u32| all.part(Blocks::Even(ours.len).at(rank));
        (1..self.size).for_each(|rank| self.recv(rank, block(rank)));
        self.copy(ours, block(0));
        self.wait();
        let results = make(self, &block);
        for rank in 1..self.size {
            self.send(rank, results.map_or(result, |all| all.part(Blocks::Even(ours.len).at(rank))));
        }
        self.wait();
    }

    /// Dissemination: after each round, a rank has heard from twice as many.
    pub(crate) fn barrier(&mut self) {
        if let Some(hosts) = self.hosts {
            return self.barrier_by_host(hosts);
        }
        let nothing = Area::Output.span(0..0);
        if self.prefers_star() {
            return self.star(nothing, nothing, |_, _| None);
        }
        for distance in doublings(self.size) {
            self.sendrecv((self.above(distance), nothing), (self.below(distance), nothing));
        }
    }
}

/// The powers of two below `size`.
#[inline]
pub(crate) fn doublings(size: u32) -> impl Iterator<Item = u32> {
    (0..size.next_power_of_two().trailing_zeros()).map(|round| 1 << round)
}

/// One of `count` nearly equal parts of `len` bytes, in whole elements.
#[inline]
pub(crate) fn cut(len: usize, element: usize, index: usize, count: usize) -> Range<usize> {
    let (each, longer) = (len / element / count, len / element % count);
    let start = |index: usize| (index * each + index.min(longer)) * element;
    start(index)..start(index + 1)
}
