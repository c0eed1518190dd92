//! One sender, one receiver, one size, and who goes first.

#![forbid(unsafe_code)]

use std::fmt;

use pml_core::backend::Backend;
use pml_core::{Error, Rank, Request, Result, Status, Tag};

use crate::trial::Trial;

/// The tag of the signals on the side communicator.
const SIGNAL: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Timing {
    /// The receive is posted before the message is sent.
    Expected,
    /// The message has arrived before the receive is posted.
    Unexpected,
}

/// `len` bytes that differ at every offset, and for every `seed`.
pub(crate) fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes[..len.min(4099)]);
    // A prime period is as good as random at finding misplaced pieces, and much quicker.
    let mut filled = len.min(4099);
    while filled < len {
        let more = filled.min(len - filled);
        bytes.copy_within(..more, filled);
        filled += more;
    }
    bytes
}

/// Checks that a receive got `pattern(seed, len)` from `source` with `tag`.
#[track_caller]
pub(crate) fn assert_message(
    (status, buffer): (Status, &[u8]),
    source: Rank,
    tag: u32,
    (seed, len): (usize, usize),
) {
    assert_eq!((status.source(), status.tag(), status.bytes()), (Some(source), Some(Tag(tag)), len));
    let expected = pattern(seed, len);
    if buffer[..len] != expected {
        let offset = expected.iter().zip(buffer).position(|(expected, got)| expected != got);
        panic!("message {seed}, of {len} bytes, differs from offset {offset:?} on");
    }
}

/// A rank that is both `from` and `to` plays both parts, in the order in which they are written.
pub(crate) struct Scene<'a, B: Backend> {
    pub(crate) trial: &'a Trial<B>,
    pub(crate) from: Rank,
    pub(crate) to: Rank,
    pub(crate) size: usize,
    pub(crate) timing: Timing,
}

impl<B: Backend> Scene<'_, B> {
    /// Plays the sender's part, if it is ours.
    pub(crate) fn sender<T>(&self, part: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        (self.trial.world.rank() == self.from).then(part).transpose()
    }

    /// Plays the receiver's part, if it is ours.
    pub(crate) fn receiver<T>(&self, part: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        (self.trial.world.rank() == self.to).then(part).transpose()
    }

    /// Both parts get here before either goes on, and all that they have sent has arrived.
    pub(crate) fn meet(&self) -> Result<()> {
        let other = if self.trial.world.rank() == self.from { self.to } else { self.from };
        self.trial.side.sendrecv((&[0_u8; 0], other, SIGNAL), (&mut [0_u8; 0], other, SIGNAL)).map(drop)
    }

    /// Starts the sender's and the receiver's operations, in this scene's order.
    pub(crate) fn start<S, R>(
        &self,
        send: impl FnOnce() -> Result<S>,
        recv: impl FnOnce() -> Result<R>,
    ) -> Result<(Option<S>, Option<R>)> {
        if self.timing == Timing::Expected {
            let received = self.receiver(recv)?;
            self.meet()?;
            Ok((self.sender(send)?, received))
        } else {
            let sent = self.sender(send)?;
            self.meet()?;
            Ok((sent, self.receiver(recv)?))
        }
    }

    /// Message `seed` of this scene's size.
    pub(crate) fn data(&self, seed: usize) -> Vec<u8> {
        pattern(seed, self.size)
    }

    pub(crate) fn isend(&self, seed: usize, tag: u32) -> Result<Request<Vec<u8>, B>> {
        Ok(self.trial.world.isend(self.data(seed), self.to, tag)?)
    }

    pub(crate) fn irecv(&self, tag: u32) -> Result<Request<Vec<u8>, B>> {
        Ok(self.trial.world.irecv(vec![0; self.size], self.from, tag)?)
    }

    /// Checks that a receive got message `seed` with `tag`.
    #[track_caller]
    pub(crate) fn check(&self, status: Status, buffer: &[u8], seed: usize, tag: u32) {
        assert_message((status, buffer), self.from, tag, (seed, self.size));
    }

    /// Waits for a receive, if it is ours, and checks that it got message `seed` with `tag`.
    #[track_caller]
    pub(crate) fn expect(&self, request: Option<Request<Vec<u8>, B>>, seed: usize, tag: u32) -> Result<()> {
        if let Some(request) = request {
            let (status, buffer) = request.wait()?;
            self.check(status, &buffer, seed, tag);
        }
        Ok(())
    }
}

/// Waits for sends, which must all succeed.
pub(crate) fn complete<B: Backend>(sends: impl IntoIterator<Item = Request<Vec<u8>, B>>) -> Result<()> {
    sends.into_iter().try_for_each(|send| {
        let (status, _) = send.wait().map_err(Error::from)?;
        assert!(!status.is_cancelled());
        Ok(())
    })
}

impl<B: Backend> fmt::Display for Scene<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes from rank {} to rank {}, {:?}", self.size, self.from, self.to, self.timing)
    }
}

impl<B: Backend> Drop for Scene<'_, B> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("in {self}");
        }
    }
}
