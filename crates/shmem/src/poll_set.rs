//! The rings of a segment that are worth polling, so that an idle poll does not grow with the host's ranks.
//!
//! A ring is *polled* or *dormant*. Every so many polls a *sweep* makes dormant those that have been silent since the
//! last, and raises a flag in each. A producer that finds the flag lowers it and *knocks*: it adds one to a counter in
//! the segment's header, which every poll reads. A new ring knocks too.
//!
//! The producer has no fence between its frame and its look at the flag, so the two sides can miss each other. That
//! only delays the frame: each sweep looks at the dormant rings too, and so does a process before it sleeps.

use std::sync::Arc;

use crate::{Address, Consumer, Segment};

/// A sweep follows this many looks at a ring.
const LOOKS_PER_SWEEP: isize = 8192;
/// So few rings cost less to poll than one knock adds to a message's journey.
const ALWAYS_POLLED: usize = 3;

/// One neighbour's ring, and what its reader keeps about it.
pub struct Inbound<T> {
    /// The ring's reading end.
    pub consumer: Consumer,
    /// The reader's own.
    pub state: T,
    sender: Address,
    /// How many frames had been consumed at the last sweep.
    swept_at: u32,
}

/// All the rings that have been claimed in our segment.
pub struct PollSet<T> {
    polled: Vec<Inbound<T>>,
    dormant: Vec<Inbound<T>>,
    /// By the ring's place in the segment.
    is_adopted: Vec<bool>,
    knocks_seen: u32,
    until_sweep: isize,
    /// Last, so that it outlives the consumers.
    segment: Arc<Segment>,
}

impl<T> PollSet<T> {
    /// Becomes the only reader of `segment`.
    pub fn new(segment: Segment) -> Self {
        Self {
            polled: Vec::new(),
            dormant: Vec::new(),
            is_adopted: Vec::new(),
            knocks_seen: 0,
            until_sweep: LOOKS_PER_SWEEP,
            segment: Arc::new(segment),
        }
    }

    /// The segment.
    pub fn segment(&self) -> &Arc<Segment> {
        &self.segment
    }

    /// Starts a poll, and says whether an [`update`](Self::update) must come first.
    #[inline(always)]
    pub fn is_stale(&mut self) -> bool {
        self.until_sweep -= self.polled.len() as isize;
        self.until_sweep < 0 || self.segment.knocks() != self.knocks_seen
    }

    /// The rings that a poll looks at. Only an update changes their places.
    #[inline(always)]
    pub fn polled(&mut self) -> &mut [Inbound<T>] {
        &mut self.polled
    }

    /// Every ring's state.
    pub fn states(&self) -> impl Iterator<Item = &T> {
        self.polled.iter().chain(&self.dormant).map(|ring| &ring.state)
    }

    /// Polls the rings that are new or have knocked, and sweeps if that is due. `adopt` is given each new ring's sender.
    #[cold]
    pub fn update(&mut self, adopt: &mut dyn FnMut(Address) -> T) {
        if self.until_sweep < 0 {
            self.sweep();
        }
        self.wake(adopt, |ring| !ring.is_dormant() || ring.has_input());
    }

    /// Polls every ring, until the next sweep. Those that were polled keep their places.
    pub fn poll_all(&mut self, adopt: &mut dyn FnMut(Address) -> T) {
        self.wake(adopt, |_| true);
    }

    /// Whether any ring has a frame, for a process that is about to sleep. The next poll will find it.
    pub fn has_input(&mut self) -> bool {
        if self.dormant.iter().any(|ring| ring.consumer.has_input()) {
            self.until_sweep = -1;
        }
        self.is_stale() || self.polled.iter().any(|ring| ring.consumer.has_input())
    }

    fn sweep(&mut self) {
        self.until_sweep = LOOKS_PER_SWEEP;
        let mut spare = self.polled.len().saturating_sub(ALWAYS_POLLED);
        let silent = self.polled.extract_if(.., |ring| {
            let consumed = ring.consumer.consumed();
            let is_silent = std::mem::replace(&mut ring.swept_at, consumed) == consumed && spare > 0;
            spare -= usize::from(is_silent);
            is_silent
        });
        self.dormant.extend(silent.inspect(|ring| ring.consumer.set_dormant(true)));
    }

    fn wake(&mut self, adopt: &mut dyn FnMut(Address) -> T, is_wanted: impl Fn(&Consumer) -> bool) {
        self.knocks_seen = self.segment.knocks();
        let woken = self.dormant.extract_if(.., |ring| is_wanted(&ring.consumer));
        self.polled.extend(woken.inspect(|ring| ring.consumer.set_dormant(false)));

        self.is_adopted.resize(self.segment.claimed().max(self.is_adopted.len()), false);
        for (place, is_adopted) in
            self.is_adopted.iter_mut().enumerate().filter(|(_, is_adopted)| !**is_adopted)
        {
            // SAFETY: the ring has been claimed and has no consumer yet, and we hold the segment as long as this one.
            if let Some((consumer, sender)) = unsafe { self.segment.consumer(place) } {
                self.polled.push(Inbound { consumer, state: adopt(sender), sender, swept_at: 0 });
                *is_adopted = true;
            }
        }
    }
}

impl<T: Default> PollSet<T> {
    /// Refuses new connections, and returns when no neighbour is writing to our private memory or can begin to.
    pub fn close(&mut self) {
        self.segment.close();
        self.poll_all(&mut |_| T::default());
        self.polled.drain(..).for_each(|ring| ring.consumer.wait_for_writer(&ring.sender));
    }
}
