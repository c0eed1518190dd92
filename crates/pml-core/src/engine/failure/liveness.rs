//! How the engines of one host see that another has ended while its process lives on.
//!
//! Each binds an abstract socket, which has no file, under its name. Nothing is ever sent: connecting to a
//! name is refused once its socket has been closed.

#![forbid(unsafe_code)]

use std::io::Write;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, Shutdown, SocketAddrUnix, SocketFlags, SocketType};

pub(in crate::engine) struct LivenessSocket {
    socket: OwnedFd,
    /// The network namespace in which its name means something.
    pub(in crate::engine) namespace: u64,
}

fn address(name: u64) -> rustix::io::Result<SocketAddrUnix> {
    let mut text = [0; 20];
    write!(&mut text[..], "pml-{name:016x}").expect("it has just that room");
    SocketAddrUnix::new_abstract_name(&text)
}

impl LivenessSocket {
    /// `None` where sockets are forbidden or used up. Only the process's end is then noticed.
    pub(in crate::engine) fn bind(name: u64) -> Option<Self> {
        let socket =
            net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None).ok()?;
        net::shutdown(&socket, Shutdown::Both).and_then(|()| net::bind(&socket, &address(name)?)).ok()?;
        Some(Self { socket, namespace: rustix::fs::stat("/proc/thread-self/ns/net").ok()?.st_ino })
    }

    /// Whether the engine of this name, which bound its socket in our namespace, has ended.
    pub(super) fn has_ended(&self, name: u64) -> bool {
        // A socket that has looked at another refuses us too, but with a different error.
        address(name).and_then(|address| net::connect(&self.socket, &address)) == Err(Errno::CONNREFUSED)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_engine_that_has_ended_is_missed() {
        let names = [0, 1, 2].map(|index| u64::from(std::process::id()) << 8 | index);
        let [first, second, third] = names.map(|name| LivenessSocket::bind(name).unwrap());
        assert!(!second.has_ended(names[2]) && !first.has_ended(names[1]) && !first.has_ended(names[2]));
        drop(third);
        assert!(first.has_ended(names[2]) && second.has_ended(names[2]));
        assert!(!first.has_ended(names[1]) && !second.has_ended(names[0]));
    }
}
