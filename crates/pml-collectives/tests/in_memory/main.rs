//! Every algorithm against a serial result, at 1 to 130 ranks.

mod between;
mod crossings;
mod machine;
mod scale;

use std::ops::Range;
use std::rc::Rc;

use fastrand::Rng;
use machine::{Rank, WORD, Word};
use pml_collectives::{Blocks, Call, Elements, Hosts, NOBODY, Operation, Schedule, Step, Thresholds};
use rustc_hash::FxHashSet;

const UNTOUCHED: Word = 0xdead_beef;

struct Trial {
    size: u32,
    root: u32,
    in_place: bool,
    thresholds: Thresholds,
    hosts: Option<Rc<Hosts>>,
    /// How many words a block has.
    each: usize,
    random: Rng,
    combine: fn(Word, Word) -> Word,
    elements: Elements,
}

/// Each word is a function `ax + b`. Composing them is associative, and shows any change of order.
fn compose(first: Word, second: Word) -> Word {
    let [(a, b), (c, d)] = [first, second].map(|word| ((word >> 32) as u32 | 1, word as u32));
    Word::from(a.wrapping_mul(c)) << 32 | Word::from(b.wrapping_mul(c).wrapping_add(d))
}

/// With all data short; with all long; and with all long and cut into segments of two words. Sizes that could make a star
/// also take turns on few cores, and run on several hosts.
fn for_each_trial(play: impl Fn(&mut Trial)) {
    let from = |long, segment, is_crowded| Thresholds {
        long_broadcast: long,
        long_reduction: long,
        long_block: long,
        long_alltoall: long,
        segment,
        is_crowded,
    };
    let all = [false, true]
        .map(|crowded| [from(1 << 30, 1 << 30, crowded), from(0, 1 << 30, crowded), from(0, WORD, crowded)]);
    for size in 1..=130 {
        let placings = [(&all[0], false), (&all[1], false), (&all[0], true)];
        let settings = placings[..if size < 35 { 3 } else { 1 }]
            .iter()
            .flat_map(|&(all, is_spread)| all.map(|one| (one, is_spread)));
        for (seed, (thresholds, is_spread)) in (0..).zip(settings) {
            for in_place in [false, true] {
                let mut random = Rng::with_seed(u64::from(size) * 32 + seed * 2 + u64::from(in_place));
                let (root, each) = (random.u32(..size), [0, 1, 1, 2, 3][random.usize(..5)]);
                let count = random.u32(2..7);
                let mut names = Vec::from_iter((0..size).filter(|_| is_spread).map(|_| random.u32(..count)));
                random.bool().then(|| names.sort_unstable());
                println!(
                    "{size} ranks on {names:?}, root {root}, {each} words, in place: {in_place}, {thresholds:?}"
                );
                let elements = Elements { size: WORD, commute: false };
                play(&mut Trial {
                    size,
                    root,
                    in_place,
                    thresholds,
                    hosts: Hosts::of(&names).map(Rc::new),
                    each,
                    random,
                    combine: compose,
                    elements,
                });
            }
        }
    }
}

fn words(bytes: Range<usize>) -> Range<usize> {
    bytes.start / WORD..bytes.end / WORD
}

impl Trial {
    fn data(&mut self, len: usize) -> Vec<Word> {
        (0..len).map(|_| self.random.u64(..) | 1 << 32).collect()
    }

    fn each_ranks_data(&mut self, len: impl Fn(u32) -> usize) -> Vec<Vec<Word>> {
        (0..self.size).map(|rank| self.data(len(rank))).collect()
    }

    /// Blocks of these many words, out of order and with gaps, and the words that they span.
    fn scattered(&mut self, lens: impl Fn(u32) -> usize) -> (Vec<Range<usize>>, usize) {
        let (mut order, mut places, mut end) =
            (Vec::from_iter(0..self.size), vec![0..0; self.size as usize], 0);
        self.random.shuffle(&mut order);
        for rank in order {
            places[rank as usize] = end * WORD..(end + lens(rank)) * WORD;
            end += lens(rank) + self.random.usize(..2);
        }
        (places, end)
    }

    /// Plays with even blocks, and with listed ones.
    fn with_blocks(&mut self, play: impl Fn(&mut Self, Blocks<'_>, usize)) {
        play(self, Blocks::Even(self.each * WORD), self.each * self.size as usize);
        let (places, len) = self.scattered(|rank| rank as usize * 7 % 3);
        play(self, Blocks::Listed(&places), len);
    }

    /// `call` gives a rank's operation, input and output.
    fn run<'a>(&self, call: impl Fn(u32) -> (Operation<'a>, Vec<Word>, Vec<Word>)) -> Vec<Vec<Word>> {
        let ranks = (0..self.size).map(|rank| {
            let ((operation, input, output), mut schedule) = (call(rank), Schedule::default());
            schedule.plan(
                &Call { rank, size: self.size, in_place: self.in_place, operation },
                self.hosts.as_deref(),
                &self.thresholds,
            );
            if self.thresholds.long_block == 0 {
                assert!(
                    schedule.scratch() <= 2 * (self.thresholds.segment + WORD),
                    "{} bytes of scratch",
                    schedule.scratch()
                );
            }
            Rank::new(schedule, &input, &output)
        });
        machine::run(ranks.collect(), self.combine)
    }

    /// The two buffers of a rank that has `data`, and gets `len` words.
    fn buffers(&self, data: &[Word], len: usize) -> (Vec<Word>, Vec<Word>) {
        if self.in_place { (vec![], data.to_vec()) } else { (data.to_vec(), vec![UNTOUCHED; len]) }
    }

    /// The same for one block that is gathered.
    fn gathering(&self, data: &[Word], (place, len): (Range<usize>, usize)) -> (Vec<Word>, Vec<Word>) {
        let mut all = vec![UNTOUCHED; len];
        if self.in_place {
            all[words(place)].copy_from_slice(data);
        }
        (if self.in_place { vec![] } else { data.to_vec() }, all)
    }

    /// The combination of the data of the ranks up to each.
    fn prefixes(&self, data: &[Vec<Word>]) -> Vec<Vec<Word>> {
        let mut prefixes = data.to_vec();
        for rank in 1..data.len() {
            prefixes[rank] = prefixes[rank - 1]
                .iter()
                .zip(&data[rank])
                .map(|(&left, &right)| (self.combine)(left, right))
                .collect();
        }
        prefixes
    }

    /// A length of which some ranks get no word, or one that is long enough for any algorithm.
    fn vector_len(&mut self) -> usize {
        if self.size < 24 && self.random.bool() { 2 * self.size as usize + 3 } else { self.each * 2 + 1 }
    }
}

fn laid_out(data: &[Vec<Word>], blocks: Blocks<'_>, len: usize) -> Vec<Word> {
    let mut all = vec![UNTOUCHED; len];
    (0..).zip(data).for_each(|(rank, block)| all[words(blocks.at(rank))].copy_from_slice(block));
    all
}

#[test]
fn nobody_leaves_a_barrier_before_all_have_entered() {
    for_each_trial(|t| {
        let plan = |rank| {
            let (call, mut schedule) = (
                Call { rank, size: t.size, in_place: true, operation: Operation::Barrier },
                Schedule::default(),
            );
            schedule.plan(&call, t.hosts.as_deref(), &t.thresholds);
            schedule
        };
        let schedules = Vec::from_iter((0..t.size).map(plan));
        // One rank never enters, and then none may leave.
        let (mut next, mut sent) = (vec![0; t.size as usize], FxHashSet::default());
        let mut runnable = Vec::from_iter(0..t.size);
        while let Some(rank) = runnable.pop() {
            let (steps, next) = (schedules[rank as usize].steps(), &mut next[rank as usize]);
            while let Some(step) = steps.get(*next).filter(|_| rank != t.root) {
                let is_missing = |step: &Step| matches!(*step, Step::Recv { source, .. } if !sent.contains(&(source, rank)));
                match *step {
                    Step::Wait if steps[..*next].iter().any(is_missing) => break,
                    Step::Send { dest, .. } => runnable.extend(sent.insert((rank, dest)).then_some(dest)),
                    _ => {}
                }
                *next += 1;
            }
        }
        assert!(
            schedules.iter().zip(next).all(|(schedule, next)| t.size == 1 || next < schedule.steps().len())
        );
    });
    for_each_trial(|t| drop(t.run(|_| (Operation::Barrier, vec![], vec![]))));
}

#[test]
fn broadcast() {
    for_each_trial(|t| {
        let (data, root) = (t.each_ranks_data(|_| 5), t.root);
        let outputs =
            t.run(|rank| (Operation::Broadcast { root, len: 5 * WORD }, vec![], data[rank as usize].clone()));
        assert!(outputs.iter().all(|output| *output == data[root as usize]));
    });
}

#[test]
fn gather_and_scatter() {
    for_each_trial(|t| {
        t.with_blocks(|t, blocks, all| {
            let (data, root) = (t.each_ranks_data(|rank| blocks.at(rank).len() / WORD), t.root);
            let (whole, len) = (laid_out(&data, blocks, all), |rank| blocks.at(rank).len());
            let known = |rank| match blocks {
                _ if rank == root => blocks,
                Blocks::Even(_) => Blocks::Even(0),
                Blocks::Listed(_) => Blocks::Listed(&[]),
            };
            let outputs = t.run(|rank| {
                let ours = data[rank as usize].clone();
                let (input, output) =
                    if rank == root { t.gathering(&ours, (blocks.at(rank), all)) } else { (ours, vec![]) };
                (Operation::Gather { root, len: len(rank), blocks: known(rank) }, input, output)
            });
            assert_eq!(outputs[root as usize], whole);

            let mut outputs = t.run(|rank| {
                let count = len(rank) / WORD;
                let (input, output) =
                    if rank == root { t.buffers(&whole, count) } else { (vec![], vec![UNTOUCHED; count]) };
                (Operation::Scatter { root, len: len(rank), blocks: known(rank) }, input, output)
            });
            if t.in_place {
                assert_eq!(
                    std::mem::replace(&mut outputs[root as usize], data[root as usize].clone()),
                    whole
                );
            }
            assert_eq!(outputs, data);
        });
    });
}

#[test]
fn allgather() {
    for_each_trial(|t| {
        t.with_blocks(|t, blocks, all| {
            let data = t.each_ranks_data(|rank| blocks.at(rank).len() / WORD);
            let outputs = t.run(|rank| {
                let (input, output) = t.gathering(&data[rank as usize], (blocks.at(rank), all));
                (Operation::Allgather { len: input.len() * WORD, blocks }, input, output)
            });
            let whole = laid_out(&data, blocks, all);
            assert!(outputs.iter().all(|output| *output == whole));
        });
    });
}

#[test]
fn alltoall() {
    for_each_trial(|t| {
        // In place, each pair of ranks has one length.
        let (size, weight) = (t.size, if t.in_place { 1 } else { 2 });
        let len = move |from: u32, to: u32| (from * weight + to) as usize % 3;
        let received: Vec<_> = (0..size).map(|to| t.scattered(|from| len(from, to))).collect();
        let sent = if t.in_place {
            received.clone()
        } else {
            (0..size).map(|from| t.scattered(|to| len(from, to))).collect()
        };
        let (each, is_even) = (t.each, t.thresholds.long_alltoall > 0 || t.random.bool());
        let side = |lists, rank: u32| -> (Blocks<'_>, usize) {
            let (places, len) = &<[(Vec<Range<usize>>, usize)]>::iter(lists).as_slice()[rank as usize];
            if is_even {
                (Blocks::Even(each * WORD), each * size as usize)
            } else {
                (Blocks::Listed(places), *len)
            }
        };
        let data = t.each_ranks_data(|rank| side(&sent, rank).1);
        let buffers = |rank: u32| t.buffers(&data[rank as usize], side(&received, rank).1);
        let outputs = t.run(|rank| {
            let (input, output) = buffers(rank);
            (
                Operation::Alltoall { sent: side(&sent, rank).0, received: side(&received, rank).0 },
                input,
                output,
            )
        });
        for (to, output) in (0..).zip(outputs) {
            let mut expected = buffers(to).1;
            for from in 0..size {
                let block = &data[from as usize][words(side(&sent, from).0.at(to))];
                expected[words(side(&received, to).0.at(from))].copy_from_slice(block);
            }
            assert_eq!(output, expected);
        }
    });
}

#[test]
fn neighbours() {
    for_each_trial(|t| {
        let (size, data, blocks) = (t.size, t.each_ranks_data(|_| 4), Blocks::Even(WORD));
        let lists = |rank: u32| {
            [
                [(rank + 1) % size, NOBODY, (rank + 1) % size, rank],
                [rank, (rank + size - 1) % size, NOBODY, (rank + size - 1) % size],
            ]
        };
        let lists: Vec<_> = (0..size).map(lists).collect();
        let outputs = t.run(|rank| {
            let [destinations, sources] = &lists[rank as usize];
            let operation = Operation::Neighbours { destinations, sent: blocks, sources, received: blocks };
            (operation, data[rank as usize].clone(), vec![UNTOUCHED; 4])
        });
        for (rank, output) in outputs.into_iter().enumerate().filter(|_| size > 1) {
            let left = &data[lists[rank][1][1] as usize];
            assert_eq!(output, [data[rank][3], left[0], UNTOUCHED, left[2]]);
        }
    });
}

#[test]
fn reduce_and_scans() {
    for_each_trial(|t| {
        let (count, root, elements) = (t.vector_len(), t.root, t.elements);
        let (data, len) = (t.each_ranks_data(|_| count), count * WORD);
        let run = |operation, has_result: &dyn Fn(u32) -> bool| {
            t.run(|rank| {
                let ours = &data[rank as usize];
                let (input, output) =
                    if has_result(rank) { t.buffers(ours, count) } else { (ours.clone(), vec![]) };
                (operation, input, output)
            })
        };
        let mut prefixes = t.prefixes(&data);
        assert_eq!(run(Operation::Scan { len, elements }, &|_| true), prefixes);
        assert_eq!(
            run(Operation::Reduce { root, len, elements }, &|rank| rank == root)[root as usize],
            prefixes.pop().unwrap()
        );
        prefixes.insert(0, t.buffers(&data[0], count).1);
        assert_eq!(run(Operation::ExclusiveScan { len, elements }, &|_| true), prefixes);
    });
}

#[test]
fn allreduce_gives_all_the_same_bits_even_if_rounding_depends_on_the_order() {
    /// Any other grouping, or order, gives another result.
    fn round(left: Word, right: Word) -> Word {
        left.wrapping_mul(3).rotate_left(7) ^ right
    }
    for_each_trial(|t| {
        for (combine, commute, is_exact) in
            [(compose as fn(_, _) -> _, false, true), (Word::wrapping_add, true, true), (round, true, false)]
        {
            let (count, elements) = (
                if commute && t.size % 16 == 3 { t.size as usize + 1 } else { t.vector_len() },
                Elements { size: WORD, commute },
            );
            let data = t.each_ranks_data(|_| count);
            t.combine = combine;
            let run = |t: &Trial| {
                t.run(|rank| {
                    let (input, output) = t.buffers(&data[rank as usize], count);
                    (Operation::Allreduce { len: count * WORD, elements }, input, output)
                })
            };
            let outputs = run(t);
            if t.thresholds.is_crowded {
                let thresholds = Thresholds { is_crowded: false, ..t.thresholds };
                assert_eq!(
                    outputs,
                    run(&Trial { thresholds, hosts: None, random: Rng::new(), ..*t }),
                    "the cores' number has changed it"
                );
            }
            let expected = if is_exact { t.prefixes(&data).pop().unwrap() } else { outputs[0].clone() };
            assert!(outputs.iter().all(|output| *output == expected));
        }
    });
}

#[test]
fn reduce_scatter() {
    for_each_trial(|t| {
        let end = |rank: u32| (0..rank as usize).map(|rank| rank * 7 % 3 * WORD).sum();
        let listed: Vec<Range<usize>> = (0..t.size).map(|rank| end(rank)..end(rank + 1)).collect();
        let blocks = if t.random.bool() { Blocks::Even(t.each * WORD) } else { Blocks::Listed(&listed) };
        let (len, elements) = (blocks.at(t.size - 1).end / WORD, t.elements);
        let data = t.each_ranks_data(|_| len);
        let outputs = t.run(|rank| {
            let (input, output) = t.buffers(&data[rank as usize], blocks.at(rank).len() / WORD);
            (Operation::ReduceScatter { blocks, elements }, input, output)
        });
        let whole = t.prefixes(&data).pop().unwrap();
        assert!((0..).zip(outputs).all(|(rank, output)| output.starts_with(&whole[words(blocks.at(rank))])));
    });
}
