//! Buffers of elements, uninitialised memory, and messages of unknown length.

#![forbid(unsafe_code)]

use std::mem::MaybeUninit;

use pml_core::backend::Backend;
use pml_core::{Error, Pieces, Result, Source, Uninit, UninitVec};

use crate::scene::complete;
use crate::trial::Trial;

pub(crate) fn a_message_that_ends_inside_an_element_is_consumed_and_fails<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let (left, right) = t.neighbours();
    let sends = (0..5).map(|_| Ok(t.world.isend(vec![1_u8; 12], right, 0)?)).collect::<Result<Vec<_>>>()?;
    let mut persistent = t.world.recv_init(UninitVec::<u64>::with_capacity(2)?, left, 0)?;
    let errors = [
        t.world.recv(&mut [0_u64; 2], left, 0).err(),
        t.world.irecv(vec![0.0_f64; 9], left, 0)?.wait().err().map(Error::from),
        persistent.start().and_then(|()| persistent.wait()).err(),
        t.world.recv_vec::<u64>(9, left, 0).err(),
    ];
    for error in errors {
        assert!(
            matches!(error, Some(Error::PartialElement { status, element: 8 }) if status.bytes() == 12),
            "{error:?}"
        );
    }
    assert!(persistent.buffer()?.0.is_empty());
    let status = t.world.recv(&mut [0_u32; 4], left, 0)?;
    assert_eq!((status.count::<u32>(), status.count::<u64>()), (Some(3), None));
    complete(sends)
}

pub(crate) fn uninitialised_memory_shows_just_the_message<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let mut pieces = Pieces([2, 4, 2].map(|len| UninitVec::<u16>(Vec::with_capacity(len))).into());
    t.world.sendrecv((&[1_u16, 2, 3], t.rank(), 0), (&mut pieces, t.rank(), 0))?;
    assert!(pieces.0.iter().map(|piece| &piece.0[..]).eq([&[1, 2][..], &[3], &[]]));

    t.scenes(|s| {
        let (sends, recv) = s.start(
            || Ok([s.isend(0, 0)?, s.isend(1, 0)?]),
            || Ok(t.world.irecv(UninitVec::<u8>::with_capacity(s.size + 5)?, s.from, 0)?),
        )?;
        if let Some(recv) = recv {
            let (status, UninitVec(message)) = recv.wait()?;
            assert_eq!(message.len(), s.size);
            s.check(status, &message, 0, 0);

            let mut memory: Box<[MaybeUninit<u8>]> = Box::new_uninit_slice(s.size + 5);
            let mut buffer = Uninit::new(&mut memory);
            let (status, message) = (t.world.recv(&mut buffer, s.from, 0)?, buffer.into_message());
            assert_eq!(message.len(), s.size);
            s.check(status, message, 1, 0);
        }
        complete(sends.into_iter().flatten())
    })
}

pub(crate) fn uninitialised_memory_shows_nothing_after_a_truncation_or_a_cancel<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let send = t.world.isend(vec![1_u8; 100_000], t.rank(), 0)?;
    let failed = t.world.irecv(UninitVec(vec![7_u8; 50_000]), t.rank(), 0)?.wait().unwrap_err();
    assert!(matches!(failed.error, Error::Truncated { .. }) && failed.buffer.0.is_empty());
    let recv = t.world.irecv(failed.buffer, t.rank(), 0)?;
    recv.cancel()?;
    let (status, UninitVec(nothing)) = recv.wait()?;
    assert!(status.is_cancelled() && nothing.is_empty());
    complete([send])
}

pub(crate) fn a_message_of_unknown_length_arrives_up_to_the_cap<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    t.late_scenes(|s| {
        let sends = s.sender(|| Ok([t.world.isend(vec![0; s.size + 1], s.to, 0)?, s.isend(1, 0)?, s.isend(2, 0)?]))?;
        s.receiver(|| {
            let too_long = t.world.recv_vec::<u8>(s.size, s.from, 0).unwrap_err();
            assert!(matches!(too_long, Error::Truncated { status, capacity } if (status.bytes(), capacity) == (s.size + 1, s.size)));
            let (status, message) = t.world.recv_vec(s.size, s.from, 0)?;
            s.check(status, &message, 1, 0);
            let (status, UninitVec(message)) = t.world.mprobe(s.from, 0)?.irecv_vec(usize::MAX)?.wait()?;
            assert_eq!(message.capacity(), s.size);
            s.check(status, &message, 2, 0);
            Ok(())
        })?;
        complete(sends.into_iter().flatten())
    })?;
    assert_eq!(t.world.recv_vec::<u8>(0, Source::Null, 0)?.1, []);
    Ok(())
}
