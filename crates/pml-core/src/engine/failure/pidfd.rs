//! Detecting the deaths of this host's processes, by their pidfds. The kernel knows at once when one has ended.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;

use bytemuck::{Pod, Zeroable};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::Peer;

/// A process id, and where it means something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(in crate::engine) struct ProcessId {
    /// Zero if it is not known.
    namespace: u64,
    /// A checksum of the running kernel's boot id.
    boot: u32,
    pid: u32,
}

impl ProcessId {
    pub(in crate::engine) fn ours() -> Self {
        Self {
            namespace: rustix::fs::stat("/proc/self/ns/pid").map_or(0, |file| file.st_ino),
            boot: crc32fast::hash(&std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default()),
            pid: std::process::id(),
        }
    }

    pub(in crate::engine) fn shares_a_kernel_with(self, other: Self) -> bool {
        self.boot == other.boot
    }

    /// How this process can tell that `other`, which has our host's name, has ended.
    pub(in crate::engine) fn detector(self, other: Self) -> io::Result<Detector> {
        let visible = self.namespace != 0 && (self.namespace, self.boot) == (other.namespace, other.boot);
        let pid = i32::try_from(other.pid).ok().and_then(Pid::from_raw).filter(|_| visible);
        match pid.map(|pid| (self != other).then(|| pidfd_open(pid, PidfdFlags::empty()))) {
            Some(None) => Ok(Detector::Needless),
            Some(Some(Ok(pidfd))) => Ok(Detector::Kernel(pidfd)),
            Some(Some(Err(Errno::SRCH))) => Ok(Detector::Ended),
            // valgrind and some sandboxes lack the call.
            None | Some(Some(Err(Errno::NOSYS | Errno::PERM))) => Ok(Detector::Fabric),
            Some(Some(Err(error))) => Err(error.into()),
        }
    }
}

/// Who tells us of a peer's death.
pub(in crate::engine) enum Detector {
    Kernel(OwnedFd),
    Fabric,
    /// It has ended already.
    Ended,
    /// It lives in this process.
    Needless,
}

/// The peers that have ended, among `detectors`.
pub(in crate::engine) fn ended(detectors: &BTreeMap<Peer, Detector>) -> Vec<Peer> {
    let (mut ended, mut peers, mut pidfds) = (Vec::new(), Vec::new(), Vec::new());
    for (&peer, detector) in detectors {
        match detector {
            Detector::Kernel(pidfd) => {
                peers.push(peer);
                pidfds.push(PollFd::new(pidfd, PollFlags::IN));
            }
            Detector::Ended => ended.push(peer),
            Detector::Fabric | Detector::Needless => {}
        }
    }
    if !pidfds.is_empty() && poll(&mut pidfds, Some(&Timespec::default())).is_ok() {
        let has_ended = |pidfd: &PollFd<'_>| pidfd.revents().contains(PollFlags::IN);
        ended.extend(
            peers.into_iter().zip(&pidfds).filter(|(_, pidfd)| has_ended(pidfd)).map(|(peer, _)| peer),
        );
    }
    ended
}
