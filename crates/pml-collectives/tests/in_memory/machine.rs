//! Runs all ranks' schedules in memory, as strictly as any fabric may: a send waits for its receive.

use std::collections::VecDeque;

use pml_collectives::{Area, Schedule, Span, Step};
use rustc_hash::FxHashMap;

/// One element. Every length in these tests is a multiple of its size.
pub(crate) type Word = u64;
pub(crate) const WORD: usize = size_of::<Word>();

pub(crate) struct Rank {
    schedule: Schedule,
    next: usize,
    /// The rank that the schedule calls 0. The others follow round the ring.
    pub(crate) first: u32,
    /// By area. Scratch memory is `None` until it has been written.
    memory: [Vec<Option<Word>>; 3],
    /// What is unfinished, and whether it is a receive.
    started: Vec<(Span, bool)>,
}

fn overlap(one: Span, other: Span) -> bool {
    one.area == other.area && one.start.max(other.start) < (one.start + one.len).min(other.start + other.len)
}

impl Rank {
    pub(crate) fn new(schedule: Schedule, input: &[Word], output: &[Word]) -> Self {
        let [input, output] = [input, output].map(|words| words.iter().copied().map(Some).collect());
        let memory = [input, output, vec![None; schedule.scratch() / WORD]];
        Self { schedule, next: 0, first: 0, memory, started: Vec::new() }
    }

    fn words(&mut self, span: Span) -> &mut [Option<Word>] {
        assert!((span.start | span.len).is_multiple_of(WORD), "{span:?} cuts an element");
        &mut self.memory[span.area as usize][span.start / WORD..][..span.len / WORD]
    }

    fn check_free(&self, span: Span, is_written: bool) {
        let clash =
            self.started.iter().find(|&&(other, is_recv)| (is_written || is_recv) && overlap(span, other));
        assert!(
            clash.is_none() && !(is_written && span.area == Area::Input),
            "{span:?} is not free: {clash:?}"
        );
    }

    fn read(&mut self, span: Span) -> Vec<Word> {
        self.check_free(span, false);
        self.words(span)
            .iter()
            .map(|word| word.expect("scratch memory is read before it is written"))
            .collect()
    }

    fn write(&mut self, span: Span, words: Vec<Word>) {
        self.check_free(span, true);
        assert_eq!(span.len, words.len() * WORD, "the lengths disagree");
        self.words(span).iter_mut().zip(words).for_each(|(place, word)| *place = Some(word));
    }

    fn start(&mut self, span: Span, is_recv: bool) {
        self.check_free(span, is_recv);
        self.started.push((span, is_recv));
    }

    fn finish(&mut self, span: Span, is_recv: bool) {
        self.started
            .swap_remove(self.started.iter().position(|&started| started == (span, is_recv)).unwrap());
    }
}

/// Gives each rank's output.
pub(crate) fn run(mut ranks: Vec<Rank>, combine: fn(Word, Word) -> Word) -> Vec<Vec<Word>> {
    // By sender and receiver: the sends, and the receives, that wait for each other.
    let mut channels: FxHashMap<(u32, u32), [VecDeque<Span>; 2]> = FxHashMap::default();
    let size = ranks.len() as u32;
    let mut runnable: Vec<u32> = (0..size).collect();
    while let Some(ours) = runnable.pop() {
        while let rank = &mut ranks[ours as usize]
            && let Some(&step) = rank.schedule.steps().get(rank.next)
            && (step != Step::Wait || rank.started.is_empty())
        {
            rank.next += 1;
            let (pair, span, is_recv) = match step {
                Step::Send { dest, data } => ((ours, (rank.first + dest) % size), data, false),
                Step::Recv { source, into } => (((rank.first + source) % size, ours), into, true),
                Step::Wait => continue,
                Step::Copy { data, into } => {
                    let words = rank.read(data);
                    rank.write(into, words);
                    continue;
                }
                Step::Reduce { left, right, into } => {
                    assert!(
                        [left, right]
                            .iter()
                            .all(|&span| span.len == into.len && (span == into || !overlap(span, into)))
                    );
                    let words = rank
                        .read(left)
                        .into_iter()
                        .zip(rank.read(right))
                        .map(|(left, right)| combine(left, right));
                    rank.write(into, words.collect());
                    continue;
                }
            };
            rank.start(span, is_recv);
            let channel = channels.entry(pair).or_default();
            channel[usize::from(is_recv)].push_back(span);
            if channel.iter().all(|side| !side.is_empty()) {
                let [data, into] = channel.each_mut().map(|side| side.pop_front().unwrap());
                let words = ranks[pair.0 as usize].read(data);
                ranks[pair.0 as usize].finish(data, false);
                ranks[pair.1 as usize].finish(into, true);
                ranks[pair.1 as usize].write(into, words);
                runnable.extend([pair.0, pair.1]);
            }
        }
    }
    assert!(
        ranks.iter().all(|rank| rank.next == rank.schedule.steps().len() && rank.started.is_empty()),
        "a deadlock"
    );
    ranks.iter().map(|rank| rank.memory[Area::Output as usize].iter().flatten().copied().collect()).collect()
}
