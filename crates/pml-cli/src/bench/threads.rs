//! The message rate of a shared instance, on the safe API. Each thread has a stream of its own.

#![forbid(unsafe_code)]

use anyhow::Result;
use pml::{Comm, Fabric, Pml, Rank, Shared};

use super::loops::{self, Wire};
use super::rounds::Contestant;
use super::rows::{Measure, Row, Timing};

pub(super) struct Threads(pub(super) Pml<Fabric, Shared>);

struct Stream {
    world: Comm<Fabric, Shared>,
    other: u32,
    tag: u32,
}

impl Wire for Stream {
    fn exchange(&mut self, outgoing: &[Vec<u8>], incoming: &mut [Vec<u8>]) -> Result<()> {
        let Self { ref world, other, tag } = *self;
        Ok(world.scope(|scope| {
            incoming.iter_mut().try_for_each(|buffer| scope.irecv(&mut buffer[..], other, tag).map(drop))?;
            outgoing.iter().try_for_each(|data| scope.isend(&data[..], other, tag).map(drop))?;
            Ok(())
        })?)
    }

    fn send(&mut self, data: &[u8]) -> Result<()> {
        Ok(self.world.send(data, self.other, self.tag)?)
    }

    fn recv(&mut self, buffer: &mut [u8]) -> Result<()> {
        Ok(self.world.recv(buffer, self.other, self.tag).map(drop)?)
    }
}

impl Threads {
    fn stream(&self, tag: u32) -> (Stream, bool) {
        let world = self.0.world();
        let Rank(rank) = world.rank();
        (Stream { world, other: 1 - rank, tag }, rank == 0)
    }
}

impl Contestant for Threads {
    fn takes(&self, row: Row) -> bool {
        matches!(row.measure, Measure::Threads(_))
    }

    fn run(&mut self, row: Row, repeats: usize, salt: u8) -> Result<Timing> {
        let Measure::Threads(threads) = row.measure else { unreachable!("it takes no other row") };
        let streams: Vec<(Stream, bool)> = (0..threads).map(|tag| self.stream(tag)).collect();
        let began = std::time::Instant::now();
        std::thread::scope(|scope| {
            let run = |(mut stream, leads): (Stream, bool)| {
                scope.spawn(move || loops::run(&mut stream, leads, row, repeats, salt))
            };
            let threads: Vec<_> = streams.into_iter().map(run).collect();
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().expect("a stream does not panic").map(drop))
        })?;
        // The threads need not run at the same time, so only the whole can be timed. That takes in their
        // start, their warm-up and the check of 512 bytes.
        let windows = threads as usize * (repeats + loops::warm_up(repeats));
        Ok(Timing::of(windows * loops::WINDOW, began.elapsed()))
    }

    fn agree(&mut self, word: u64) -> Result<u64> {
        let (mut stream, leads) = self.stream(0);
        stream.agree(leads, word)
    }
}
