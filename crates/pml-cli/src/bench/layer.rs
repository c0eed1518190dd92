//! The layer as an MPI embeds it: on the raw tier.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use pml::raw::{Buffer, Collective, Engine, Layout, Queue, Reduction, Request};
use pml::{Fabric, Mode, Pml, Rank, Source, Tag};

use super::loops::{self, Buffers, Wire, ping_pong};
use super::one_sided;
use super::rounds::Contestant;
use super::rows::{Measure, Row, Style, Timing};

const DATA: Tag = Tag(0);
/// A strided message is every other block of this many bytes, on both sides.
const BLOCK: usize = 64;
const PARTITIONS: usize = 64;

pub(super) struct Layer(pub(super) Pml);

impl Layer {
    fn with<R>(&self, action: impl FnOnce(&mut Link) -> R) -> R {
        let (world, rank) = (self.0.world().queue(), self.0.world().rank().0);
        let (other, leads, requests) = (Rank(1 - rank), rank == 0, Vec::new());
        // SAFETY: the engine is not replaced.
        unsafe { self.0.with_engine(|engine| action(&mut Link { engine, world, other, leads, requests })) }
    }
}

impl Contestant for Layer {
    fn takes(&self, row: Row) -> bool {
        !matches!(row.measure, Measure::Threads(_))
    }

    fn run(&mut self, row: Row, repeats: usize, salt: u8) -> Result<Timing> {
        let Row { measure, size } = row;
        match measure {
            Measure::ActiveLatency => one_sided::ping_pong(&self.0, Buffers::new(1, size, salt), repeats),
            Measure::FetchAdd => one_sided::fetch_and_add(&self.0, repeats),
            Measure::Put | Measure::Get => {
                one_sided::stream(&self.0, measure == Measure::Put, Buffers::window(size, salt), repeats)
            }
            Measure::Latency(style) if style != Style::Standard => self.with(|link| {
                Buffers::new(1, size, salt)
                    .time(true, repeats, |buffers, trips| link.styled(style, buffers, trips))
            }),
            Measure::LastPartition => self.with(|link| {
                Buffers::new(1, size, salt)
                    .time(link.leads, repeats, |buffers, repeats| link.last_partition(buffers, repeats))
            }),
            Measure::Allreduce => self.with(|link| link.allreduce(size / size_of::<f64>(), repeats, salt)),
            Measure::StridedBandwidth => self.with(|link| link.strided(size, repeats, salt)),
            Measure::Match { unexpected, any_source } => {
                self.with(|link| link.matching(unexpected, any_source, Buffers::new(size, 8, salt), repeats))
            }
            Measure::Overlap { of_sender } => self.with(|link| {
                let sends = link.leads == of_sender;
                Buffers::new(1, size, salt)
                    .time(!sends, repeats, |buffers, repeats| link.overlap(sends, buffers, repeats))
            }),
            _ => self.with(|link| loops::run(link, link.leads, row, repeats, salt)),
        }
    }

    fn agree(&mut self, word: u64) -> Result<u64> {
        self.with(|link| link.agree(link.leads, word))
    }
}

/// Every operation that it starts has finished when the method that owns the buffers returns. After an
/// error the instance is dropped, and makes no more progress.
struct Link<'a> {
    engine: &'a mut Engine<Fabric>,
    world: Queue,
    other: Rank,
    leads: bool,
    requests: Vec<Request>,
}

impl Wire for Link<'_> {
    fn exchange(&mut self, outgoing: &[Vec<u8>], incoming: &mut [Vec<u8>]) -> Result<()> {
        incoming.iter_mut().try_for_each(|buffer| self.start(false, (&mut buffer[..]).into()))?;
        outgoing.iter().try_for_each(|data| self.start(true, data[..].into()))?;
        self.finish()
    }

    #[inline(always)]
    fn send(&mut self, data: &[u8]) -> Result<()> {
        self.send_as(Mode::Standard, data.into(), DATA)
    }

    #[inline(always)]
    fn recv(&mut self, buffer: &mut [u8]) -> Result<()> {
        self.recv_from(self.other.into(), buffer.into(), DATA)
    }
}

impl Link<'_> {
    #[inline(always)]
    fn send_as(&mut self, mode: Mode, data: Buffer, tag: Tag) -> Result<()> {
        // SAFETY: see `Link`.
        Ok(unsafe { self.engine.send(self.world, data, self.other.into(), tag, mode) }?)
    }

    #[inline(always)]
    fn recv_from(&mut self, source: Source, buffer: Buffer, tag: Tag) -> Result<()> {
        // SAFETY: see `Link`.
        Ok(unsafe { self.engine.recv(self.world, buffer, source, tag.into()) }.map(drop)?)
    }

    #[inline(always)]
    fn start(&mut self, sends: bool, buffer: Buffer) -> Result<()> {
        self.start_with(sends, buffer, self.other.into(), DATA)
    }

    #[inline(always)]
    fn start_with(&mut self, sends: bool, buffer: Buffer, source: Source, tag: Tag) -> Result<()> {
        // SAFETY: see `Link`.
        let request = unsafe {
            match sends {
                true => self.engine.isend(self.world, buffer, self.other.into(), tag, Mode::Standard),
                false => self.engine.irecv(self.world, buffer, source, tag.into()),
            }
        };
        self.requests.push(request?);
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        Ok(self.requests.drain(..).try_for_each(|request| self.engine.wait(request).map(drop))?)
    }

    fn styled(&mut self, style: Style, buffers: &mut Buffers, trips: usize) -> Result<Timing> {
        let (data, buffer) =
            (Buffer::from(&buffers.outgoing[0][..]), Buffer::from(&mut buffers.incoming[0][..]));
        let (world, other, game) = (self.world, self.other, (self.leads, trips));
        let send = |mode: Mode| move |link: &mut Self| link.send_as(mode, data, DATA);
        let recv = |link: &mut Self| link.recv_from(other.into(), buffer, DATA);
        let again = |request: Request| {
            move |link: &mut Self| {
                Ok(link.engine.start(request).and_then(|()| link.engine.wait(request)).map(drop)?)
            }
        };
        match style {
            Style::Standard => ping_pong(self, game, send(Mode::Standard), recv),
            Style::Synchronous => ping_pong(self, game, send(Mode::Synchronous), recv),
            Style::Buffered => {
                self.engine.attach_growing()?;
                let timing = ping_pong(self, game, send(Mode::Buffered), recv);
                self.engine.detach();
                timing
            }
            Style::Ready => {
                const READY: Tag = Tag(1);
                let left = std::cell::Cell::new(trips);
                self.start_with(false, buffer, other.into(), READY)?;
                self.agree(self.leads, 0)?;
                let recv_and_post = |link: &mut Self| {
                    link.finish()?;
                    let more = left.get().checked_sub(1).map(|fewer| left.set(fewer));
                    more.map_or(Ok(()), |()| link.start_with(false, buffer, other.into(), READY))
                };
                ping_pong(self, game, |link| link.send_as(Mode::Ready, data, READY), recv_and_post)
            }
            Style::Persistent => {
                // SAFETY: see `Link`.
                let [send, recv] = unsafe {
                    [
                        self.engine.send_init(world, data, other.into(), DATA, Mode::Standard)?,
                        self.engine.recv_init(world, buffer, other.into(), DATA.into())?,
                    ]
                };
                let timing = ping_pong(self, game, again(send), again(recv))?;
                Ok(self.engine.free(send).and(self.engine.free(recv)).map(|()| timing)?)
            }
            Style::Partitioned => self.partitioned(buffers, |link, send, recv| {
                let send_all = |link: &mut Self| {
                    link.engine.start(send)?;
                    (0..PARTITIONS).try_for_each(|next| link.engine.pready(send, next..next + 1))?;
                    Ok(link.engine.wait(send).map(drop)?)
                };
                ping_pong(link, game, send_all, again(recv))
            }),
            Style::MatchedProbe => ping_pong(self, game, send(Mode::Standard), |link| {
                let (message, _) = link.engine.mprobe(world, other.into(), DATA.into())?;
                // SAFETY: see `Link`.
                Ok(unsafe { link.engine.mrecv(message, buffer) }.map(drop)?)
            }),
        }
    }

    /// Lends `time` a partitioned send and receive.
    fn partitioned(
        &mut self,
        Buffers { outgoing, incoming }: &mut Buffers,
        time: impl FnOnce(&mut Self, Request, Request) -> Result<Timing>,
    ) -> Result<Timing> {
        let (data, buffer, other) =
            (outgoing[0][..].into(), (&mut incoming[0][..]).into(), self.other.into());
        // SAFETY: see `Link`.
        let (send, recv) = unsafe {
            let send = self.engine.psend_init(self.world, data, PARTITIONS, other, DATA)?;
            (send, self.engine.precv_init(self.world, buffer, PARTITIONS, self.other.into(), DATA)?)
        };
        let timing = time(self, send, recv)?;
        Ok(self.engine.free(send).and(self.engine.free(recv)).map(|()| timing)?)
    }

    /// Rank 0 asks for the last partition when it has the others, so the time has one short message too.
    fn last_partition(&mut self, buffers: &mut Buffers, repeats: usize) -> Result<Timing> {
        const LAST: usize = PARTITIONS - 1;
        self.partitioned(buffers, |link, send, recv| {
            let (began, mut waited) = (Instant::now(), Duration::ZERO);
            for _ in 0..repeats {
                if link.leads {
                    link.engine.start(recv)?;
                    while !link.engine.parrived(recv, LAST - 1)? {
                        link.engine.progress()?;
                    }
                    let start = Instant::now();
                    link.send(&[])?;
                    link.engine.wait(recv)?;
                    waited += start.elapsed();
                } else {
                    link.engine.start(send).and_then(|()| link.engine.pready(send, 0..LAST))?;
                    link.recv(&mut [])?;
                    link.engine.pready(send, LAST..PARTITIONS).and_then(|()| link.engine.wait(send))?;
                }
            }
            Ok(Timing { elapsed: began.elapsed(), ..Timing::of(repeats, waited) })
        })
    }

    fn allreduce(&mut self, count: usize, repeats: usize, salt: u8) -> Result<Timing> {
        let what = Collective::Allreduce { with: Reduction::new(|left: f64, right| left + right) };
        let (data, mut sums) =
            (Vec::from_iter((0..count).map(|at| (at + 1) as f64 + f64::from(salt))), vec![0.0; count]);
        let mut pass = |repeats: usize| {
            sums.fill(0.0);
            self.agree(self.leads, 0)?;
            let start = Instant::now();
            for _ in 0..repeats {
                // SAFETY: see `Link`.
                unsafe {
                    self.engine.collective(self.world, &what, Some(data[..].into()), (&mut sums[..]).into())
                }?;
            }
            anyhow::Ok(Timing::of(repeats, start.elapsed()))
        };
        let timing = pass(loops::warm_up(repeats)).and_then(|_| pass(repeats))?;
        ensure!(sums.iter().zip(&data).all(|(sum, term)| *sum == 2.0 * term), "the sums are wrong");
        Ok(timing)
    }

    fn strided(&mut self, size: usize, repeats: usize, salt: u8) -> Result<Timing> {
        let mut buffers = Buffers::new(Buffers::count_for(size), 2 * size, salt);
        // Nothing is to arrive in the gaps.
        let gaps = buffers.outgoing.iter_mut().flat_map(|data| data.chunks_mut(BLOCK).skip(1).step_by(2));
        gaps.for_each(|gap| gap.fill(0));
        buffers.time(!self.leads, repeats, |Buffers { outgoing, incoming }, repeats| {
            let stride = |memory: &mut Vec<u8>| {
                Layout::strided(memory.as_mut_ptr(), size / BLOCK, BLOCK, 2 * BLOCK as isize)
            };
            let layouts = if self.leads { outgoing } else { incoming }.iter_mut().map(stride);
            let layouts = layouts.collect::<pml::Result<Vec<Layout>>>()?;
            self.agree(self.leads, 0)?;
            let start = Instant::now();
            for _ in 0..repeats {
                layouts.iter().try_for_each(|layout| self.start(self.leads, layout.buffer()))?;
                self.finish()?;
                if self.leads { self.recv(&mut []) } else { self.send(&[]) }?;
            }
            Ok(Timing::of(repeats * layouts.len(), start.elapsed()))
        })
    }

    /// A queue of rank 0's receives, or of messages to it, is matched from its far end.
    fn matching(
        &mut self,
        unexpected: bool,
        any_source: bool,
        mut buffers: Buffers,
        repeats: usize,
    ) -> Result<Timing> {
        let (leads, source) = (self.leads, if any_source { Source::Any } else { self.other.into() });
        let ours = if leads { &mut buffers.incoming } else { &mut buffers.outgoing };
        let queue: Vec<(Buffer, Tag)> =
            ours.iter_mut().zip(1..).map(|(word, tag)| ((&mut word[..]).into(), Tag(tag))).collect();
        let (waits, mut elapsed) = (leads != unexpected, Duration::ZERO);
        for _ in 0..repeats {
            for &(buffer, tag) in queue.iter().filter(|_| waits) {
                self.start_with(!leads, buffer, source, tag)?;
            }
            self.agree(leads, 0)?;
            let start = Instant::now();
            for &(buffer, tag) in queue.iter().rev().filter(|_| !waits) {
                if leads {
                    self.recv_from(source, buffer, tag)
                } else {
                    self.send_as(Mode::Standard, buffer, tag)
                }?;
            }
            self.finish()?;
            elapsed += start.elapsed();
            // Or the next messages would join this queue.
            self.agree(leads, 0)?;
        }
        ensure!(!leads || buffers.incoming == buffers.outgoing, "the data arrived changed");
        Ok(Timing::of(repeats * queue.len(), elapsed))
    }

    /// How much of a transfer rank 0 does not wait for, if it computes between its start and its end.
    fn overlap(&mut self, sends: bool, buffers: &mut Buffers, repeats: usize) -> Result<Timing> {
        let buffer = (&mut if sends { &mut buffers.outgoing } else { &mut buffers.incoming }[0][..]).into();
        let began = Instant::now();
        let mut waited = |work: Duration| {
            let mut waited = Duration::ZERO;
            for _ in 0..repeats {
                self.agree(self.leads, 0)?;
                let start = Instant::now();
                self.start(sends, buffer)?;
                let (working, mut worked) = (Instant::now(), Duration::ZERO);
                while self.leads && worked < work {
                    worked = working.elapsed();
                }
                self.finish()?;
                waited += start.elapsed() - worked;
            }
            anyhow::Ok(waited / repeats as u32)
        };
        let alone = waited(Duration::ZERO)?;
        let value = (1.0 - waited(2 * alone)?.div_duration_f64(alone)).max(0.0);
        Ok(Timing { elapsed: began.elapsed(), value, tail: None })
    }
}
