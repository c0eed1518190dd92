//! Data that is not contiguous, with any layout on either side.

use pml_core::backend::Backend;
use pml_core::raw::Layout;
use pml_core::{Error, Mode, Pack, Packed, Pieces, RecvBuffer, Result, SendBuffer, Strided, Unpack};

use crate::scene::{Scene, Timing, pattern};
use crate::trial::Trial;

const GAP: u8 = 0xEE;

/// Keeps a message back to front, so that no part of it can be moved without these calls.
struct Reversed(Vec<u8>);

impl Reversed {
    fn mirror(&self, offset: usize, len: usize) -> std::ops::Range<usize> {
        self.0.len() - offset - len..self.0.len() - offset
    }
}

impl Pack for Reversed {
    fn packed_len(&self) -> usize {
        self.0.len()
    }

    fn pack(&self, offset: usize, packed: &mut [u8]) {
        packed.copy_from_slice(&self.0[self.mirror(offset, packed.len())]);
        packed.reverse();
    }
}

impl Unpack for Reversed {
    fn capacity(&self) -> usize {
        self.0.len()
    }

    fn unpack(&mut self, offset: usize, packed: &[u8]) {
        let place = self.mirror(offset, packed.len());
        self.0[place.clone()].copy_from_slice(packed);
        self.0[place].reverse();
    }
}

/// A message in one of the layouts.
enum Laid {
    Plain(Vec<u8>),
    Pieces(Pieces<Vec<u8>>),
    Strided(Strided<Vec<u8>>),
    Packed(Packed<Reversed>),
}

/// Contiguous, a few uneven pieces, more pieces than a fabric takes, strided, and packed.
const KINDS: usize = 5;

impl Laid {
    fn new(kind: usize, mut message: Vec<u8>) -> Self {
        let len = message.len();
        match kind % KINDS {
            0 => Self::Plain(message),
            1 => {
                let cuts = [0, len.min(3), len.min(3), len / 3 + len.min(3) / 2, len - len / 7, len]
                    .map(|cut| cut.max(len.min(3)));
                let starts = std::iter::once(0).chain(cuts);
                Self::Pieces(Pieces(
                    starts.zip(cuts).map(|(start, end)| message[start..end].to_vec()).collect(),
                ))
            }
            2 => Self::Pieces(Pieces(message.chunks(len / 1500 + 1).map(<[u8]>::to_vec).collect())),
            3 => {
                let block =
                    (1..=600).rev().find(|&block| len.is_multiple_of(block) && block < len).unwrap_or(1);
                let mut data = vec![GAP; 2 + len / block * (block + 1)];
                data[2..]
                    .chunks_mut(block + 1)
                    .zip(message.chunks(block))
                    .for_each(|(to, from)| to[..block].copy_from_slice(from));
                Self::Strided(Strided { data, first: 2, count: len / block, block, stride: block + 1 })
            }
            _ => {
                message.reverse();
                Self::Packed(Packed(Reversed(message)))
            }
        }
    }

    /// The message, found without the library's help. The gaps must be untouched.
    fn message(&self) -> Vec<u8> {
        match self {
            Self::Plain(message) => message.clone(),
            Self::Pieces(pieces) => pieces.0.concat(),
            Self::Strided(Strided { data, block, .. }) => {
                let blocks = || data[2..].chunks(block + 1);
                assert!(data[..2] == [GAP; 2] && blocks().all(|gap| gap[*block] == GAP), "a gap was written");
                blocks().flat_map(|with_gap| &with_gap[..*block]).copied().collect()
            }
            Self::Packed(packed) => packed.0.0.iter().rev().copied().collect(),
        }
    }
}

macro_rules! inner {
    ($laid:expr, $method:ident) => {
        match $laid {
            Laid::Plain(buffer) => buffer.$method(),
            Laid::Pieces(buffer) => buffer.$method(),
            Laid::Strided(buffer) => buffer.$method(),
            Laid::Packed(buffer) => buffer.$method(),
        }
    };
}

// SAFETY: it is the inner buffer's layout.
unsafe impl SendBuffer for Laid {
    const ELEMENT: usize = 1;
    const MOVABLE: bool = false;

    fn layout(&self) -> Result<Layout> {
        inner!(self, layout)
    }
}

// SAFETY: as above.
unsafe impl RecvBuffer for Laid {
    const ELEMENT: usize = 1;
    const MOVABLE: bool = false;

    fn layout_mut(&mut self) -> Result<Layout> {
        inner!(self, layout_mut)
    }
}

/// Sends this scene's message `seed` from one kind of layout into another, of `room` bytes.
fn exchange<B: Backend>(
    s: &Scene<'_, B>,
    (from, into): (usize, usize),
    mode: Mode,
    room: usize,
) -> Result<()> {
    let (world, seed) = (&s.trial.world, from * KINDS + into);
    let (send, recv) = s.start(
        || Ok(world.isend_as(mode, Laid::new(from, s.data(seed)), s.to, 0)?),
        || Ok(world.irecv(Laid::new(into, vec![GAP; room]), s.from, 0)?),
    )?;
    match recv.map(|recv| recv.wait()) {
        Some(Ok((status, buffer))) => {
            let message = buffer.message();
            s.check(status, &message, seed, 0);
            assert!(
                message[s.size..].iter().all(|&byte| byte == GAP),
                "the rest of layout {into} was written"
            );
        }
        Some(Err(failed)) => {
            let is_whole = |error| matches!(error, Error::Truncated { status, capacity } if (status.bytes(), capacity) == (s.size, room));
            assert!(room < s.size && is_whole(failed.error.clone()), "{failed}");
            failed.buffer.message();
        }
        None => {}
    }
    Ok(send.map(|send| send.wait()).transpose().map(drop)?)
}

pub(crate) fn every_layout_arrives_in_every_other<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let mut scenes = 0;
    t.scenes(|s| {
        // Each scene takes a fifth of the pairs, unless there is time for all.
        scenes += 1;
        let shifts = if t.effort.long { 0..KINDS } else { scenes % KINDS..scenes % KINDS + 1 };
        let mut pairs = shifts.flat_map(|shift| (0..KINDS).map(move |from| (from, (from + shift) % KINDS)));
        pairs.try_for_each(|kinds| exchange(s, kinds, Mode::Standard, s.size))
    })
}

pub(crate) fn a_layout_takes_a_shorter_message_and_refuses_a_longer_one<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    t.scenes_of(&[41, 20_001, 300_007], &[Timing::Expected, Timing::Unexpected], |s| {
        let rooms = [s.size + 59, s.size - 1];
        (1..KINDS).try_for_each(|into| {
            rooms.iter().try_for_each(|&room| exchange(s, (into + 1, into), Mode::Standard, room))
        })
    })
}

pub(crate) fn a_layout_of_many_chunks_arrives_whole<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    t.scenes_of(&[(5 << 19) + 8], &[Timing::Expected], |s| {
        [(3, 4), (0, 3), (1, 2), (4, 1)]
            .into_iter()
            .try_for_each(|kinds| exchange(s, kinds, Mode::Standard, s.size))
    })
}

pub(crate) fn layouts_work_in_every_send_mode_and_receive_form<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    t.pml().attach_growing()?;
    let mut kind = 0;
    t.scenes_of(&[100, 70_000], &[Timing::Unexpected], |s| {
        let world = &t.world;
        for mode in [Mode::Standard, Mode::Synchronous, Mode::Buffered, Mode::Ready] {
            kind += 1;
            let data = |seed: usize| Laid::new(1 + (kind + seed) % 4, s.data(seed));
            let room = |seed: usize| Laid::new(1 + (2 * kind + seed) % 4, vec![GAP; s.size]);

            let mut persistent = s.sender(|| Ok(world.send_init_as(mode, data(0), s.to, 0)?))?;
            let mut again = s.receiver(|| Ok(world.recv_init(room(0), s.from, 0)?))?;
            for seed in 0..2 {
                again.as_mut().map(|recv| recv.start()).transpose()?;
                s.meet()?;
                if let Some(send) = &mut persistent {
                    *send.buffer_mut()? = data(seed);
                    send.start().and_then(|()| send.wait())?;
                }
                if let Some(recv) = &mut again {
                    s.check(recv.wait()?, &recv.buffer()?.message(), seed, 0);
                }
            }

            let posted = s.receiver(|| Ok(world.irecv(room(2), s.from, 0)?))?;
            s.meet()?;
            s.sender(|| world.send_as(mode, &data(2), s.to, 0))?;
            if let Some((status, buffer)) = posted.map(|recv| recv.wait()).transpose()? {
                s.check(status, &buffer.message(), 2, 0);
            }

            let mode = if mode == Mode::Ready { Mode::Standard } else { mode };
            let sends = s.sender(|| {
                (3..6).map(|seed| Ok(world.isend_as(mode, data(seed), s.to, 0)?)).collect::<Result<Vec<_>>>()
            })?;
            s.receiver(|| {
                let (mut blocking, mut claimed) = (room(3), room(4));
                s.check(world.recv(&mut blocking, s.from, 0)?, &blocking.message(), 3, 0);
                s.check(world.mprobe(s.from, 0)?.recv(&mut claimed)?, &claimed.message(), 4, 0);
                let (status, buffer) = world.mprobe(s.from, 0)?.irecv(room(5))?.wait()?;
                s.check(status, &buffer.message(), 5, 0);
                Ok(())
            })?;
            sends.into_iter().flatten().try_for_each(|send| send.wait().map(drop))?;
        }
        Ok(())
    })?;
    let ((left, right), mut buffer) = (t.neighbours(), Laid::new(3, vec![GAP; 50_000]));
    t.world.sendrecv((&Laid::new(4, pattern(0, 50_000)), right, 0), (&mut buffer, left, 0))?;
    assert!(buffer.message() == pattern(0, 50_000));
    Ok(())
}

pub(crate) fn a_receive_into_a_layout_can_be_cancelled<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    (1..KINDS).try_for_each(|kind| {
        let recv = t.world.irecv(Laid::new(kind, vec![1; 5000]), t.rank(), 0)?;
        recv.cancel()?;
        let (status, buffer) = recv.wait()?;
        assert!(status.is_cancelled() && buffer.message() == [1; 5000]);
        Ok(())
    })
}

pub(crate) fn a_layout_outside_its_buffer_is_refused_before_anything_moves<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let refused = |error: Error| assert!(matches!(error, Error::Layout(_)), "{error}");
    let strided =
        |first, count, block, stride| Strided { data: vec![0_u32; 10], first, count, block, stride };
    for bad in [
        strided(1, 4, 1, 3),
        strided(usize::MAX, 1, 2, 0),
        strided(0, 3, 1, usize::MAX),
        strided(0, usize::MAX, 8, 0),
    ] {
        refused(t.world.send(&bad, t.rank(), 0).unwrap_err());
        let failed = t.world.irecv(bad, t.rank(), 0).unwrap_err();
        assert_eq!(failed.buffer.data.len(), 10);
        refused(failed.error);
    }
    refused(t.world.recv(&mut strided(0, 2, 3, 2), t.rank(), 0).unwrap_err());
    refused(t.world.send(&Pieces(vec![strided(0, 2, 1, 2)]), t.rank(), 0).unwrap_err());
    Ok(())
}

/// The most memory that this process has had resident since the last call, in KiB.
fn peak_memory() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").expect("Linux has it");
    std::fs::write("/proc/self/clear_refs", "5").expect("the peak can be reset");
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok());
    peak.expect("the status has the peak")
}

pub(crate) fn a_long_strided_message_needs_under_16_mebibytes_more<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let words = if t.effort.long { 1 << 27 } else { 1 << 22 };
    let (from, to) = (0, 1 % t.world.size());
    let laid = |block: usize, word: &dyn Fn(usize) -> usize| {
        let place = |at: usize| if at % (block + 1) < block { word(at - at / (block + 1)) } else { 0 };
        let (count, stride) = (words / block, block + 1);
        Strided {
            data: (0..count * stride).map(place).collect::<Vec<usize>>(),
            first: 0,
            count,
            block,
            stride,
        }
    };
    let data = (t.rank() == from).then(|| laid(8, &|index| index));
    let room = (t.rank() == to).then(|| laid(16, &|_| usize::MAX));
    t.world.barrier()?;

    peak_memory();
    let before = peak_memory();
    let send = data.map(|data| t.world.isend(data, to, 0)).transpose()?;
    let received = room.map(|room| t.world.irecv(room, from, 0)?.wait()).transpose()?;
    let _sent = send.map(|send| send.wait()).transpose()?;
    let extra = peak_memory().saturating_sub(before);
    assert!(extra < 16 << 10, "it took {extra} KiB");
    if let Some((_, buffer)) = received {
        assert!(buffer.data.chunks(17).flat_map(|block| &block[..16]).copied().eq(0..words));
    }
    Ok(())
}
