//! Watching the processes of this host. The kernel knows at once when one has ended.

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
pub(crate) struct ProcessId {
    /// Zero if it is not known.
    namespace: u64,
    /// A checksum of the running kernel's boot id.
    boot: u32,
    pid: u32,
}

impl ProcessId {
    pub(crate) fn ours() -> Self {
        Self {
            namespace: rustix::fs::stat("/proc/self/ns/pid").map_or(0, |file| file.st_ino),
            boot: crc32fast::hash(&std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default()),
            pid: std::process::id(),
        }
    }

    pub(crate) fn shares_a_kernel_with(self, other: Self) -> bool {
        self.boot == other.boot
    }

    /// How this process can tell that `other`, which has our host's name, has ended.
    pub(crate) fn watch(self, other: Self) -> io::Result<Watch> {
        let visible = self.namespace != 0 && (self.namespace, self.boot) == (other.namespace, other.boot);
        let pid = i32::try_from(other.pid).ok().and_then(Pid::from_raw).filter(|_| visible);
        match pid.map(|pid| (self != other).then(|| pidfd_open(pid, PidfdFlags::empty()))) {
            Some(None) => Ok(Watch::Needless),
            Some(Some(Ok(pidfd))) => Ok(Watch::Kernel(pidfd)),
            Some(Some(Err(Errno::SRCH))) => Ok(Watch::Ended),
            // valgrind and some sandboxes lack the call.
            None | Some(Some(Err(Errno::NOSYS | Errno::PERM))) => Ok(Watch::Fabric),
            Some(Some(Err(error))) => Err(error.into()),
        }
    }
}

/// Who tells us of a peer's death.
pub(crate) enum Watch {
    Kernel(OwnedFd),
    Fabric,
    /// It has ended already.
    Ended,
    /// It lives in this process, or has been buried or removed.
    Needless,
}

/// The peers that have ended, among `watches`, which are by peer.
pub(crate) fn ended(watches: &[Watch]) -> Vec<Peer> {
    let (mut ended, mut peers, mut pidfds) = (Vec::new(), Vec::new(), Vec::new());
    for (peer, watch) in (0..).map(Peer).zip(watches) {
        match watch {
            Watch::Kernel(pidfd) => {
                peers.push(peer);
                pidfds.push(PollFd::new(pidfd, PollFlags::IN));
            }
            Watch::Ended => ended.push(peer),
            Watch::Fabric | Watch::Needless => {}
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
