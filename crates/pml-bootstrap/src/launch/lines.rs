//! Merging the ranks' output into one stream of whole lines, as a state machine with no I/O.
//!
//! A rank's bytes wait until their line has ended. But a prompt has no end, so where somebody may be reading
//! along, rank 0's line is shown after a moment. That line is then *open*, and the others' lines are held back
//! until it ends, or for so long that it is better to break it.

#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

/// The longest line that is sure to stay whole, and the most that an open one holds back.
const LONGEST: usize = 16 << 20;
const UNTIL_SHOWN: Duration = Duration::from_millis(100);
const UNTIL_BROKEN: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
enum Position {
    LineStart,
    Open(usize),
    /// After the last bytes of a source that has ended in mid-line.
    Dangling,
}

struct Source {
    label: String,
    unfinished: Vec<u8>,
}

pub(super) struct Lines {
    sources: Vec<Source>,
    position: Position,
    held: Vec<u8>,
    /// When the first of those was held, and when source 0's line began, if that is to be shown early.
    held_since: Option<Instant>,
    prompt_since: Option<Instant>,
    shows_prompts: bool,
    /// What is ready to be written.
    pub(super) output: Vec<u8>,
}

impl Lines {
    /// There is a source for each label.
    pub(super) fn new(labels: impl Iterator<Item = String>, shows_prompts: bool) -> Self {
        Self {
            sources: labels.map(|label| Source { label, unfinished: Vec::new() }).collect(),
            position: Position::LineStart,
            held: Vec::new(),
            held_since: None,
            prompt_since: None,
            shows_prompts,
            output: Vec::new(),
        }
    }

    pub(super) fn feed(&mut self, source: usize, bytes: &[u8], now: Instant) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let ends_line = piece.ends_with(b"\n");
            if self.position == Position::Open(source) {
                self.output.extend(piece);
                if ends_line {
                    self.position = Position::LineStart;
                    self.start_line();
                }
                continue;
            }
            self.sources[source].unfinished.extend(piece);
            if ends_line {
                self.pass_line(source, now);
            } else if self.sources[source].unfinished.len() > LONGEST {
                self.open(source);
            } else if source == 0 && self.shows_prompts {
                self.prompt_since.get_or_insert(now);
            }
        }
    }

    /// A source has nothing more to say.
    pub(super) fn end(&mut self, source: usize, now: Instant) {
        let has_unfinished = !self.sources[source].unfinished.is_empty();
        match self.position {
            Position::Open(other) if other != source && has_unfinished => self.feed(source, b"\n", now),
            _ if has_unfinished => self.open(source),
            _ => {}
        }
        if self.position == Position::Open(source) {
            self.position = Position::Dangling;
            if !self.held.is_empty() {
                self.start_line();
            }
        }
    }

    /// Does what is due by `now`, and says when something next will be.
    pub(super) fn tick(&mut self, now: Instant) -> Option<Instant> {
        if self.held_since.is_some_and(|since| now >= since + UNTIL_BROKEN) {
            self.start_line();
        }
        let prompt = self.prompt_since.filter(|_| !matches!(self.position, Position::Open(_)));
        if prompt.is_some_and(|since| now >= since + UNTIL_SHOWN) {
            self.open(0);
            return None;
        }
        self.held_since.map(|since| since + UNTIL_BROKEN).or(prompt.map(|since| since + UNTIL_SHOWN))
    }

    fn pass_line(&mut self, source: usize, now: Instant) {
        self.hold(source);
        match self.position {
            Position::Open(_) if self.held.len() <= LONGEST => _ = self.held_since.get_or_insert(now),
            _ => self.start_line(),
        }
    }

    fn open(&mut self, source: usize) {
        self.hold(source);
        self.start_line();
        self.position = Position::Open(source);
    }

    fn hold(&mut self, source: usize) {
        let Source { label, unfinished } = &mut self.sources[source];
        self.held.extend(label.as_bytes());
        self.held.append(unfinished);
        self.prompt_since.take_if(|_| source == 0);
    }

    /// Ends the line that is being written, if one is, and lets out what has been held.
    fn start_line(&mut self) {
        if std::mem::replace(&mut self.position, Position::LineStart) != Position::LineStart {
            self.output.push(b'\n');
        }
        self.output.append(&mut self.held);
        self.held_since = None;
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn labelled(shows_prompts: bool) -> Lines {
        Lines::new((0..3).map(|source| format!("{source}:")), shows_prompts)
    }

    fn written(lines: &mut Lines) -> String {
        String::from_utf8(std::mem::take(&mut lines.output)).unwrap()
    }

    proptest! {
        #[test]
        fn every_line_comes_out_whole_and_in_its_sources_order(
            shows_prompts: bool,
            writes in vec((0_usize..3, "[ab\n]{0,4}", 0_u64..120), 0..40),
        ) {
            let (mut lines, mut now, mut said) = (labelled(shows_prompts), Instant::now(), [const { String::new() }; 3]);
            for (source, text, millis) in writes {
                lines.feed(source, text.as_bytes(), now);
                said[source] += &text;
                now += Duration::from_millis(millis);
                lines.tick(now);
            }
            (0..3).for_each(|source| lines.end(source, now));
            let merged = written(&mut lines);
            prop_assert_eq!(merged.lines().count(), said.iter().map(|text| text.lines().count()).sum::<usize>());
            for (source, text) in said.iter().enumerate() {
                let label = format!("{source}:");
                prop_assert!(merged.lines().filter_map(|line| line.strip_prefix(&label)).eq(text.lines()));
            }
        }
    }

    #[test]
    fn a_prompt_is_shown_and_holds_the_others_back_only_so_long() {
        let (mut lines, start) = (labelled(true), Instant::now());
        lines.feed(0, b"size? ", start);
        assert_eq!((lines.tick(start), written(&mut lines)), (Some(start + UNTIL_SHOWN), String::new()));
        let shown = start + UNTIL_SHOWN;
        lines.tick(shown);
        lines.feed(1, b"ready\n", shown);
        assert_eq!((lines.tick(shown), written(&mut lines)), (Some(shown + UNTIL_BROKEN), "0:size? ".into()));
        assert_eq!((lines.tick(shown + UNTIL_BROKEN), written(&mut lines)), (None, "\n1:ready\n".into()));
    }

    #[test]
    fn a_stream_without_line_ends_passes_unchanged_in_bounded_memory() {
        let (mut lines, now) =
            (Lines::new([String::new(), String::new()].into_iter(), false), Instant::now());
        (0..40).for_each(|_| lines.feed(1, &vec![7; 1 << 20], now));
        assert_eq!(lines.output.len(), 40 << 20);
        (0..2).for_each(|source| lines.end(source, now));
        assert_eq!(lines.output.len(), 40 << 20);
    }
}
