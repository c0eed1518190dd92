//! Peers come and go, and finalizing loses nothing silently.

#![forbid(unsafe_code)]

use pml_core::backend::Backend;
use pml_core::raw::Address;
use pml_core::{Context, Error, Mode, Result, Tag};

use crate::scene::{assert_message, complete, pattern};
use crate::trial::Trial;

pub(crate) fn adding_a_known_peer_changes_nothing_and_a_member_cannot_be_removed<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let ours = t.world.peers()[t.rank() as usize];
    t.raw(|engine, _| {
        let address = engine.address();
        assert_eq!(engine.add_peers(&[address.clone(), address]), Ok(vec![ours, ours]));
        assert_eq!(engine.remove_peers(&[ours]), Err(Error::PeerInUse(ours)));
    });
    t.world.barrier()
}

pub(crate) fn finalizing_delivers_to_the_receives_that_are_still_posted<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let ((left, right), sizes) = (t.neighbours(), t.sizes());
    let recvs = sizes
        .iter()
        .cycle()
        .take(2 * sizes.len())
        .map(|&len| Ok(t.world.irecv(vec![0_u8; len], left, 0)?))
        .collect::<Result<Vec<_>>>()?;
    let in_vain = t.world.irecv(vec![0_u8], left, 1)?;
    t.pml().attach_growing()?;
    for mode in [Mode::Standard, Mode::Buffered] {
        sizes.iter().try_for_each(|&len| {
            Ok::<(), Error>(t.world.isend_as(mode, pattern(len, len), right, 0).map(drop)?)
        })?;
    }

    assert_eq!(t.finalize()?.total(), 0);
    for (recv, &len) in recvs.into_iter().zip(sizes.iter().cycle()) {
        let (status, buffer) = recv.wait()?;
        assert_message((status, &buffer), left, 0, (len, len));
    }
    assert!(in_vain.wait()?.0.is_cancelled());
    assert_eq!(t.world.send(&[0_u8], right, 0), Err(Error::Finalized));
    Ok(())
}

pub(crate) fn finalizing_reports_what_nobody_received_and_does_not_hang_on_it<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let ((left, right), sizes) = (t.neighbours(), t.sizes());
    let mut expected = Vec::new();
    for (tag, mode) in [(0, Mode::Standard), (1, Mode::Synchronous)] {
        for &len in &sizes {
            drop(t.world.isend_as(mode, pattern(0, len), right, tag)?);
            expected.push((Tag(tag), len));
        }
    }
    // Neither a message that was only probed, nor one whose receive was dropped, has been received.
    let probed = t.world.mprobe(left, 1)?;
    t.world.probe(left, 0)?;
    drop(t.world.irecv(vec![0_u8; sizes[0]], left, 0)?);

    let report = t.finalize()?;
    assert!(report.unreceived().iter().all(|lost| (lost.context, lost.source) == (t.world.context(), left)));
    let mut reported: Vec<(Tag, usize)> =
        report.unreceived().iter().map(|lost| (lost.tag, lost.bytes)).collect();
    reported.sort_unstable();
    assert_eq!(reported, expected);
    assert_eq!(probed.recv(&mut [0_u8]), Err(Error::Finalized));
    Ok(())
}

pub(crate) fn finalizing_counts_a_flood_that_nobody_received<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let (count, (_, right)) = (t.rounds(5000, 100_000), t.neighbours());
    (0..count).try_for_each(|n| Ok::<(), Error>(t.world.isend(vec![n], right, 0).map(drop)?))?;
    assert_eq!(t.finalize()?.total(), count as u64);
    Ok(())
}

pub(crate) fn the_embedder_opens_and_reuses_a_context_of_its_own<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let (pml, size) = (t.pml(), t.world.size());
    let sends = (0..size).map(|rank| Ok(t.world.isend(pml.address().as_bytes().to_vec(), rank, 0)?));
    let sends = sends.collect::<Result<Vec<_>>>()?;
    let members = (0..size).rev().map(|rank| Ok(Address::from_bytes(t.world.recv_vec(1 << 20, rank, 0)?.1)));
    let members = members.collect::<Result<Vec<Address>>>()?;
    complete(sends)?;

    let (ours, theirs) = (Context(1), t.side.context());
    assert_eq!(pml.connect(theirs, &members).err(), Some(Error::ContextNotReserved(theirs)));
    assert!(matches!(pml.connect(ours, &[]), Err(Error::Address(_))));
    for _ in 0..3 {
        let (reversed, mut mirror) = (pml.connect(ours, &members)?, [0]);
        assert_eq!(pml.connect(ours, &members).err(), Some(Error::ContextInUse(ours)));
        reversed.sendrecv((&[t.rank()], t.rank(), 0), (&mut mirror, t.rank(), 0))?;
        assert_eq!([reversed.rank().0, mirror[0]], [size - 1 - t.rank(); 2]);
        reversed.disconnect()?;
    }
    Ok(())
}
