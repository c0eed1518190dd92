//! Active messages.

use std::fmt;

use bytemuck::{NoUninit, Pod};

use crate::backend::Backend;
use crate::data::{ActiveMessage, Fragment};
use crate::engine::{Awaited, Backoff, Driver, Engine, Reach};
use crate::safe::instance::handle::Instance;
use crate::safe::progress::SafeDriver;
use crate::safe::{Pml, SendBuffer, Sharing};
use crate::{Peer, Result, raw};

impl<B: Backend, S: Sharing> Pml<B, S> {
    /// Has `handler` run for each active message with `id`: first for those that were kept for it.
    /// It replaces any earlier one.
    ///
    /// Handlers run one at a time, inside whichever call is making progress, `finalize` included, and
    /// see each sender's messages in order. They may drop this instance's handles, but must use it only
    /// through their [`Handling`]: any other use panics or, on a shared instance, deadlocks. A panic that
    /// leaves a handler ends the instance.
    pub fn set_handler(
        &self,
        id: u8,
        mut handler: impl FnMut(&mut Handling<'_, B>, ActiveMessage<'_>) + Send + 'static,
    ) {
        let handler = Box::new(move |engine: &mut Engine<B>, message: ActiveMessage<'_>| {
            handler(&mut Handling(engine), message);
        });
        let _earlier = self.world.handle.engine(|engine| engine.replace_handler(id, handler));
    }

    /// Has `handler` run once for each peer that dies, as an active message's does: first for those that have died already. It replaces any
    /// earlier one, and does not run during `finalize`. A death on another host is noticed only by ranks that send to that peer or wait for it.
    pub fn set_death_handler(&self, mut handler: impl FnMut(&mut Handling<'_, B>, Peer) + Send + 'static) {
        let handler =
            Box::new(move |engine: &mut Engine<B>, peer: Peer| handler(&mut Handling(engine), peer));
        let _earlier = self.world.handle.engine(|engine| engine.replace_death_handler(handler));
    }

    /// Sends a copy of `header` and `payload` to `peer`'s handler for `id`. If `active_window`
    /// messages have yet to leave, it first waits for one.
    pub fn send_active<T: SendBuffer + ?Sized>(
        &self,
        peer: Peer,
        id: u8,
        header: &[u8],
        payload: &T,
    ) -> Result<()> {
        let layout = payload.layout()?;
        // SAFETY: the payload is borrowed throughout.
        self.within_window(|engine| unsafe { engine.send_active(peer, id, header, layout.buffer()) })
    }

    /// A message with `header`, and room for a payload of `len` bytes to be written in place. It
    /// waits as [`send_active`](Self::send_active) does.
    pub fn fragment(&self, header: &[u8], len: usize) -> Result<Fragment> {
        self.within_window(|engine| engine.fragment(header, len))
    }

    /// Sends a fragment to `peer`'s handler for `id`. It never waits.
    pub fn send_fragment(&self, peer: Peer, id: u8, fragment: Fragment) -> Result<()> {
        self.world.handle.engine(|engine| engine.send_fragment(peer, id, fragment))
    }

    /// Waits outside the engine, so that other threads and the hook go on.
    fn within_window<R>(&self, mut action: impl FnMut(&mut Engine<B>) -> R) -> R {
        let mut attempt = |engine: &mut Engine<B>| engine.may_send_active().then(|| action(engine));
        let handle = &self.world.handle;
        handle.engine(&mut attempt).unwrap_or_else(|| handle.driver().block(|| Awaited::Window, attempt))
    }

    /// Makes progress, or sleeps, until handlers or the hook have made `condition` true. It is asked now,
    /// again whenever one has run in this thread, and at least every 100 ms.
    pub fn wait_until(&self, mut condition: impl FnMut() -> bool) -> Result<()> {
        let handle = &self.world.handle;
        loop {
            let (runs, alive) = handle.engine(|engine| (engine.handled(), engine.alive()));
            if condition() {
                return Ok(());
            }
            alive?;
            let is_alone = |instance: &Instance<B>| !instance.sleepers.any();
            if !handle.enter(|instance| {
                is_alone(instance) && instance.engine.poll_for_handler(runs, || !handle.is_contended())
            }) {
                let awaited = || Awaited::Handler(runs);
                let step = |driver: &mut SafeDriver<'_, B, S>| {
                    let (activity, handled) =
                        driver.step(|engine| engine.is_ready(&awaited()).then_some(false));
                    (activity, handled.or_else(|| condition().then_some(true)))
                };
                let backoff = Backoff::new(handle.engine(|engine| engine.policy), None);
                if handle.driver().wait_loop(backoff, awaited, step) == Some(true) {
                    return Ok(());
                }
            }
        }
    }

    /// How `peer` is reached, or why it cannot be. The fabric may have to connect to find out.
    pub fn reach(&self, peer: Peer) -> Result<Reach> {
        self.world.handle.engine(|engine| engine.reach(peer))
    }
}

impl<B: Backend> Pml<B> {
    /// [`set_handler`](Self::set_handler) for a handler that is not `Send`, such as one that holds an `Rc`. It ends the
    /// progress thread, if there is one.
    pub fn set_local_handler(
        &self,
        id: u8,
        handler: impl FnMut(&mut Handling<'_, B>, ActiveMessage<'_>) + 'static,
    ) {
        self.end_progress_thread("a handler is not Send");
        // The raw tier can take even this instance's engine to another thread. The handler then panics.
        let mut handler = send_wrapper::SendWrapper::new(handler);
        self.set_handler(id, move |handling, message| (*handler)(handling, message));
    }
}

/// What a handler may do with its instance. None of it waits.
pub struct Handling<'a, B: Backend>(&'a mut Engine<B>);

impl<B: Backend> Handling<'_, B> {
    /// As [`Pml::send_active`].
    #[inline]
    pub fn send_active<T: SendBuffer + ?Sized>(
        &mut self,
        peer: Peer,
        id: u8,
        header: &[u8],
        payload: &T,
    ) -> Result<()> {
        let layout = payload.layout()?;
        // SAFETY: the payload is borrowed throughout.
        unsafe { self.0.send_active(peer, id, header, layout.buffer()) }
    }

    /// As [`Pml::fragment`].
    pub fn fragment(&mut self, header: &[u8], len: usize) -> Result<Fragment> {
        self.0.fragment(header, len)
    }

    /// As [`Pml::send_fragment`].
    pub fn send_fragment(&mut self, peer: Peer, id: u8, fragment: Fragment) -> Result<()> {
        self.0.send_fragment(peer, id, fragment)
    }

    /// As [`Comm::revoke`](crate::Comm::revoke), on the communicator that has this [`queue`](crate::Comm::queue).
    pub fn revoke(&mut self, queue: raw::Queue) -> Result<()> {
        self.0.revoke(queue)
    }

    /// As [`Region::read`](super::Region::read), on the region that has this [`id`](super::Region::id).
    pub fn read<T: Pod>(&self, region: raw::Region, offset: usize, buffer: &mut [T]) -> Result<()> {
        self.0.read_region(region, offset, bytemuck::cast_slice_mut(buffer))
    }

    /// As [`Region::write`](super::Region::write).
    pub fn write<T: NoUninit>(&mut self, region: raw::Region, offset: usize, data: &[T]) -> Result<()> {
        self.0.write_region(region, offset, bytemuck::cast_slice(data))
    }
}

impl<B: Backend> fmt::Debug for Handling<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handling").field(&self.0).finish()
    }
}
