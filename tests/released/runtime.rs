//! Partitioned sends, recovery, progress, pools and the conveniences of the safe tiers.

use std::ops::Range;
use std::time::Duration;

use pml::backend::{Description, WireUp};
use pml::bootstrap::Placement;
use pml::one_sided::Handling;
use pml::raw::{Buffer, Pool, Queue};
use pml::*;
use static_assertions::assert_impl_all;

use crate::raw::Engine;
use crate::{Data, fields, has};

type Again<'a> = ScopedPersistent<'a, Data>;
type Ranges = [Range<usize>; 2];

assert_impl_all!(Partition<'static, u8, Fabric, Shared>: Send, std::ops::DerefMut<Target = [u8]>);

fields! {
    Agreed { flags: u32, unacknowledged: Option<Rank> }
    Description { wire_up: WireUp }
}

has! {
    <Comm>::psend_init => fn(&Comm, Data, usize, Dest, Tag) -> Result<PartitionedSend<u8>, Failed<Data>>;
    <Comm>::precv_init => fn(&Comm, Data, usize, Source, Tag) -> Result<PartitionedRecv<u8>, Failed<Data>>;
    PartitionedSend::start => fn(&mut PartitionedSend<u8>) -> Result<()>;
    |send| send.partitions().next() => fn(&mut PartitionedSend<u8>) -> Option<Partition<'_, u8>>;
    PartitionedSend::wait => fn(&mut PartitionedSend<u8>) -> Result<Status>;
    PartitionedSend::test => fn(&mut PartitionedSend<u8>) -> Result<Option<Status>>;
    PartitionedSend::buffer_mut => fn(&mut PartitionedSend<u8>) -> Result<&mut [u8]>;
    Partition::index => fn(&Partition<'static, u8>) -> usize;
    Partition::ready => fn(Partition<'static, u8>);
    PartitionedRecv::start => fn(&mut PartitionedRecv<u8>) -> Result<()>;
    PartitionedRecv::arrived => fn(&PartitionedRecv<u8>, usize) -> Result<Option<&[u8]>>;
    PartitionedRecv::wait => fn(&mut PartitionedRecv<u8>) -> Result<Status>;
    PartitionedRecv::test => fn(&mut PartitionedRecv<u8>) -> Result<Option<Status>>;
    PartitionedRecv::buffer_mut => fn(&mut PartitionedRecv<u8>) -> Result<&mut [u8]>;
    Engine::psend_init => unsafe fn(&mut Engine, Queue, Buffer, usize, Dest, Tag) -> Result<raw::Request>;
    Engine::precv_init => unsafe fn(&mut Engine, Queue, Buffer, usize, Source, Tag) -> Result<raw::Request>;
    Engine::pready => fn(&mut Engine, raw::Request, Range<usize>) -> Result<()>;
    Engine::parrived => fn(&mut Engine, raw::Request, usize) -> Result<bool>;
    <Pml>::pready_raw => unsafe fn(&Pml, raw::Request, Range<usize>) -> Result<()>;

    || Error::Revoked => fn() -> Error;
    <Comm>::revoke => fn(&Comm) -> Result<()>;
    <Comm>::is_revoked => fn(&Comm) -> Result<bool>;
    <Comm>::agree => fn(&Comm, u32) -> Result<Agreed>;
    <Comm>::shrink => fn(&Comm) -> Result<Comm>;
    <Comm>::acknowledge_failures => fn(&Comm) -> Result<Vec<Rank>>;
    <Pml>::set_death_handler => fn(&Pml, fn(&mut Handling<'_>, Peer));
    Handling::revoke => fn(&mut Handling<'static>, Queue) -> Result<()>;
    Engine::revoke => fn(&mut Engine, Queue) -> Result<()>;
    Engine::is_revoked => fn(&mut Engine, Queue) -> Result<bool>;
    Engine::iagree => unsafe fn(&mut Engine, Queue, *mut u32) -> Result<raw::Request>;
    Engine::dead_ranks => fn(&mut Engine, Queue) -> Result<Vec<Rank>>;
    Engine::acknowledge_failures => fn(&mut Engine, Queue, usize) -> Result<usize>;
    Engine::set_death_handler => fn(&mut Engine, fn(&mut Engine, Peer));

    CoreConfig::with_progress_thread => fn(CoreConfig, bool) -> CoreConfig;
    CoreConfig::has_progress_thread => fn(&CoreConfig) -> bool;
    <Pml>::add_hook => fn(&Pml, fn() -> Activity) -> HookId;
    <Pml<Fabric, Shared>>::add_hook => fn(&Pml<Fabric, Shared>, fn() -> Activity) -> HookId;
    <Pml>::remove_hook => fn(&Pml, HookId);
    <Pml>::wait_for_freed_raw => fn(&Pml, fn(Queue) -> bool);
    [WireUp::Together, WireUp::AtStart, WireUp::OnFirstUse] => [WireUp; 3];
    |placement| placement.hosts => fn(Placement) -> u32;

    Engine::attach_pool => unsafe fn(&mut Engine, Option<Buffer>) -> Result<Pool>;
    Engine::use_pool => fn(&mut Engine, Queue, Option<Pool>) -> Result<()>;
    Engine::flush_pool => fn(&mut Engine, Option<Pool>) -> raw::Request;
    Engine::detach_pool => fn(&mut Engine, Pool) -> raw::Request;
    Buffer::copy_to => unsafe fn(Buffer, Buffer);

    Rank::at => fn(usize) -> Rank;
    Rank::index => fn(Rank) -> usize;
    <Comm>::is_rank => fn(&Comm, Rank) -> bool;
    <Comm>::recv_value => fn(&Comm, Source, TagFilter) -> Result<(Status, f64)>;
    |comm| comm.try_scope(|_| Ok(0)) => fn(&Comm) -> Result<u8, Box<dyn std::error::Error>>;
    <Scope>::send_init => for<'a> fn(&'a Scope<'static>, Data, Dest, Tag) -> Result<Again<'a>, Failed<Data>>;
    <Scope>::send_init_as => for<'a> fn(&'a Scope<'static>, Mode, Data, Dest, Tag) -> Result<Again<'a>, Failed<Data>>;
    <Scope>::recv_init => for<'a> fn(&'a Scope<'static>, Data, Source, TagFilter) -> Result<Again<'a>, Failed<Data>>;
    Again::start => fn(&mut Again<'static>) -> Result<()>;
    Again::start_all => fn(&mut [Again<'static>]) -> Result<()>;
    Again::wait => fn(&mut Again<'static>) -> Result<Status>;
    Again::wait_timeout => fn(&mut Again<'static>, Duration) -> Result<Option<Status>>;
    Again::test => fn(&mut Again<'static>) -> Result<Option<Status>>;
    Again::cancel => fn(&Again<'static>) -> Result<()>;
    Again::is_active => fn(&Again<'static>) -> bool;
    Again::buffer => for<'a> fn(&'a Again<'static>) -> Result<&'a Data>;
    Again::buffer_mut => for<'a> fn(&'a mut Again<'static>) -> Result<&'a mut Data>;
    Again::into_buffer => fn(Again<'static>) -> Result<Data, Again<'static>>;
    Subarray::new => fn(&'static [u8], [usize; 2]) -> Result<Subarray<'static, u8, 2>>;
    Subarray::part => fn(Subarray<'static, u8, 2>, Ranges) -> Result<Subarray<'static, u8, 2>>;
    Subarray::shape => fn(&Subarray<'static, u8, 2>) -> [usize; 2];
    SubarrayMut::new => fn(&'static mut [u8], [usize; 2]) -> Result<SubarrayMut<'static, u8, 2>>;
    SubarrayMut::shape => fn(&SubarrayMut<'static, u8, 2>) -> [usize; 2];
    SubarrayMut::into_parts => fn(SubarrayMut<'static, u8, 2>, [Ranges; 3]) -> Result<[SubarrayMut<'static, u8, 2>; 3]>;
    SubarrayMut::into_shared => fn(SubarrayMut<'static, u8, 2>) -> Subarray<'static, u8, 2>;
    <Comm>::send_serialized => fn(&Comm, &String, Dest, Tag) -> Result<()>;
    <Comm>::recv_serialized => fn(&Comm, usize, Source, TagFilter) -> Result<(Status, String)>;
}

#[cfg(feature = "shm")]
has! {
    backend::paired => fn(Fabric, &Config, Placement) -> Result<Fabric>;
}

fn has_both_directions<T: Pack + Unpack + 'static>(data: &mut T) -> Result<raw::Layout> {
    raw::Layout::packing_and_unpacking(data)
}
