//! Revoking, agreeing and shrinking, while every rank lives.

#![forbid(unsafe_code)]

use pml_core::backend::Backend;
use pml_core::collective::{Collective, InPlace, Sum};
use pml_core::{Comm, Error, Mode, Result, Source};

use crate::trial::Trial;

const REVOKED: Result<()> = Err(Error::Revoked);

fn assert_works<B: Backend>(comm: &Comm<B>) -> Result<()> {
    let mut count = [1];
    comm.allreduce(InPlace, &mut count, Sum)?;
    assert_eq!((count, comm.is_revoked()?), ([comm.size()], false));
    Ok(())
}

/// What a revoked communicator has thrown away is reported as unreceived.
fn finalize<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    t.finalize().map(drop)
}

pub(crate) fn revoking_ends_what_is_pending_and_what_follows_on_every_rank<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    let (comm, (left, right)) = (t.world.dup()?, t.neighbours());
    let is_revoker = t.rank() == t.world.size() - 1;
    let recvs = [comm.irecv(vec![0_u8], left, 0)?, comm.irecv(vec![0_u8], Source::Any, 0)?];
    let sends = [8, 300_000].map(|len| comm.isend_as(Mode::Synchronous, vec![0_u8; len], right, 1));
    let barrier = (!is_revoker).then(|| comm.start(Collective::barrier())).transpose()?;
    let mut partitioned = comm.precv_init(vec![0_u8; 2], 2, left, 0)?;
    let mut unready = comm.psend_init(vec![0_u8; 2], 2, right, 0)?;
    partitioned.start().and(unready.start())?;
    t.side.barrier()?;
    match is_revoker {
        true => comm.revoke()?,
        false => assert_eq!(comm.probe(left, 2).map(drop), REVOKED),
    }
    assert!(comm.is_revoked()?);
    for recv in recvs {
        assert_eq!(recv.wait().map(drop).map_err(Error::from), REVOKED);
    }
    assert!(barrier.is_none_or(|barrier| barrier.wait().map(drop).map_err(Error::from) == REVOKED));
    assert_eq!(partitioned.wait().map(drop), REVOKED);
    assert_eq!(
        std::iter::repeat_with(|| unready.test()).find_map(Result::transpose).unwrap().map(drop),
        REVOKED
    );
    for send in sends {
        assert_eq!(send?.wait().map(drop).map_err(Error::from), REVOKED);
    }
    let later = [
        comm.send(&[0_u8], right, 0),
        comm.recv(&mut [0_u8], left, 1).map(drop),
        comm.iprobe(left, 1).map(drop),
        comm.barrier(),
        comm.dup().map(drop),
    ];
    assert_eq!(later, [REVOKED; 5]);
    comm.revoke().and(assert_works(&t.world))?;
    drop((partitioned, unready, comm));
    finalize(t)
}

pub(crate) fn all_agree_on_the_and_of_their_flags_revoked_or_not<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let comm = t.world.dup()?;
    let flags = |rank: u32, round: u32| !(1 << ((rank + round) % 32));
    for round in 0..20 {
        if (round, t.rank()) == (10, 0) {
            comm.revoke()?;
        }
        let (agreed, all) =
            (comm.agree(flags(t.rank(), round))?, (0..comm.size()).map(|rank| flags(rank, round)));
        assert_eq!((agreed.flags, agreed.unacknowledged), (all.fold(!0, |all, flags| all & flags), None));
    }
    assert_eq!(comm.acknowledge_failures()?, []);
    Ok(())
}

pub(crate) fn a_revoked_communicator_shrinks_to_one_that_works<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    let mut comm = t.world.split(Some(0), -(t.rank() as i32))?.expect("it has a color");
    for revoker in (0..t.world.size()).cycle().take(4) {
        // The others may not have it yet.
        if t.rank() == revoker {
            comm.revoke()?;
        }
        assert_eq!(comm.barrier(), REVOKED);
        let shrunk = comm.shrink()?;
        assert_eq!((shrunk.rank(), shrunk.peers()), (comm.rank(), comm.peers()));
        comm = shrunk;
    }
    assert_works(&comm).and_then(|()| finalize(t))
}
