//! The kinds of memory that a buffer may be in. An adapter pins a buffer's pages, and a library remembers that it has.

use std::io::{Read, pipe};

use pml_core::backend::Backend;
use pml_core::{Error, Pieces, Result};

use super::modes::modes;
use crate::mapping::{CONSTANT, Mapping};
use crate::scene::{Scene, Timing};
use crate::trial::Trial;

/// From where copying stops paying, to past where every fabric waits for the receive.
const SIZES: [usize; 5] = [400, 2049, 20_000, 200_000, CONSTANT.len()];

/// Sends `data` in every mode, blocking and not.
fn send_in_every_way<B: Backend>(s: &Scene<'_, B>, data: &[u8]) -> Result<()> {
    let world = &s.trial.world;
    for &mode in modes(s) {
        for blocks in [false, true].into_iter().filter(|&blocks| !blocks || s.timing == Timing::Expected) {
            let received = world.try_scope(|scope| {
                let send = || match blocks {
                    true => world.send_as(mode, data, s.to, 0).map(|()| None),
                    false => Ok(Some(scope.isend_as(mode, data, s.to, 0)?)),
                };
                let (send, recv) = s.start(send, || s.irecv(0))?;
                send.flatten().map(|send| send.wait()).transpose()?;
                Ok::<_, Error>(recv.map(|recv| recv.wait()).transpose()?)
            })?;
            assert!(received.is_none_or(|(_, bytes)| bytes == data), "{mode:?}, blocking: {blocks}");
        }
    }
    Ok(())
}

pub(crate) fn constants_and_read_only_pages_can_be_sent_in_every_mode<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    t.pml().attach_growing()?;
    t.scenes_of(&SIZES, &[Timing::Expected, Timing::Unexpected], |s| {
        let pieces = Pieces(vec![&CONSTANT[..100], &CONSTANT[100..s.size]]);
        let (send, recv) = s.start(|| Ok(t.world.isend(pieces, s.to, 0)?), || s.irecv(0))?;
        send.map(|send| send.wait()).transpose()?;
        assert!(
            recv.map(|recv| recv.wait()).transpose()?.is_none_or(|(_, bytes)| bytes == CONSTANT[..s.size])
        );
        send_in_every_way(s, &CONSTANT[..s.size])?;
        send_in_every_way(s, Mapping::read_only(&s.data(1)).as_ref())
    })
}

/// Moves message `seed` from one rank's mapping to the other's.
fn transfer<B: Backend>(s: &Scene<'_, B>, [from, into]: &mut [Mapping; 2], seed: usize) -> Result<()> {
    from.bytes_mut().copy_from_slice(&s.data(seed));
    s.trial.world.try_scope(|scope| {
        let (send, recv) = s.start(
            || Ok(scope.isend(from.as_ref(), s.to, 0)?),
            || Ok(scope.irecv(into.bytes_mut(), s.from, 0)?),
        )?;
        send.map(|send| send.wait()).transpose()?;
        recv.map(|recv| recv.wait()).transpose()?.inspect(|(status, bytes)| s.check(*status, bytes, seed, 0));
        Ok(())
    })
}

pub(crate) fn new_pages_at_an_old_address_are_the_ones_used<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    t.scenes_of(&SIZES, &[Timing::Expected], |s| {
        let mut mappings = [0, 1].map(|_| Mapping::of(&s.data(0)));
        (1..4).try_for_each(|seed| {
            transfer(s, &mut mappings, seed).map(|()| mappings.iter_mut().for_each(Mapping::renew))
        })
    })
}

/// While the child lives, the parent's first write to a page gives it a copy.
pub(crate) fn buffers_stay_the_parents_when_it_forks<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    t.scenes_of(&SIZES[2..], &[Timing::Expected], |s| {
        let mut mappings = [0, 1].map(|_| Mapping::of(&s.data(0)));
        transfer(s, &mut mappings, 1)?;
        let (mut end, alive) = pipe().expect("there are descriptors");
        // SAFETY: the child makes only system calls.
        let child = unsafe { libc::fork() };
        if child == 0 {
            drop(alive);
            let _ = end.read(&mut [0]);
            // SAFETY: it runs nothing of the parent's.
            unsafe { libc::_exit(0) };
        }
        mappings[1].bytes_mut().fill(0);
        let moved = transfer(s, &mut mappings, 2);
        drop(alive);
        // SAFETY: it asks for no status.
        assert_eq!(unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) }, child);
        moved
    })
}
