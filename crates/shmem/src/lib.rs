//! Shared memory between the processes of one host.
//!
//! Each process owns a [`Segment`]. A neighbour that wants to send to it opens a [`Connection`], which claims a ring
//! in that segment. The owner reads the rings through a [`PollSet`], and sleeps on the segment's [`Doorbell`].
//! Long data can bypass the ring, in [a single copy](Connection::read_from_peer) by the kernel. And a process
//! can make [regions](OwnRegion) that its neighbours map.

mod connection;
mod copy;
mod doorbell;
mod poll_set;
mod region;
mod ring;
mod segment;
mod single_copy;

pub use connection::Connection;
pub use copy::copy_any;
pub use doorbell::{Armed, Doorbell, Futex};
pub use poll_set::{Inbound, PollSet};
pub use region::{Arenas, MappedRegion, OwnRegion, Place, Seal};
pub use ring::{Chunking, Consumer, Frame, INLINE, INLINE_KIND, Producer, Received};
pub use segment::{Address, Segment, VERSION};
pub use single_copy::allow_single_copies;
