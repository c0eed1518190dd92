//! Shared memory between the processes of one host.
//!
//! Each process owns a [`Segment`]. A neighbour that wants to send to it opens a [`Connection`], which claims a ring
//! in that segment. The owner reads each ring through a [`Consumer`], and sleeps on the segment's [`Doorbell`].
//! Long data can bypass the ring, in [a single copy](Connection::read_from_peer) by the kernel.

mod connection;
mod copy;
mod doorbell;
mod ring;
mod segment;
mod single_copy;

pub use connection::Connection;
pub use copy::copy_any;
pub use doorbell::{Armed, Doorbell, Futex};
pub use ring::{Chunking, Consumer, Frame, INLINE, INLINE_KIND, Producer, Received};
pub use segment::{Address, Segment, Unreachable, VERSION};
pub use single_copy::allow_single_copies;
