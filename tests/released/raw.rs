//! The raw tier.

use std::collections::BTreeMap;
use std::time::Duration;

use pml::backend::Description;
use pml::one_sided::{Access, ActiveMessage, Descriptor, Fragment, Reach};
use pml::raw::{Address, Buffer, Completion, Layout, Message, Queue, Region, Remote, Request};
use pml::*;
use static_assertions::assert_impl_all;

use crate::{Data, fields, has};

pub(crate) type Engine = raw::Engine<Fabric>;

has! {
    Buffer::EMPTY => Buffer;
    Message::NULL => Message;
    Request::NULL => Request;
    Address::from_bytes => fn(Vec<u8>) -> Address;
    Address::as_bytes => fn(&Address) -> &[u8];
    Buffer::new => fn(*mut u8, usize) -> Buffer;
    Buffer::contiguous => fn(Buffer) -> Option<*mut u8>;
    Buffer::len => fn(Buffer) -> usize;
    Buffer::is_empty => fn(Buffer) -> bool;
    Buffer::pieces => unsafe fn(Buffer) -> Option<&'static [Buffer]>;
    Buffer::run_at => unsafe fn(Buffer, usize) -> Option<Buffer>;
    Buffer::pack => unsafe fn(Buffer, usize, &mut [u8]) -> usize;
    Buffer::unpack => unsafe fn(Buffer, usize, &[u8]) -> usize;
    Engine::set_handler => fn(&mut Engine, u8, fn(&mut Engine, ActiveMessage<'_>));
    Engine::send_active => unsafe fn(&mut Engine, Peer, u8, &[u8], Buffer) -> Result<()>;
    Engine::fragment => fn(&mut Engine, &[u8], usize) -> Result<Fragment>;
    Engine::send_fragment => fn(&mut Engine, Peer, u8, Fragment) -> Result<()>;
    Engine::attach => unsafe fn(&mut Engine, Buffer) -> Result<()>;
    Engine::attach_growing => fn(&mut Engine) -> Result<()>;
    Engine::detach => fn(&mut Engine) -> Option<Buffer>;
    Engine::is_dead => fn(&Engine, Peer) -> bool;
    Engine::finalize => fn(&mut Engine, fn(&mut dyn FnMut()) -> Result<()>) -> Result<Report>;
    Engine::counters => fn(&mut Engine) -> BTreeMap<&'static str, u64>;
    Engine::dump => fn(&mut Engine) -> Dump;
    Engine::new => fn(Fabric, &CoreConfig) -> Engine;
    Engine::description => fn(&Engine) -> Description;
    Engine::limits => fn(&Engine) -> Limits;
    Engine::set_crowded => fn(&mut Engine, bool);
    Engine::address => fn(&Engine) -> Address;
    Engine::add_peers => fn(&mut Engine, &[Address]) -> Result<Vec<Peer>>;
    Engine::reach => fn(&mut Engine, Peer) -> Result<Reach>;
    Engine::remove_peers => fn(&mut Engine, &[Peer]) -> Result<()>;
    Engine::send_init => unsafe fn(&mut Engine, Queue, Buffer, Dest, Tag, Mode) -> Result<Request>;
    Engine::recv_init => unsafe fn(&mut Engine, Queue, Buffer, Source, TagFilter) -> Result<Request>;
    Engine::start => fn(&mut Engine, Request) -> Result<()>;
    Engine::start_all => fn(&mut Engine, &[Request]) -> Result<()>;
    Engine::iprobe => fn(&mut Engine, Queue, Source, TagFilter) -> Result<Option<Status>>;
    Engine::probe => fn(&mut Engine, Queue, Source, TagFilter) -> Result<Status>;
    Engine::improbe => fn(&mut Engine, Queue, Source, TagFilter) -> Result<Option<(Message, Status)>>;
    Engine::mprobe => fn(&mut Engine, Queue, Source, TagFilter) -> Result<(Message, Status)>;
    Engine::mrecv => unsafe fn(&mut Engine, Message, Buffer) -> Result<Status>;
    Engine::imrecv => unsafe fn(&mut Engine, Message, Buffer) -> Result<Request>;
    Engine::discard => fn(&mut Engine, Message) -> Result<()>;
    Engine::progress => fn(&mut Engine) -> Result<Activity>;
    Engine::set_hook => fn(&mut Engine, fn(&mut Engine) -> Activity);
    Engine::notify => fn(&mut Engine, Request, u64) -> Result<()>;
    Engine::completion => fn(&mut Engine) -> Option<Completion>;
    Engine::close_queue => fn(&mut Engine, Queue) -> Result<Report>;
    Engine::open_queue => fn(&mut Engine, Context, Rank, Vec<Peer>) -> Result<Queue>;
    Engine::recv => unsafe fn(&mut Engine, Queue, Buffer, Source, TagFilter) -> Result<Status>;
    Engine::irecv => unsafe fn(&mut Engine, Queue, Buffer, Source, TagFilter) -> Result<Request>;
    Engine::sendrecv => unsafe fn(&mut Engine, Queue, (Buffer, Dest, Tag), (Buffer, Source, TagFilter)) -> Result<Status>;
    Engine::register => unsafe fn(&mut Engine, Buffer, Access) -> Result<Region>;
    Engine::allocate => fn(&mut Engine, usize, Access) -> Result<Region>;
    Engine::descriptor => fn(&Engine, Region) -> Result<Descriptor>;
    Engine::memory => fn(&Engine, Region) -> Result<Buffer>;
    Engine::deregister => fn(&mut Engine, Region) -> Result<()>;
    Engine::send => unsafe fn(&mut Engine, Queue, Buffer, Dest, Tag, Mode) -> Result<()>;
    Engine::isend => unsafe fn(&mut Engine, Queue, Buffer, Dest, Tag, Mode) -> Result<Request>;
    Engine::wait_all => fn(&mut Engine, &mut [Request], fn(usize, Result<Status>));
    Engine::test_all => fn(&mut Engine, &mut [Request], fn(usize, Result<Status>)) -> bool;
    Engine::wait_any => fn(&mut Engine, &mut [Request]) -> Option<(usize, Result<Status>)>;
    Engine::test_any => fn(&mut Engine, &mut [Request]) -> Option<(usize, Result<Status>)>;
    Engine::wait_some => fn(&mut Engine, &mut [Request], fn(usize, Result<Status>)) -> usize;
    Engine::test_some => fn(&mut Engine, &mut [Request], fn(usize, Result<Status>)) -> usize;
    Engine::open_remote => unsafe fn(&mut Engine, &Descriptor) -> Result<Remote>;
    Engine::close_remote => fn(&mut Engine, Remote) -> Result<()>;
    Engine::put => unsafe fn(&mut Engine, Remote, usize, Buffer) -> Result<Request>;
    Engine::get => unsafe fn(&mut Engine, Remote, usize, Buffer) -> Result<Request>;
    Engine::flush => fn(&mut Engine, Remote) -> Result<Request>;
    Engine::wait => fn(&mut Engine, Request) -> Result<Status>;
    Engine::complete_quickly => fn(&mut Engine, Request) -> Option<Status>;
    Engine::wait_timeout => fn(&mut Engine, Request, Duration) -> Result<Option<Status>>;
    Engine::test => fn(&mut Engine, Request) -> Result<Option<Status>>;
    Engine::peek => fn(&mut Engine, Request) -> Option<Result<Status>>;
    Engine::cancel => fn(&mut Engine, Request) -> Result<()>;
    Engine::free => fn(&mut Engine, Request) -> Result<()>;
    Engine::free_with => fn(&mut Engine, Request, Data) -> Result<()>;
    Engine::is_active => fn(&Engine, Request) -> bool;
    Layout::contiguous => fn(*mut u8, usize) -> Layout;
    Layout::pieces => fn(Vec<Buffer>) -> Result<Layout>;
    Layout::strided => fn(*mut u8, usize, usize, isize) -> Result<Layout>;
    Layout::packing => fn(&dyn Pack) -> Result<Layout>;
    Layout::unpacking => fn(&mut dyn Unpack) -> Result<Layout>;
    Layout::buffer => fn(&Layout) -> Buffer;
    Request::index => fn(Request) -> usize;
    Request::to_bits => fn(Request) -> u64;
    Request::from_bits => fn(u64) -> Request;
}

fields! { Completion { word: u64, result: Result<Status> } }

assert_impl_all!(Engine: Send);
assert_impl_all!(Buffer: Copy, Send, Sync, From<&'static [u8]>, From<&'static mut [u8]>);
assert_impl_all!((Message, Queue, Region, Remote, Request): Copy, Eq, std::hash::Hash, Send, Sync);
