//! Atomics. They are atomic because only the target touches its entries, inside its own calls.
//!
//! An atomic's frame has its operation in `word`, and its data is the operand and what it expects.

use shmem::Frame;

use super::frame::{kind, read_status, status};
use super::memory::Cursor;
use super::outbound::{Outstanding, Purpose, Transfer, narrow};
use super::{Embedded, LOOPBACK};
use crate::{
    Atomic, Event, EventKind, Failure, Get, IoVec, List, Operation, Options, Portal, Process, Result,
};

/// In the order of their numbers.
const OPERATIONS: [Operation; 6] = {
    use Operation::*;
    [Sum, And, Or, Xor, Swap, CompareSwap]
};

/// # Safety
///
/// `start` must have `size` readable bytes, 4 or 8.
unsafe fn read(start: *const u8, size: usize) -> u64 {
    // SAFETY: the caller's promise.
    unsafe {
        if size == 4 {
            start.cast::<u32>().read_unaligned().into()
        } else {
            start.cast::<u64>().read_unaligned()
        }
    }
}

/// # Safety
///
/// Likewise, writable.
unsafe fn write(start: *mut u8, size: usize, value: u64) {
    // SAFETY: the caller's promise.
    unsafe {
        if size == 4 {
            start.cast::<u32>().write_unaligned(value as u32)
        } else {
            start.cast::<u64>().write_unaligned(value)
        }
    }
}

impl Embedded {
    /// # Safety
    ///
    /// As for [`Provider::atomic`](crate::Provider::atomic).
    pub(super) unsafe fn start_atomic(
        &mut self,
        Atomic { word, operation, operand, expected, .. }: Atomic,
    ) -> Result<()> {
        let frame = Frame {
            kind: kind::ATOMIC,
            channel: narrow(word.portal)?,
            key: word.bits,
            word: operation as u64,
            offset: word.offset,
            len: word.len,
        };
        // SAFETY: the caller's promise.
        unsafe {
            if word.target == LOOPBACK {
                let fetched = self.apply(LOOPBACK, frame, read(operand, word.len), read(expected, word.len));
                self.finish_atomic(word, fetched);
                return Ok(());
            }
        }
        let words =
            Box::new([operand, expected].map(|start| IoVec { start: start.cast_mut(), len: word.len }));
        let transfer = Transfer {
            frame,
            data: Cursor::list(words.as_ptr()),
            left: 2 * word.len,
            purpose: Purpose::Silent,
        };
        self.transmit_for_answer(word.target, transfer, Outstanding::Atomic(word, words))
    }

    /// `None` if the frame makes no sense.
    pub(super) fn serve_atomic(&mut self, from: Process, frame: Frame, words: &[u8]) -> Option<Result<()>> {
        (matches!(frame.len, 4 | 8) && words.len() == 2 * frame.len).then_some(())?;
        // SAFETY: there are two words.
        let fetched = unsafe {
            self.apply(
                from,
                frame,
                read(words.as_ptr(), frame.len),
                read(words[frame.len..].as_ptr(), frame.len),
            )
        };
        let answer = Frame {
            kind: kind::FETCHED,
            key: fetched.unwrap_or(0),
            word: status(fetched.map(|_| List::Priority)),
            ..Frame::default()
        };
        Some(self.transmit(from, Transfer::without_data(answer)).map(drop))
    }

    /// Likewise.
    pub(super) fn on_fetched(&mut self, from: Process, frame: Frame) -> Option<()> {
        let Outstanding::Atomic(word, _) = self.outbound[from.index()].outstanding.pop_front()? else {
            return None;
        };
        // SAFETY: its memory is lent until its event.
        unsafe { self.finish_atomic(word, read_status(frame.word).map(|_| frame.key)) };
        Some(())
    }

    unsafe fn finish_atomic(&mut self, word: Get, fetched: Result<u64, Failure>) {
        // SAFETY: the caller's promise.
        let fetched = fetched.map(|old| unsafe { write(word.start, word.len, old) });
        self.table.events.push(Event {
            kept: word.len,
            ..Event::bare(fetched.map_or_else(EventKind::Failed, |()| EventKind::Reply), word.user)
        });
    }

    /// Gives the word as it was.
    fn apply(&mut self, from: Process, frame: Frame, operand: u64, expected: u64) -> Result<u64, Failure> {
        let (portal, size) = (Portal(frame.channel.into()), frame.len);
        let (mut memory, kept, _) =
            self.table.expose(from, portal, (frame.key, Options::GET | Options::PUT), frame.offset, size)?;
        // SAFETY: the word is within the entry.
        unsafe {
            let word =
                (kept == size).then(|| memory.contiguous_run(size)).flatten().ok_or(Failure::Violation)?;
            let old = read(word, size);
            let new = match OPERATIONS.get(frame.word as usize).ok_or(Failure::Violation)? {
                Operation::Sum => old.wrapping_add(operand),
                Operation::And => old & operand,
                Operation::Or => old | operand,
                Operation::Xor => old ^ operand,
                Operation::CompareSwap if old != expected => old,
                Operation::Swap | Operation::CompareSwap => operand,
            };
            write(word, size, new);
            Ok(old)
        }
    }
}
