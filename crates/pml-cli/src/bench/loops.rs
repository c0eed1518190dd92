//! The loops that the layer and the bare fabrics share. Rank 0 starts each, and keeps the time.

#![forbid(unsafe_code)]

use std::time::Instant;

use anyhow::{Result, ensure};

use super::rows::{Measure, Row, Timing};

/// The most messages that a stream has under way.
pub(super) const WINDOW: usize = 64;
/// Fewer have no 99th percentile.
pub(super) const TRIPS_FOR_A_TAIL: usize = 100;

/// A way to the other rank. Messages arrive in order, and both sides know their lengths.
pub(super) trait Wire {
    /// Posts the receives, starts the sends, and waits for all.
    fn exchange(&mut self, outgoing: &[Vec<u8>], incoming: &mut [Vec<u8>]) -> Result<()>;
    fn send(&mut self, data: &[u8]) -> Result<()>;
    fn recv(&mut self, buffer: &mut [u8]) -> Result<()>;

    /// The numbers of its ways to move messages of this length.
    fn methods(&self, _len: usize) -> Vec<usize> {
        vec![0]
    }

    /// Takes one of those.
    fn choose(&mut self, _method: usize) {}

    /// Both ranks get here before either goes on, and both learn rank 0's `word`. It is one more trip of a
    /// ping-pong, so a bare fabric never has two messages on their way.
    fn agree(&mut self, leads: bool, word: u64) -> Result<u64> {
        let mut theirs = [0; 8];
        if leads {
            self.send(&word.to_ne_bytes()).and_then(|()| self.recv(&mut theirs)).map(|()| word)
        } else {
            self.recv(&mut theirs).and_then(|()| self.send(&theirs)).map(|()| u64::from_ne_bytes(theirs))
        }
    }
}

/// How many untimed repeats go before the timed ones.
pub(super) fn warm_up(repeats: usize) -> usize {
    1 + repeats / 8
}

/// One turn's memory. Both ranks send the same bytes, which differ from turn to turn.
pub(super) struct Buffers {
    pub(super) outgoing: Vec<Vec<u8>>,
    pub(super) incoming: Vec<Vec<u8>>,
}

impl Buffers {
    pub(super) fn new(count: usize, len: usize, salt: u8) -> Self {
        let message = |number: usize| {
            let period: Vec<u8> =
                (0..251).map(|at: usize| 1 + ((at + number + usize::from(salt)) % 255) as u8).collect();
            let mut message = period.repeat(len.div_ceil(period.len()));
            message.truncate(len);
            message
        };
        Self { outgoing: (0..count).map(message).collect(), incoming: vec![vec![0; len]; count] }
    }

    /// As many messages as keep the pipe full, and as few as stay in the cache.
    pub(super) fn count_for(len: usize) -> usize {
        ((1 << 20) / len.max(1)).clamp(2, WINDOW)
    }

    pub(super) fn window(len: usize, salt: u8) -> Self {
        Self::new(Self::count_for(len), len, salt)
    }

    /// Runs `pass` briefly to touch the pages, and then for `repeats`, whose data is checked if this rank `receives`.
    pub(super) fn time(
        mut self,
        receives: bool,
        repeats: usize,
        mut pass: impl FnMut(&mut Self, usize) -> Result<Timing>,
    ) -> Result<Timing> {
        pass(&mut self, warm_up(repeats))?;
        self.incoming.iter_mut().for_each(|buffer| buffer.fill(0));
        let timing = pass(&mut self, repeats)?;
        ensure!(!receives || self.incoming == self.outgoing, "the data arrived changed");
        Ok(timing)
    }
}

/// Times each round trip. The clock is read just after a send, while the message is on its way.
#[inline(always)]
pub(super) fn ping_pong<S>(
    state: &mut S,
    (leads, trips): (bool, usize),
    send: impl Fn(&mut S) -> Result<()>,
    recv: impl Fn(&mut S) -> Result<()>,
) -> Result<Timing> {
    let mut sent = vec![Instant::now(); trips + 1];
    for time in &mut sent {
        if leads {
            send(state)?;
            *time = Instant::now();
        }
        recv(state)?;
        if !leads {
            send(state)?;
        }
    }
    let quantile = |span: usize, share: f64| {
        let mut times: Vec<_> =
            sent.windows(span + 1).step_by(span).map(|ends| ends[span] - ends[0]).collect();
        let place = (times.len() as f64 * share) as usize;
        times.select_nth_unstable(place).1.as_secs_f64() / (2 * span) as f64
    };
    // The clock's tick is a twentieth of a short trip, so the median is of runs of up to eight.
    let value = quantile((trips / 16).clamp(1, 8), 0.5);
    Ok(Timing {
        elapsed: sent[trips] - sent[0],
        value,
        tail: (trips >= TRIPS_FOR_A_TAIL).then(|| quantile(1, 0.99)),
    })
}

/// Latency, a halo, bandwidth or message rate.
pub(super) fn run(wire: &mut impl Wire, leads: bool, row: Row, repeats: usize, salt: u8) -> Result<Timing> {
    if let Measure::Latency(_) = row.measure {
        return Buffers::new(1, row.size, salt).time(
            true,
            repeats,
            |Buffers { outgoing, incoming }, trips| {
                let (data, state) = (&outgoing[0][..], &mut (&mut *wire, &mut incoming[0][..]));
                ping_pong(
                    state,
                    (leads, trips),
                    |(wire, _)| wire.send(data),
                    |(wire, buffer)| wire.recv(buffer),
                )
            },
        );
    }
    if row.measure == Measure::Halo {
        return Buffers::new(6, row.size, salt).time(
            true,
            repeats,
            |Buffers { outgoing, incoming }, repeats| {
                wire.agree(leads, 0)?;
                let start = Instant::now();
                (0..repeats).try_for_each(|_| wire.exchange(outgoing, incoming))?;
                Ok(Timing::of(repeats, start.elapsed()))
            },
        );
    }
    let both_ways = row.measure == Measure::TwoWayBandwidth;
    Buffers::window(row.size, salt).time(
        both_ways || !leads,
        repeats,
        |Buffers { outgoing, incoming }, repeats| {
            wire.agree(leads, 0)?;
            let start = Instant::now();
            for _ in 0..repeats {
                match leads {
                    _ if both_ways => wire.exchange(outgoing, incoming)?,
                    true => wire.exchange(outgoing, &mut []).and_then(|()| wire.recv(&mut []))?,
                    false => wire.exchange(&[], incoming).and_then(|()| wire.send(&[]))?,
                }
            }
            Ok(Timing::of(repeats * outgoing.len() * (1 + usize::from(both_ways)), start.elapsed()))
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_that_only_the_warm_up_delivered_is_caught() {
        let deliver_in = |passes: usize| {
            let mut done = 0;
            Buffers::window(300, 1).time(true, 1, |buffers, _| {
                done += 1;
                if done <= passes {
                    buffers.incoming.clone_from(&buffers.outgoing);
                }
                Ok(Timing::of(1, std::time::Duration::ZERO))
            })
        };
        assert!(deliver_in(2).is_ok() && deliver_in(1).is_err());
    }
}
