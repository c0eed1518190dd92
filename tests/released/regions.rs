//! Atomics, accumulates, layouts and the kinds of region.

use std::ops::Range;

use pml::collective::Sum;
use pml::one_sided::*;
use pml::raw::{self, Buffer, Reduction};
use pml::{Failed, Pml, Request, Result};

use crate::raw::Engine;
use crate::{Data, has};

type Started = Result<Request<Data>, Failed<Data>>;

has! {
    Access::ACCUMULATE => Access;
    Access::accumulates => fn(Access) -> bool;
    [Atomic::Add(0), Atomic::And(0), Atomic::Or(0), Atomic::Xor(0), Atomic::Swap(0), Atomic::CompareSwap { expected: 0, new: 0 }] => [Atomic<u32>; 6];
    Atomic::apply => unsafe fn(Atomic<u64>, *mut u64) -> u64;
    Descriptor::map => fn(&Descriptor) -> Result<Mapping>;
    Mapping::memory => fn(&Mapping) -> *mut [u8];
    RemoteLayout::from => fn(usize) -> RemoteLayout;
    RemoteLayout::from_iter => fn(Vec<Range<usize>>) -> RemoteLayout;
    RemoteLayout::default => fn() -> RemoteLayout;
    RemoteLayout::extend => fn(&mut RemoteLayout, Vec<Range<usize>>);
    RemoteLayout::strided => fn(usize, usize, usize, isize) -> RemoteLayout;

    <Pml>::allocate_shared => fn(&Pml, usize, Access) -> Result<Region>;
    <Pml>::set_accumulator => fn(&Pml, u16, Sum) -> Accumulator<u8>;
    <Pml>::set_local_handler => fn(&Pml, u8, fn(&mut Handling<'_>, ActiveMessage<'_>));
    <Remote>::put_at => fn(&Remote, RemoteLayout, Data) -> Started;
    <Remote>::get_at => fn(&Remote, RemoteLayout, Data) -> Started;
    <Remote>::atomic => fn(&Remote, usize, Atomic<i32>) -> Result<Request<()>>;
    <Remote>::fetch_atomic => fn(&Remote, usize, Atomic<u64>) -> Result<Request<[u64; 1]>>;
    <Remote>::accumulate => fn(&Remote, RemoteLayout, Accumulator<u8>, Data) -> Started;
    <Remote>::fetch_accumulate => fn(&Remote, usize, Accumulator<u8>, Data) -> Started;

    Engine::allocate_shared => fn(&mut Engine, usize, Access) -> Result<raw::Region>;
    Engine::register_dynamic => fn(&mut Engine, Access) -> Result<raw::Region>;
    Engine::attach_memory => unsafe fn(&mut Engine, raw::Region, Buffer) -> Result<()>;
    Engine::detach_memory => fn(&mut Engine, raw::Region, *const u8) -> Result<()>;
    Engine::sync_region => fn(&mut Engine, raw::Region) -> Result<()>;
    Engine::mapped => fn(&mut Engine, raw::Remote) -> Result<Option<*mut u8>>;
    Engine::set_accumulator => fn(&mut Engine, u16, Reduction, usize);
    Engine::put_at => unsafe fn(&mut Engine, raw::Remote, RemoteLayout, Buffer) -> Result<raw::Request>;
    Engine::get_at => unsafe fn(&mut Engine, raw::Remote, RemoteLayout, Buffer) -> Result<raw::Request>;
    Engine::atomic => unsafe fn(&mut Engine, raw::Remote, usize, Atomic<u64>, Buffer) -> Result<raw::Request>;
    Engine::accumulate => unsafe fn(&mut Engine, raw::Remote, RemoteLayout, u16, Buffer, Buffer) -> Result<raw::Request>;
}
