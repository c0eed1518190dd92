//! Starting, the safe tiers, and the values that they share with the raw one.

use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::path::PathBuf;
use std::time::Duration;

use pml::backend::Description;
use pml::bootstrap::*;
use pml::one_sided::*;
use pml::raw::{Address, Layout, Queue};
use pml::*;
use static_assertions::assert_impl_all;

use crate::raw::Engine;
use crate::{Data, fields, has, required};

has! {
    init => fn() -> Result<Pml>;
    init_shared => fn() -> Result<Pml<Fabric, Shared>>;
    open => fn(&Config) -> Result<Pml>;
    open_with => fn(&Config, Box<dyn Bootstrap>) -> Result<Pml<Fabric, Shared>>;
    log_to_stderr => fn() -> Result<()>;
    detect => fn() -> Result<Box<dyn Bootstrap>>;
    abort => fn(i32) -> !;
    disconnect => fn();
    || Box::new(Solo::default()) => fn() -> Box<dyn Bootstrap>;
    testing::on_ranks => fn(usize, Duration, fn() -> Result<()>);
    [Access::READ, Access::WRITE, Access::READ_WRITE] => [Access; 3];
    [Activity::Idle, Activity::Busy] => [Activity; 2];
    [Dest::Rank(Rank(0)), Dest::Null] => [Dest; 2];
    [FabricKind::EmbeddedPortals, FabricKind::SystemPortals, FabricKind::Ucx] => [FabricKind; 3];
    [Mode::Standard, Mode::Synchronous, Mode::Buffered, Mode::Ready] => [Mode; 4];
    [Source::Rank(Rank(0)), Source::Any, Source::Null] => [Source; 3];
    [TagFilter::Tag(Tag(0)), TagFilter::Any] => [TagFilter; 2];
    FabricKind::ALL => &[FabricKind];
    Limits::LONGEST_BUFFERED => usize;
    Context => fn(u32) -> Context;
    Packed => fn(Custom) -> Packed<Custom>;
    Pieces => fn(Vec<Data>) -> Pieces<Data>;
    UninitVec => fn(Data) -> UninitVec<u8>;
    |data| Strided { data, first: 0, count: 0, block: 0, stride: 0 } => fn(Data) -> Strided<Data>;
    |Failed { error, buffer }| (error, buffer) => fn(Failed<Data>) -> (Error, Data);
    |comm| is_future::<Result<Message>>(comm.mprobe_async(0, 0)) => fn(&Comm);
    |request| is_future::<Result<Status>>(request.wait_async()) => fn(&mut Persistent<Data>);
    is_future::<Completed<Data>> => fn(Request<Data>);
    RequestSet::wait_all => fn(&mut Vec<Request<Data>>) -> Vec<Completed<Data>>;
    RequestSet::test_all => fn(&mut Vec<Scoped<'static, Data>>) -> Option<Vec<Completed<Data>>>;
    RequestSet::wait_any => fn(&mut [Persistent<Data>]) -> Option<(usize, Result<Status>)>;
    RequestSet::test_any => fn(&mut [&'static mut dyn AnyRequest]) -> Option<(usize, Result<Status>)>;
    RequestSet::wait_some => fn(&mut Vec<Request<Data>>) -> Vec<(usize, Completed<Data>)>;
    RequestSet::test_some => fn(&mut Vec<Request<Data>>) -> Vec<(usize, Completed<Data>)>;

    Access::only => fn(Access, Peer) -> Access;
    Access::reads => fn(Access) -> bool;
    Access::writes => fn(Access) -> bool;
    Access::peer => fn(Access) -> Option<Peer>;
    Activity::when => fn(bool) -> Activity;
    <Comm>::send => fn(&Comm, &Data, Dest, Tag) -> Result<()>;
    <Comm>::send_as => fn(&Comm, Mode, &Data, Dest, Tag) -> Result<()>;
    <Comm>::recv => fn(&Comm, &mut Data, Source, TagFilter) -> Result<Status>;
    <Comm>::recv_vec => fn(&Comm, usize, Source, TagFilter) -> Result<(Status, Vec<u8>)>;
    <Comm>::sendrecv => fn(&Comm, (&Data, Dest, Tag), (&mut Data, Source, TagFilter)) -> Result<Status>;
    <Comm>::barrier => fn(&Comm) -> Result<()>;
    <Comm>::rank => fn(&Comm) -> Rank;
    <Comm>::size => fn(&Comm) -> u32;
    <Comm>::context => fn(&Comm) -> Context;
    <Comm>::queue => fn(&Comm) -> Queue;
    <Comm>::peers => fn(&Comm) -> &[Peer];
    <Comm>::dead_ranks => fn(&Comm) -> Vec<Rank>;
    <Comm>::dup => fn(&Comm) -> Result<Comm>;
    <Comm>::split => fn(&Comm, Option<u32>, i32) -> Result<Option<Comm>>;
    <Comm>::close => fn(Comm) -> Result<Report>;
    <Comm>::disconnect => fn(Comm) -> Result<Report>;
    <Comm<Fabric, Shared>>::into_bootstrap => fn(Comm<Fabric, Shared>) -> Box<dyn Bootstrap>;
    <Comm>::probe => fn(&Comm, Source, TagFilter) -> Result<Status>;
    <Comm>::iprobe => fn(&Comm, Source, TagFilter) -> Result<Option<Status>>;
    <Comm>::mprobe => fn(&Comm, Source, TagFilter) -> Result<Message>;
    <Comm>::improbe => fn(&Comm, Source, TagFilter) -> Result<Option<Message>>;
    <Comm>::isend => fn(&Comm, Data, Dest, Tag) -> Result<Request<Data>, Failed<Data>>;
    <Comm>::isend_as => fn(&Comm, Mode, Data, Dest, Tag) -> Result<Request<Data>, Failed<Data>>;
    <Comm>::irecv => fn(&Comm, Data, Source, TagFilter) -> Result<Request<Data>, Failed<Data>>;
    <Comm>::send_init => fn(&Comm, Data, Dest, Tag) -> Result<Persistent<Data>, Failed<Data>>;
    <Comm>::send_init_as => fn(&Comm, Mode, Data, Dest, Tag) -> Result<Persistent<Data>, Failed<Data>>;
    <Comm>::recv_init => fn(&Comm, Data, Source, TagFilter) -> Result<Persistent<Data>, Failed<Data>>;
    <Comm>::collective_queue => fn(&Comm) -> (Queue, Tag);
    <Comm>::scope => fn(&'static Comm, fn(&Scope<'static>) -> Result<u8>) -> Result<u8>;
    Config::from_env => fn() -> Result<Config>;
    Config::from_file => fn(PathBuf) -> Result<Config>;
    Config::with_fabric => fn(Config, FabricKind) -> Config;
    Config::with_core => fn(Config, CoreConfig) -> Config;
    Config::core => fn(&Config) -> &CoreConfig;
    CoreConfig::with_senders => fn(CoreConfig, u32) -> CoreConfig;
    CoreConfig::with_reserved_contexts => fn(CoreConfig, u32) -> CoreConfig;
    Descriptor::bytes => fn(&Descriptor) -> usize;
    Descriptor::to_bytes => fn(&Descriptor) -> Vec<u8>;
    Descriptor::from_bytes => fn(&[u8]) -> Result<Descriptor>;
    Fabric::open => fn(FabricKind, &Config, Placement) -> Result<Fabric>;
    Fabric::agree => fn(&Config, &mut Job) -> Result<Fabric>;
    FabricKind::allowed_by => fn(&Config) -> Vec<FabricKind>;
    Fragment::payload_mut => fn(&mut Fragment) -> &mut [u8];
    Fragment::truncate => fn(&mut Fragment, usize);
    Handling::send_active => fn(&mut Handling<'static>, Peer, u8, &[u8], &Data) -> Result<()>;
    Handling::fragment => fn(&mut Handling<'static>, &[u8], usize) -> Result<Fragment>;
    Handling::send_fragment => fn(&mut Handling<'static>, Peer, u8, Fragment) -> Result<()>;
    Handling::read => fn(&Handling<'static>, raw::Region, usize, &mut [u8]) -> Result<()>;
    Handling::write => fn(&mut Handling<'static>, raw::Region, usize, &[u8]) -> Result<()>;
    Job::join => fn(Box<dyn Bootstrap>) -> Result<Job>;
    Job::exchange => fn(&mut Job, &[u8]) -> Result<Vec<Vec<u8>>>;
    Job::finish => fn(Job) -> Result<()>;
    Job::rank => fn(&Job) -> Rank;
    Job::size => fn(&Job) -> u32;
    Job::host => fn(&Job) -> String;
    Job::placement => fn(&Job) -> Placement;
    Job::local_size => fn(&Job) -> u32;
    Limits::charge => fn(usize) -> usize;
    <Message>::status => fn(&Message) -> Status;
    <Message>::recv => fn(Message, &mut Data) -> Result<Status>;
    <Message>::irecv => fn(Message, Data) -> Result<Request<Data>, Failed<Data>>;
    <Message>::recv_vec => fn(Message, usize) -> Result<(Status, Vec<u8>)>;
    <Message>::irecv_vec => fn(Message, usize) -> Result<Request<UninitVec<u8>>>;
    <Message>::into_raw => fn(Message) -> raw::Message;
    Peer::index => fn(Peer) -> usize;
    Persistent::start => fn(&mut Persistent<Data>) -> Result<()>;
    Persistent::start_all => fn(&mut [Persistent<Data>]) -> Result<()>;
    Persistent::wait => fn(&mut Persistent<Data>) -> Result<Status>;
    Persistent::wait_timeout => fn(&mut Persistent<Data>, Duration) -> Result<Option<Status>>;
    Persistent::test => fn(&mut Persistent<Data>) -> Result<Option<Status>>;
    Persistent::cancel => fn(&Persistent<Data>) -> Result<()>;
    Persistent::is_active => fn(&Persistent<Data>) -> bool;
    Persistent::buffer => fn(&Persistent<Data>) -> Result<&Data>;
    Persistent::buffer_mut => fn(&mut Persistent<Data>) -> Result<&mut Data>;
    Persistent::into_buffer => fn(Persistent<Data>) -> Result<Data, Persistent<Data>>;
    Placement::first_of => fn(u32) -> Placement;
    <Pml>::set_handler => fn(&Pml, u8, fn(&mut Handling<'_>, ActiveMessage<'_>));
    <Pml>::send_active => fn(&Pml, Peer, u8, &[u8], &Data) -> Result<()>;
    <Pml>::fragment => fn(&Pml, &[u8], usize) -> Result<Fragment>;
    <Pml>::send_fragment => fn(&Pml, Peer, u8, Fragment) -> Result<()>;
    <Pml>::wait_until => fn(&Pml, fn() -> bool) -> Result<()>;
    <Pml>::reach => fn(&Pml, Peer) -> Result<Reach>;
    <Pml>::start => fn(Fabric, Job, &CoreConfig) -> Result<Pml>;
    <Pml>::world => fn(&Pml) -> Comm;
    <Pml>::description => fn(&Pml) -> Description;
    <Pml>::limits => fn(&Pml) -> Limits;
    <Pml>::progress => fn(&Pml) -> Result<Activity>;
    <Pml>::counters => fn(&Pml) -> BTreeMap<&'static str, u64>;
    <Pml>::dump => fn(&Pml) -> Dump;
    <Pml>::attach => fn(&Pml, Vec<u8>) -> Result<(), Failed<Vec<u8>>>;
    <Pml>::attach_growing => fn(&Pml) -> Result<()>;
    <Pml>::detach => fn(&Pml) -> Option<Vec<u8>>;
    <Pml>::finalize => fn(Pml) -> Result<Report>;
    <Pml>::abort => fn(&Pml, i32) -> !;
    <Pml>::set_hook => fn(&Pml, fn() -> Activity);
    <Pml<Fabric, Shared>>::set_hook => fn(&Pml<Fabric, Shared>, fn() -> Activity);
    <Pml>::address => fn(&Pml) -> Address;
    <Pml>::connect => fn(&Pml, Context, &[Address]) -> Result<Comm>;
    <Pml>::assemble => fn(&Pml, &[Peer], fn(&mut [i64]) -> Result<()>) -> Result<Comm>;
    <Pml>::with_engine => unsafe fn(&Pml, fn(&mut Engine) -> u8) -> u8;
    <Pml>::wait_raw => fn(&Pml, raw::Request) -> Result<Status>;
    <Pml>::wait_for_any_raw => fn(&Pml, &[raw::Request]);
    <Pml>::first_finished_raw => fn(&Pml, &[raw::Request], bool) -> Option<usize>;
    <Pml>::engine_ptr => fn(&Pml) -> *mut Engine;
    <Pml>::allocate => fn(&Pml, usize, Access) -> Result<Region>;
    <Pml>::open_remote => unsafe fn(&Pml, &Descriptor) -> Result<Remote>;
    QueueDump::is_empty => fn(&QueueDump) -> bool;
    <Region>::descriptor => fn(&Region) -> &Descriptor;
    <Region>::id => fn(&Region) -> raw::Region;
    <Region>::read => fn(&Region, usize, &mut [u8]) -> Result<()>;
    <Region>::write => fn(&Region, usize, &[u8]) -> Result<()>;
    <Region>::deregister => fn(Region) -> Result<()>;
    <Remote>::put => fn(&Remote, usize, Data) -> Result<Request<Data>, Failed<Data>>;
    <Remote>::get => fn(&Remote, usize, Data) -> Result<Request<Data>, Failed<Data>>;
    <Remote>::flush => fn(&Remote) -> Result<Request<()>>;
    Report::unreceived => fn(&Report) -> &[Unreceived];
    Report::unhandled => fn(&Report) -> &[Unhandled];
    Report::total => fn(&Report) -> u64;
    Request::wait => fn(Request<Data>) -> Completed<Data>;
    Request::wait_timeout => fn(Request<Data>, Duration) -> Result<Completed<Data>, Request<Data>>;
    Request::test => fn(Request<Data>) -> Result<Completed<Data>, Request<Data>>;
    Request::cancel => fn(&Request<Data>) -> Result<()>;
    Scope::isend => for<'a> fn(&'a Scope<'static>, Data, Dest, Tag) -> Result<Scoped<'a, Data>, Failed<Data>>;
    Scope::isend_as => for<'a> fn(&'a Scope<'static>, Mode, Data, Dest, Tag) -> Result<Scoped<'a, Data>, Failed<Data>>;
    Scope::irecv => for<'a> fn(&'a Scope<'static>, Data, Source, TagFilter) -> Result<Scoped<'a, Data>, Failed<Data>>;
    Scope::imrecv => for<'a> fn(&'a Scope<'static>, Message, Data) -> Result<Scoped<'a, Data>, Failed<Data>>;
    Scoped::wait => fn(Scoped<'static, Data>) -> Completed<Data>;
    Scoped::wait_timeout => fn(Scoped<'static, Data>, Duration) -> Result<Completed<Data>, Scoped<'static, Data>>;
    Scoped::test => fn(Scoped<'static, Data>) -> Result<Completed<Data>, Scoped<'static, Data>>;
    Scoped::cancel => fn(&Scoped<'static, Data>) -> Result<()>;
    Status::source => fn(Status) -> Option<Rank>;
    Status::tag => fn(Status) -> Option<Tag>;
    Status::bytes => fn(Status) -> usize;
    Status::count::<u8> => fn(Status) -> Option<usize>;
    Status::is_null => fn(Status) -> bool;
    Status::is_cancelled => fn(Status) -> bool;
    Uninit::new => fn(&'static mut [MaybeUninit<u8>]) -> Uninit<'static, u8>;
    Uninit::into_message => fn(Uninit<'static, u8>) -> &'static mut [u8];
    UninitVec::with_capacity => fn(usize) -> Result<UninitVec<u8>>;
}

fields! {
    ActiveMessage<'static> { source: Peer, header: &'static [u8], payload: &'static [u8] }
    Dump { fabric: String, queues: Vec<QueueDump>, omitted: Vec<String> }
    Limits { max_tag: Tag, max_rank: Rank, max_context: Context, max_message: usize, allowance: usize }
    Limits { withdraws_sends: bool, adds_peers_later: bool, guards_regions: bool }
    Limits { max_active: usize, max_active_header: usize, max_regions: usize }
    Placement { size: u32, local_rank: u32, keeps_going: bool }
    PostedReceive { source: Source, tag: TagFilter, capacity: usize }
    QueueDump { context: Context, internal: bool, place: Option<(Rank, u32)>, receives: Vec<PostedReceive> }
    QueueDump { sends: Vec<UnfinishedSend>, unexpected: Vec<Unreceived>, claimed: Vec<Unreceived> }
    Reach { same_host: bool, transport: String }
    UnfinishedSend { dest: Rank, tag: Tag, bytes: usize, mode: Mode }
    Unhandled { source: Option<Peer>, id: u8, bytes: usize }
    Unreceived { context: Context, source: Rank, tag: Tag, bytes: usize }
}

has! {
    |status, peer| vec![
        Error::Truncated { status, capacity: 0 }, Error::PartialElement { status, element: 0 },
        Error::InvalidRank { rank: Rank(0), size: 0 }, Error::TooLong { bytes: 0, max: 0 },
        Error::BufferFull { needed: 0, free: 0 }, Error::OutOfRange { offset: 0, bytes: 0, len: 0 },
        Error::OutOfMemory(0), Error::TooManyRegions(0), Error::InvalidTag(Tag(0)), Error::RankDied(Rank(0)),
        Error::InvalidContext(Context(0)), Error::ContextInUse(Context(0)), Error::ContextNotReserved(Context(0)),
        Error::PeerDied(peer), Error::UnknownPeer(peer), Error::PeerInUse(peer),
        Error::Layout(""), Error::Descriptor(""), Error::Denied(""), Error::Unsupported(""),
        Error::Address(String::new()), Error::Config(String::new()), Error::Unavailable(String::new()),
        Error::Disagreement(String::new()), Error::Bootstrap(String::new()), Error::Fabric(String::new()),
        Error::OutOfContexts, Error::Closed, Error::StaleHandle, Error::StillActive, Error::NotPersistent,
        Error::BufferAttached, Error::Refused, Error::Panicked, Error::Finalized,
    ] => fn(Status, Peer) -> Vec<Error>;
}

assert_impl_all!(Error: std::error::Error, Clone, Eq, Send, Sync, From<Failed<Data>>);
assert_impl_all!(Config: Clone, Default, PartialEq, Send, Sync, std::fmt::Display, std::str::FromStr);
assert_impl_all!(Pml<Fabric, Shared>: Send, Sync, std::fmt::Debug);
assert_impl_all!(Comm<Fabric, Shared>: Send, Sync, std::fmt::Debug);
assert_impl_all!(Request<Data, Fabric, Shared>: Send, Unpin, std::fmt::Debug);
assert_impl_all!(Packed<Custom>: SendBuffer, RecvBuffer);

fn outputs<S: RequestSet>(set: &mut S) -> Vec<S::Output> {
    set.wait_all()
}

fn is_future<T>(_: impl Future<Output = T>) {}

/// Has only what each trait requires.
struct Custom;

impl Pack for Custom {
    required! { fn packed_len(&self) -> usize; fn pack(&self, _: usize, _: &mut [u8]); }
}

impl Unpack for Custom {
    required! { fn capacity(&self) -> usize; fn unpack(&mut self, _: usize, _: &[u8]); }
}

// SAFETY: it is never called.
unsafe impl SendBuffer for Custom {
    const ELEMENT: usize = 1;
    const MOVABLE: bool = true;
    required! { fn layout(&self) -> Result<Layout>; }
}

// SAFETY: as above.
unsafe impl RecvBuffer for Custom {
    const ELEMENT: usize = 1;
    const MOVABLE: bool = true;
    required! { fn layout_mut(&mut self) -> Result<Layout>; }
}

impl Bootstrap for Custom {
    required! {
        fn rank(&self) -> Rank;
        fn size(&self) -> u32;
        fn put(&mut self, _: &str, _: &[u8]) -> Result<()>;
        fn get(&mut self, _: Rank, _: &str) -> Result<Vec<u8>>;
        fn fence(&mut self, _: &mut dyn FnMut()) -> Result<()>;
        fn abort(&mut self, _: i32) -> !;
    }
}

has! {
    Bootstrap::host => fn(&Custom) -> String;
    Bootstrap::get_all => fn(&mut Custom, &str) -> Result<Vec<Vec<u8>>>;
    Bootstrap::keeps_going => fn(&Custom) -> bool;
    Bootstrap::finish => fn(&mut Custom) -> Result<()>;
    RecvBuffer::received => unsafe fn(&mut Custom, usize);
}
