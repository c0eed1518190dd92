//! Collectives, on both tiers.

use std::ops::Range;

use pml::collective::*;
use pml::raw::{self, Buffer, Queue, Reduction};
use pml::{
    Comm, Dest, Duplicating, Failed, Persistent, Pml, Rank, Request, Result, Scope, Scoped, ScopedPersistent,
    Tag,
};
use static_assertions::assert_impl_all;

use crate::raw::Engine;
use crate::{Data as Bytes, has};

type Described = Collective<Bytes, Bytes>;
type Both = (Bytes, Bytes);

/// Each is a blocking call, and a description for the other forms.
macro_rules! in_each_form {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        has! {$(
            <Comm>::$name => fn(&Comm, Bytes, &mut Bytes $(, $type)*) -> Result<()>;
            <Comm>::$name => fn(&Comm, InPlace, &mut [u8] $(, $type)*) -> Result<()>;
            Described::$name => fn(Bytes, Bytes $(, $type)*) -> Described;
        )*}
    };
}

in_each_form! {
    gather(root: Rank);
    gatherv(blocks: &[usize], root: Rank);
    scatter(root: Rank);
    scatterv(blocks: &[Range<usize>], root: Rank);
    allgather();
    allgatherv(blocks: &[usize]);
    alltoall();
    alltoallv(sent: &[usize], received: &[usize]);
    neighbour_alltoall(destinations: &[Dest], sources: &[Dest]);
    neighbour_alltoallv(destinations: &[Dest], sent: &[usize], sources: &[Dest], received: &[usize]);
    reduce(with: Sum, root: Rank);
    allreduce(with: fn(u8, u8) -> u8);
    reduce_scatter(with: Commutative<fn(u8, u8) -> u8>);
    reduce_scatterv(counts: &[usize], with: Max);
    scan(with: Min);
    exclusive_scan(with: Product);
}

assert_impl_all!(And: Operator<u8>);
assert_impl_all!(Or: Operator<u8>);
assert_impl_all!(Xor: Operator<u8>);
assert_impl_all!(Bytes: Contiguous, Data<u8>);

has! {
    <usize as Block>::after => fn(&usize, usize) -> Range<usize>;
    <Sum as Operator<f64>>::reduction => fn(Sum) -> Reduction;
    Collective::barrier => fn() -> Collective<InPlace, [u8; 0]>;
    Collective::broadcast => fn(Bytes, Rank) -> Collective<InPlace, Bytes>;
    <Comm>::broadcast => fn(&Comm, &mut Bytes, Rank) -> Result<()>;
    <Comm>::allreduce_value => fn(&Comm, f64, Sum) -> Result<f64>;
    <Comm>::start => fn(&Comm, Described) -> Result<Request<Both>, Failed<Both>>;
    <Comm>::init => fn(&Comm, Described) -> Result<Persistent<Both>, Failed<Both>>;
    <Scope>::start => for<'a> fn(&'a Scope<'static>, Described) -> Result<Scoped<'a, Both>, Failed<Both>>;
    <Scope>::init => for<'a> fn(&'a Scope<'static>, Described) -> Result<ScopedPersistent<'a, Both>, Failed<Both>>;
    <Comm>::idup => fn(&Comm) -> Result<Duplicating>;
    <Comm>::split_by_host => fn(&Comm) -> Result<Comm>;
    <Duplicating>::wait => fn(Duplicating) -> Result<Comm>;
    <Duplicating>::test => fn(Duplicating) -> Result<Result<Comm>, Duplicating>;
    <Duplicating>::raw_request => fn(&Duplicating) -> raw::Request;

    Reduction::new => fn(fn(u8, u8) -> u8) -> Reduction;
    Reduction::of_bytes => fn(usize, fn(&[u8], &mut [u8])) -> Reduction;
    Reduction::commutative => fn(Reduction) -> Reduction;
    Reduction::apply => fn(&Reduction, &[u8], &mut [u8]);
    <Pml>::collective_raw => unsafe fn(&Pml, Queue, &raw::Collective, Option<Buffer>, Buffer) -> Result<()>;
    Engine::collective => unsafe fn(&mut Engine, Queue, &raw::Collective, Option<Buffer>, Buffer) -> Result<()>;
    Engine::icollective => unsafe fn(&mut Engine, Queue, &raw::Collective, Option<Buffer>, Buffer) -> Result<raw::Request>;
    Engine::collective_init => unsafe fn(&mut Engine, Queue, &raw::Collective, Option<Buffer>, Buffer) -> Result<raw::Request>;
    Engine::icollective_among => unsafe fn(&mut Engine, Queue, &[Rank], Tag, &raw::Collective, Option<Buffer>, Buffer) -> Result<raw::Request>;
}

fn each_raw_collective(
    root: Rank,
    blocks: Option<Vec<Range<usize>>>,
    ranks: Vec<Option<Rank>>,
    with: Reduction,
) -> [raw::Collective; 13] {
    use raw::Collective::*;
    let (blocks, with) = (|| blocks.clone(), || with.clone());
    [
        Barrier,
        Broadcast { root },
        Gather { root, blocks: blocks() },
        Scatter { root, blocks: blocks() },
        Allgather { blocks: blocks() },
        Alltoall { sent: blocks(), received: blocks() },
        NeighbourAlltoall { destinations: ranks.clone(), sent: blocks(), sources: ranks, received: blocks() },
        Reduce { root, with: with() },
        Allreduce { with: with() },
        ReduceScatter { blocks: blocks(), with: with() },
        Scan { with: with() },
        ExclusiveScan { with: with() },
        Between { border: root, what: Box::new(Barrier) },
    ]
}
