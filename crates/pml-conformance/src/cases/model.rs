//! Random programs give what a simple model of MPI's matching allows.
//!
//! Every rank's program comes from one seed, so each knows all that is sent to it. The ranks race
//! freely within a round and meet after it. Each then checks its own history against [`Model`].

#![forbid(unsafe_code)]

use pml_core::backend::Backend;
use pml_core::{Comm, Mode, Rank, Request, Result, Source, Status, Tag, TagFilter};

use crate::scene::{complete, pattern};
use crate::trial::Trial;

const ROUNDS: usize = 6;
const STEPS: usize = 25;
const TAGS: u32 = 3;

#[derive(Clone, Copy, Debug)]
struct Filter {
    comm: usize,
    source: Source,
    tag: TagFilter,
}

#[derive(Clone, Copy, Debug)]
struct Sent {
    comm: usize,
    from: Rank,
    to: Rank,
    tag: Tag,
    len: usize,
    round: usize,
    /// Unique in the job, and rising for each sender. It is the message's first word.
    id: usize,
}

impl Filter {
    fn accepts(&self, sent: &Sent) -> bool {
        self.comm == sent.comm
            && [Source::Any, sent.from.into()].contains(&self.source)
            && [TagFilter::Any, sent.tag.into()].contains(&self.tag)
    }
}

impl Sent {
    fn data(&self) -> Vec<u8> {
        [&self.id.to_ne_bytes(), &pattern(self.id, self.len - size_of::<usize>())[..]].concat()
    }
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Send(Sent, Mode),
    Recv(Filter),
    Probe(Filter),
    Mprobe(Filter),
    /// One of the receives so far, chosen by this number.
    Cancel(usize),
    Progress,
}

/// Every rank's rounds of steps.
fn programs(seed: u64, ranks: u32, sizes: &[usize]) -> Vec<Vec<Vec<Step>>> {
    let (mut random, mut ids) = (fastrand::Rng::with_seed(seed), 0..);
    let mut step = |from: Rank, round: usize| {
        let (comm, rank, tag) = (random.usize(..2), Rank(random.u32(..ranks)), Tag(random.u32(..TAGS)));
        let source = if random.u8(..3) == 0 { Source::Any } else { rank.into() };
        let filter =
            Filter { comm, source, tag: if random.u8(..3) == 0 { TagFilter::Any } else { tag.into() } };
        match random.u8(..20) {
            0..8 => {
                let (len, id) = (sizes[random.usize(..sizes.len())], ids.next().unwrap_or_default());
                let mode =
                    [Mode::Standard, Mode::Standard, Mode::Synchronous, Mode::Buffered][random.usize(..4)];
                Step::Send(Sent { comm, from, to: rank, tag, len, round, id }, mode)
            }
            8..13 => Step::Recv(filter),
            13..15 => Step::Probe(filter),
            15..16 => Step::Mprobe(filter),
            16..18 => Step::Cancel(random.usize(..)),
            _ => Step::Progress,
        }
    };
    (0..ranks)
        .map(|rank| (0..ROUNDS).map(|round| (0..STEPS).map(|_| step(Rank(rank), round)).collect()).collect())
        .collect()
}

/// What a receive or a probe came to.
enum Seen<B: Backend> {
    /// A receive, and the round in which it was first cancelled.
    Receive(Request<Vec<u8>, B>, Option<usize>),
    Probed(Status),
    /// A probe that missed in this round.
    Nothing(usize),
}

/// The messages to one rank that no receive has taken, in each sender's order.
///
/// Receives are replayed in the order of posting. Each must get the oldest message that it accepts
/// from some sender, and may get nothing only if none had certainly arrived when it gave up.
struct Model(Vec<Sent>);

impl Model {
    fn oldest(&self, filter: &Filter, status: Status) -> usize {
        let found = self.0.iter().position(|sent| filter.accepts(sent) && Some(sent.from) == status.source());
        let index = found
            .unwrap_or_else(|| panic!("{filter:?} saw {status}, which it cannot accept or was never sent"));
        let sent = &self.0[index];
        assert_eq!(
            (status.tag(), status.bytes()),
            (Some(sent.tag), sent.len),
            "{filter:?} passed over {sent:?}"
        );
        index
    }

    fn take(&mut self, filter: &Filter, status: Status, buffer: &[u8]) {
        let sent = self.0.remove(self.oldest(filter, status));
        assert!(buffer[..sent.len] == sent.data(), "{filter:?} did not get the data of {sent:?}");
    }

    fn give_up(&self, filter: &Filter, round: usize) {
        let arrived = self.0.iter().find(|sent| filter.accepts(sent) && sent.round < round);
        assert!(arrived.is_none(), "{filter:?} got nothing in round {round}, though {arrived:?} had arrived");
    }
}

/// Returns once all that anyone has sent us so far has arrived.
fn meet_everyone<B: Backend>(side: &Comm<B>) -> Result<()> {
    let sends = (0..side.size()).map(|to| Ok(side.isend(Vec::new(), to, 3)?)).collect::<Result<Vec<_>>>()?;
    (0..side.size()).try_for_each(|from| side.recv(&mut [0_u8; 0], from, 3).map(drop))?;
    complete(sends)
}

fn play<B: Backend>(t: &Trial<B>, comms: [&Comm<B>; 2], seed: u64, sizes: &[usize]) -> Result<()> {
    let (programs, room) = (programs(seed, t.world.size(), sizes), sizes[sizes.len() - 1]);
    let (mut sends, mut history) = (Vec::new(), Vec::<(Filter, Seen<B>)>::new());
    let mprobe = |filter: Filter, round: usize| {
        let message = comms[filter.comm].improbe(filter.source, filter.tag)?;
        let recv = message.map(|message| message.irecv(vec![0; room])).transpose()?;
        Result::<_>::Ok((filter, recv.map_or(Seen::Nothing(round), |recv| Seen::Receive(recv, None))))
    };
    let cancel = |seen: &mut Seen<B>, round: usize| match seen {
        Seen::Receive(recv, cancelled @ None) => recv.cancel().map(|()| *cancelled = Some(round)),
        _ => Ok(()),
    };

    for (round, steps) in programs[t.rank() as usize].iter().enumerate() {
        for &step in steps {
            match step {
                Step::Send(sent, mode) => {
                    sends.push(comms[sent.comm].isend_as(mode, sent.data(), sent.to, sent.tag)?)
                }
                Step::Recv(filter) => history.push((
                    filter,
                    Seen::Receive(comms[filter.comm].irecv(vec![0; room], filter.source, filter.tag)?, None),
                )),
                Step::Probe(filter) => history.push((
                    filter,
                    comms[filter.comm]
                        .iprobe(filter.source, filter.tag)?
                        .map_or(Seen::Nothing(round), Seen::Probed),
                )),
                Step::Mprobe(filter) => history.push(mprobe(filter, round)?),
                Step::Cancel(choice) => history
                    .iter_mut()
                    .rev()
                    .nth(choice % 8)
                    .map_or(Ok(()), |(_, seen)| cancel(seen, round))?,
                Step::Progress => t.pml().progress().map(drop)?,
            }
        }
        meet_everyone(&t.side)?;
    }
    history.iter_mut().try_for_each(|(_, seen)| cancel(seen, ROUNDS))?;
    for comm in 0..comms.len() {
        while let leftover @ (_, Seen::Receive(..)) =
            mprobe(Filter { comm, source: Source::Any, tag: TagFilter::Any }, ROUNDS)?
        {
            history.push(leftover);
        }
    }

    let sent = programs
        .iter()
        .flatten()
        .flatten()
        .filter_map(|step| if let Step::Send(sent, _) = step { Some(*sent) } else { None });
    let mut model = Model(sent.filter(|sent| sent.to == t.world.rank()).collect());
    for (filter, seen) in history {
        match seen {
            Seen::Probed(status) => drop(model.oldest(&filter, status)),
            Seen::Nothing(round) => model.give_up(&filter, round),
            Seen::Receive(recv, cancelled) => match recv.wait()? {
                (status, _) if status.is_cancelled() => {
                    model.give_up(&filter, cancelled.expect("only a cancel cancels"))
                }
                (status, buffer) => model.take(&filter, status, &buffer),
            },
        }
    }
    assert!(model.0.is_empty(), "lost: {:?}", model.0);
    complete(sends)?;
    t.side.barrier()
}

pub(crate) fn random_programs_give_what_the_model_of_matching_allows<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    /// Names the seed if a check fails.
    struct Seed(u64);
    impl Drop for Seed {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("in the program of seed {}", self.0);
            }
        }
    }

    t.pml().attach_growing()?;
    let twin = t.world.dup()?;
    let sizes: Vec<usize> =
        t.sizes().into_iter().filter(|&len| len < 100_000).map(|len| len.max(size_of::<usize>())).collect();
    (0..t.rounds(60, 3000) as u64)
        .map(|offset| Seed(t.effort.seed.wrapping_add(offset)))
        .try_for_each(|seed| play(t, [&t.world, &twin], seed.0, &sizes))
}
