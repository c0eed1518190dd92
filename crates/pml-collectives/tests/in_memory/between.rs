//! The collectives between two groups.

use std::ops::Range;

use pml_collectives::{Blocks, Call, Operation, Schedule};

use crate::machine::{self, Rank, WORD, Word};
use crate::{Trial, UNTOUCHED, for_each_trial};

/// A rank, its group and the other.
struct Side {
    rank: usize,
    ours: Range<usize>,
    theirs: Range<usize>,
}

impl Trial {
    /// The root is the first rank of the upper group. `call` gives a rank's operation, its input and the output that it
    /// should get, unless it takes no part.
    fn check_between(&self, call: impl Fn(Side, u32) -> Option<(Operation<'static>, Vec<Word>, Vec<Word>)>) {
        let (size, border) = (self.size as usize, self.root as usize);
        let ranks = (0..size).map(|rank| {
            let (ours, theirs) =
                if rank < border { (0..border, border..size) } else { (border..size, 0..border) };
            let (first, mut schedule) = (ours.start, Schedule::default());
            let (place, count, others) = ((rank - first) as u32, ours.len() as u32, theirs.len() as u32);
            let root = (border - first) as u32;
            let Some((operation, input, expected)) = call(Side { rank, ours, theirs }, root) else {
                return (Rank::new(schedule, &[], &[]), vec![]);
            };
            schedule.plan_between(
                &Call { rank: place, size: count, in_place: false, operation },
                others,
                &self.thresholds,
            );
            assert!(schedule.scratch() <= 2 * (self.thresholds.segment + WORD));
            let is_source = matches!(operation, Operation::Broadcast { .. }) && rank == border;
            let output = if is_source { expected.clone() } else { vec![UNTOUCHED; expected.len()] };
            let mut rank = Rank::new(schedule, &input, &output);
            rank.first = first as u32;
            (rank, expected)
        });
        let (ranks, expected): (_, Vec<_>) = ranks.unzip();
        assert_eq!(machine::run(ranks, self.combine), expected);
    }
}

#[test]
fn each_group_gets_the_others_data() {
    for_each_trial(|t| {
        if t.root == 0 || t.in_place || t.size > 70 {
            return;
        }
        let (border, size, elements) = (t.root as usize, t.size as usize, t.elements);
        let data = t.each_ranks_data(|_| size * size / 4 + 3);
        let (word, len) = (Blocks::Even(WORD), 3 * WORD);
        let front = |rank: usize, words: usize| data[rank][..words].to_vec();
        let column = |ranks: Range<usize>, at: usize| Vec::from_iter(ranks.map(|rank| data[rank][at]));
        let reduced = |ranks: Range<usize>, words: Range<usize>| {
            Vec::from_iter(words.map(|at| column(ranks.clone(), at).into_iter().reduce(t.combine).unwrap()))
        };

        t.check_between(|Side { rank, .. }, root| {
            (rank <= border).then(|| (Operation::Broadcast { root, len }, vec![], front(border, 3)))
        });
        t.check_between(|Side { rank, theirs, .. }, root| {
            let all = if rank == border { column(theirs, 0) } else { vec![] };
            (rank <= border)
                .then(|| (Operation::Gather { root, len: WORD, blocks: word }, front(rank, 1), all))
        });
        t.check_between(|Side { rank, .. }, root| {
            let ours = if rank < border { vec![data[border][rank]] } else { vec![] };
            (rank <= border)
                .then(|| (Operation::Scatter { root, len: WORD, blocks: word }, front(rank, border), ours))
        });
        t.check_between(|Side { rank, theirs, .. }, root| {
            let result = if rank == border { reduced(theirs, 0..3) } else { vec![] };
            (rank <= border).then(|| (Operation::Reduce { root, len, elements }, front(rank, 3), result))
        });
        t.check_between(|Side { rank, theirs, .. }, _| {
            Some((Operation::Allgather { len: WORD, blocks: word }, front(rank, 1), column(theirs, 0)))
        });
        t.check_between(|Side { rank, ours, theirs }, _| {
            Some((
                Operation::Alltoall { sent: word, received: word },
                front(rank, theirs.len()),
                column(theirs, rank - ours.start),
            ))
        });
        t.check_between(|Side { rank, theirs, .. }, _| {
            Some((Operation::Allreduce { len, elements }, front(rank, 3), reduced(theirs, 0..3)))
        });
        if size < 20 {
            t.check_between(|Side { rank, ours, theirs }, _| {
                let (each, place) = (theirs.len(), rank - ours.start);
                let operation = Operation::ReduceScatter { blocks: Blocks::Even(each * WORD), elements };
                Some((
                    operation,
                    front(rank, each * ours.len()),
                    reduced(theirs, place * each..(place + 1) * each),
                ))
            });
        }
    });
}
