//! Puts, gets and atomics, and holding them back until their connection is safe.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::time::Instant;

use portals4_sys::*;

use super::library::check;
use super::resources::Descriptor;
use super::{System, TIMEOUT};
use crate::{Atomic, Event, EventKind, Get, Operation, Process, Put, Result, Sent};

#[derive(Clone, Copy)]
pub(super) enum Transfer {
    Put(Put),
    Get(Get),
    Atomic(Atomic),
}

/// No event tells when Bull's library is done with a volatile put, and its calls block when too many
/// wait. So only this many go to a process that has not been heard from since.
const UNANSWERED: usize = 16;

impl System {
    #[inline]
    fn count_unanswered(&mut self, target: Process) -> usize {
        self.unanswered.resize(self.unanswered.len().max(target.index() + 1), 0);
        self.unanswered[target.index()] += 1;
        self.unanswered[target.index()]
    }

    /// # Safety
    ///
    /// As for the provider's `put` and `get`.
    #[inline]
    pub(super) unsafe fn transfer(&mut self, target: Process, transfer: Transfer) -> Result<Sent> {
        if PML_IS_BULL && self.connected.get(target.index()) != Some(&true) {
            self.held.entry(target).or_default().push_back(transfer);
            self.failure = self.release_held().err().or(self.failure.take());
            return Ok(Sent::Later);
        }
        // SAFETY: the caller's promise.
        let sent = unsafe { self.issue(transfer)? };
        if let Err(error) = self.flush() {
            self.failure = Some(error);
        }
        Ok(sent)
    }

    /// Opens the connections now, while a starting job's ranks are all calling in. Later, a hello
    /// could arrive while the library waits inside another call, and go unanswered.
    pub(super) fn shake_hands(&mut self, processes: &[Process]) -> Result<()> {
        let start = Instant::now();
        self.held.extend(
            processes
                .iter()
                .filter(|process| !self.held.contains_key(process))
                .map(|&process| (process, VecDeque::new()))
                .collect::<Vec<_>>(),
        );
        while !self.held.is_empty() && start.elapsed() < TIMEOUT {
            self.release_held()?;
            self.pull()?;
            std::thread::yield_now();
        }
        Ok(())
    }

    /// Issues what waited for connections that are now safe.
    #[cold]
    pub(super) fn release_held(&mut self) -> Result<()> {
        for target in self.held.keys().copied().collect::<Vec<Process>>() {
            let id = self.processes.id(Some(target));
            self.live().share.interface.check_usable()?;
            if self
                .live()
                .share
                .interface
                .handshake()
                .as_mut()
                .map_or(Ok(true), |handshake| handshake.is_safe(id))?
            {
                self.connected.resize(self.connected.len().max(target.index() + 1), false);
                self.connected[target.index()] = true;
                for transfer in self.held.remove(&target).unwrap_or_default() {
                    // SAFETY: its memory is lent until its event.
                    if let (Sent::Now, Transfer::Put(put)) = (unsafe { self.issue(transfer)? }, transfer) {
                        self.events.push_back(Event::bare(EventKind::Sent, put.user));
                    }
                }
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for `transfer`. In a descriptor of all memory, an address is an offset.
    #[inline]
    unsafe fn issue(&mut self, transfer: Transfer) -> Result<Sent> {
        let (Transfer::Put(Put { target, .. })
        | Transfer::Get(Get { target, .. })
        | Transfer::Atomic(Atomic { word: Get { target, .. }, .. })) = transfer;
        let may_be_volatile = !PML_IS_BULL || self.count_unanswered(target) <= UNANSWERED;
        let (target, live) = (self.processes.id(Some(target)), self.live());
        live.share.interface.check_usable()?;
        let (library, resources) = (live.library(), live.resources());
        let sent = match transfer {
            Transfer::Put(Put { start, len, portal, bits, offset, header, ack, user, .. }) => {
                let (descriptor, ack, sent) = if ack {
                    (Descriptor::Answered, PML_ACK_REQ, Sent::Later)
                } else if may_be_volatile && len <= live.share.interface.granted.max_volatile_size as usize {
                    (Descriptor::Volatile, PML_NO_ACK_REQ, Sent::Now)
                } else {
                    (Descriptor::Plain, PML_NO_ACK_REQ, Sent::Later)
                };
                let (descriptor, user) = (resources.descriptor(descriptor), user as *mut c_void);
                // SAFETY: the caller's promise.
                check("PtlPut", unsafe {
                    library.PtlPut(
                        descriptor,
                        start as _,
                        len as _,
                        ack as _,
                        target,
                        portal.0 as _,
                        bits,
                        offset as _,
                        user,
                        header,
                    )
                })?;
                sent
            }
            Transfer::Get(Get { start, len, portal, bits, offset, user, .. }) => {
                let (descriptor, user) = (resources.descriptor(Descriptor::Answered), user as *mut c_void);
                // SAFETY: the caller's promise.
                check("PtlGet", unsafe {
                    library.PtlGet(
                        descriptor,
                        start as _,
                        len as _,
                        target,
                        portal.0 as _,
                        bits,
                        offset as _,
                        user,
                    )
                })?;
                Sent::Later
            }
            Transfer::Atomic(atomic) => {
                // SAFETY: the caller's promise.
                unsafe { issue_atomic(library, resources.descriptor(Descriptor::Answered), target, atomic)? };
                Sent::Later
            }
        };
        self.unsent += usize::from(PML_IS_BULL);
        self.in_flight += usize::from(sent == Sent::Later);
        Ok(sent)
    }
}

/// # Safety
///
/// As for `transfer`.
unsafe fn issue_atomic(
    library: &Portals,
    memory: ptl_handle_md_t,
    target: ptl_process_t,
    atomic: Atomic,
) -> Result<()> {
    let Atomic {
        word: Get { start, len, portal, bits, offset, user, .. }, fetches, operand, expected, ..
    } = atomic;
    let (fetched, operand, user) = (start as _, operand as _, user as *mut c_void);
    let (datatype, len, portal, offset) =
        (if len == 4 { PML_UINT32_T } else { PML_UINT64_T } as _, len as _, portal.0 as _, offset as _);
    let operation = match atomic.operation {
        Operation::Sum => PML_SUM,
        Operation::And => PML_BAND,
        Operation::Or => PML_BOR,
        Operation::Xor => PML_BXOR,
        Operation::Swap => PML_SWAP,
        Operation::CompareSwap => PML_CSWAP,
    } as _;
    // SAFETY: the caller's promise.
    unsafe {
        match atomic.operation {
            Operation::Swap | Operation::CompareSwap => check(
                "PtlSwap",
                library.PtlSwap(
                    memory,
                    fetched,
                    memory,
                    operand,
                    len,
                    target,
                    portal,
                    bits,
                    offset,
                    user,
                    0,
                    expected.cast(),
                    operation,
                    datatype,
                ),
            ),
            _ if fetches => check(
                "PtlFetchAtomic",
                library.PtlFetchAtomic(
                    memory, fetched, memory, operand, len, target, portal, bits, offset, user, 0, operation,
                    datatype,
                ),
            ),
            _ => check(
                "PtlAtomic",
                library.PtlAtomic(
                    memory,
                    operand,
                    len,
                    PML_ACK_REQ as _,
                    target,
                    portal,
                    bits,
                    offset,
                    user,
                    0,
                    operation,
                    datatype,
                ),
            ),
        }
    }
}
