//! Whether neighbours may reach into each other's memory, as UCX's `cma` transport does.
//!
//! The kernel refuses that between user namespaces, and to all but root if the target is not dumpable. UCX tries
//! it only on itself, and when a later copy is refused it aborts or loses the endpoint.

use std::io::IoSliceMut;
use std::sync::atomic::{AtomicUsize, Ordering};

use pml_core::Error;
use rustix::process::{DumpableBehavior, PTracer, dumpable_behavior, set_ptracer};

/// Opens this process to its neighbours, and gives what they need to try that.
pub fn offer_to_be_read() -> String {
    // It holds its own address.
    static MARK: AtomicUsize = AtomicUsize::new(0);
    // UCX lifts Yama's rule too, but only as it starts. It fails where there is no such rule.
    let _ = set_ptracer(PTracer::Any);
    let mark = MARK.as_ptr().expose_provenance();
    MARK.store(mark, Ordering::SeqCst);
    format!("{} {mark}", std::process::id())
}

/// Says whether this rank can read each of the neighbours that have made these `offers`.
///
/// UCX uses a transport only if both sides have it, so the ranks need not agree.
pub fn reads_neighbours<'a>(mut offers: impl Iterator<Item = &'a str>) -> bool {
    let parse =
        |offer: &str| offer.split_once(' ').and_then(|(pid, mark)| pid.parse().ok().zip(mark.parse().ok()));
    offers.all(|offer| parse(offer).is_some_and(|(pid, mark)| read(pid, mark) == Some(mark)))
}

fn read(pid: libc::pid_t, address: usize) -> Option<usize> {
    let mut word = [0; size_of::<usize>()];
    let ours = IoSliceMut::new(&mut word);
    let theirs = libc::iovec { iov_base: address as *mut _, iov_len: ours.len() };
    // SAFETY: an `IoSliceMut` is an iovec, and the kernel checks the other side.
    let len = unsafe { libc::process_vm_readv(pid, (&raw const ours).cast(), 1, &theirs, 1, 0) };
    (len == word.len() as isize).then(|| usize::from_ne_bytes(word))
}

/// A process can give this up at any time, and nothing but a system call tells.
pub(crate) fn is_readable() -> bool {
    dumpable_behavior() == Ok(DumpableBehavior::Dumpable)
}

/// This ends the instance, which is the only word that reaches the sender.
#[cold]
pub(crate) fn refused() -> Error {
    Error::Fabric(
        "UCX cannot copy a message from a neighbour's memory: if ranks turn undumpable in mid-send, set UCX_TLS=^cma"
            .into(),
    )
}
