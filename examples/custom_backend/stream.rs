//! Frames on a socket that never blocks.

#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;

/// Each frame is this, and then `len` bytes.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Header {
    pub(crate) kind: u32,
    /// The sender's token.
    pub(crate) send: u32,
    pub(crate) bits: u64,
    pub(crate) len: usize,
}

pub(crate) struct Stream {
    socket: UnixStream,
    unsent: VecDeque<u8>,
    unread: VecDeque<u8>,
}

impl Stream {
    pub(crate) fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { socket, unsent: VecDeque::new(), unread: VecDeque::new() })
    }

    pub(crate) fn write(&mut self, header: Header, payload: &[u8]) -> io::Result<()> {
        self.unsent.extend(bytemuck::bytes_of(&header));
        self.unsent.extend(payload);
        self.flush().map(drop)
    }

    pub(crate) fn is_flushed(&self) -> bool {
        self.unsent.is_empty()
    }

    /// Says whether anything left.
    pub(crate) fn flush(&mut self) -> io::Result<bool> {
        let written =
            if self.is_flushed() { 0 } else { or_nothing(self.socket.write(self.unsent.as_slices().0))? };
        self.unsent.drain(..written);
        Ok(written > 0)
    }

    /// Says whether anything came.
    pub(crate) fn fill(&mut self, scratch: &mut [u8]) -> io::Result<bool> {
        let read = or_nothing(self.socket.read(scratch))?;
        self.unread.extend(&scratch[..read]);
        Ok(read > 0)
    }

    pub(crate) fn next_frame(&mut self) -> Option<(Header, Vec<u8>)> {
        let (header, rest) = self.unread.make_contiguous().split_at_checked(size_of::<Header>())?;
        let header: Header = bytemuck::pod_read_unaligned(header);
        let payload = rest.get(..header.len)?.to_vec();
        self.unread.drain(..size_of::<Header>() + header.len);
        Some((header, payload))
    }
}

/// A peer that has finalized first has closed its end, and that is no failure.
fn or_nothing(moved: io::Result<usize>) -> io::Result<usize> {
    match moved.as_ref().map_err(io::Error::kind) {
        Err(ErrorKind::WouldBlock | ErrorKind::ConnectionReset) => Ok(0),
        _ => moved,
    }
}
