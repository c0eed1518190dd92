//! The buffers of buffered sends. A send takes its communicator's, or else its session's, or else the process's.

use pml::Fabric;
use pml::raw::{Buffer, Engine, Pool};

use crate::abi::*;
use crate::arguments::{AddressOut, Memory, Ref, or_undefined};
use crate::comm::Origin;
use crate::export::export;
use crate::failure::{Result, ensure};
use crate::instance::{either, instance};
use crate::request::{Lifetime, Started};
use crate::session;
use crate::state::{State, enter, state};

#[derive(Clone, Copy)]
pub(crate) struct Attachment {
    /// Detaching gives these two back.
    address: Memory,
    size: usize,
    /// The process's is the engine's own.
    pool: Option<Pool>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum BufferOwner {
    Process,
    Session(Handle),
    Communicator(Handle),
}

impl State {
    fn attachment(&mut self, owner: BufferOwner) -> Result<&mut Option<Attachment>> {
        Ok(match owner {
            BufferOwner::Process => &mut self.attachment,
            BufferOwner::Session(handle) => &mut self.sessions.get_mut(handle)?.attachment,
            BufferOwner::Communicator(handle) => &mut self.comms.get_mut(handle)?.attachment,
        })
    }

    /// Tells the engine which buffer a communicator's sends take.
    pub(crate) fn choose_buffer(&self, engine: &mut Engine<Fabric>, comm: Handle) -> Result<()> {
        let entry = self.comms.get(comm)?;
        let of_session = || {
            self.sessions
                .get(Some(entry.session).filter(|&session| session != SESSION_NULL)?)
                .ok()?
                .attachment
        };
        let pool = entry.attachment.or_else(of_session).and_then(|attachment| attachment.pool);
        Ok(engine.use_pool(self.endpoint(comm)?.queue, pool)?)
    }

    fn set_attachment(
        &mut self,
        engine: &mut Engine<Fabric>,
        owner: BufferOwner,
        new: Option<Attachment>,
    ) -> Result<()> {
        *self.attachment(owner)? = new;
        match owner {
            BufferOwner::Process => Ok(()),
            BufferOwner::Communicator(comm) => self.choose_buffer(engine, comm),
            BufferOwner::Session(session) => self
                .comms
                .made()
                .filter(|&(comm, entry)| entry.session == session && self.endpoint(comm).is_ok())
                .try_for_each(|(comm, _)| self.choose_buffer(engine, comm)),
        }
    }
}

impl BufferOwner {
    fn attach(self, address: Memory, size: Wide) -> Result<()> {
        let is_automatic = address.address() == BUFFER_AUTOMATIC;
        ensure!(is_automatic || size >= 0, ERR_ARG, "the size {size} is negative");
        let size = if is_automatic { 0 } else { size as usize };
        ensure!(size == 0 || address.address() >= Memory::LOWEST, ERR_BUFFER, "the buffer is a null pointer");
        let buffer = (!is_automatic).then(|| Buffer::new(address.at(0), size));
        enter::<false, _>(|state, engine| {
            ensure!(state.attachment(self)?.is_none(), ERR_BUFFER, "a buffer is attached already");
            // SAFETY: the program lends it until it is detached.
            let pool = unsafe {
                match (self, buffer) {
                    (Self::Process, Some(buffer)) => engine.attach(buffer).map(|()| None),
                    (Self::Process, None) => engine.attach_growing().map(|()| None),
                    _ => engine.attach_pool(buffer).map(Some),
                }
            }?;
            state.set_attachment(engine, self, Some(Attachment { address, size, pool }))
        })
    }

    /// Waits for its messages to leave.
    pub(crate) fn detach(self) -> Result<Option<Attachment>> {
        let Some(attachment) = state(|state| state.attachment(self).copied())? else { return Ok(None) };
        enter::<false, _>(|state, engine| state.set_attachment(engine, self, None))?;
        match attachment.pool {
            Some(pool) => {
                instance()?.wait(instance()?.engine(|engine| engine.detach_pool(pool))).map(drop)?
            }
            None => either!(instance()?, pml => drop(pml.detach())),
        }
        Ok(Some(attachment))
    }

    fn give_back<Int: TryFrom<usize> + From<std::ffi::c_int>>(
        self,
        address: AddressOut,
        size: Ref<Int>,
    ) -> Result<()> {
        let (start, bytes) =
            self.detach()?.map_or((Memory::BOTTOM, 0), |attachment| (attachment.address, attachment.size));
        address.set(start.at(0).cast()).and(size.set(or_undefined::<Int>(Some(bytes))))
    }

    /// With no `request`, it waits.
    fn flush(self, request: Option<Ref<Handle>>) -> Result<()> {
        let started = enter::<false, _>(|state, engine| {
            let origin = if let Self::Communicator(comm) = self {
                state.endpoint(comm)?.origin
            } else {
                Origin::default()
            };
            let request = match state.attachment(self)? {
                Some(attachment) => engine.flush_pool(attachment.pool),
                None => pml::raw::Request::NULL,
            };
            Ok(Started { request, origin, kept: None })
        })?;
        match request {
            Some(request) if started.request == pml::raw::Request::NULL => request.set(REQUEST_NULL),
            Some(request) => request.set(state(|state| started.publish(state, Lifetime::Once))),
            None => Ok(instance()?.wait(started.request).map(drop)?),
        }
    }
}

export! {
    fn Buffer_attach | Buffer_attach_c(buffer: Memory, size: Int) { BufferOwner::Process.attach(buffer, size.into()) }
    fn Buffer_detach | Buffer_detach_c(buffer: AddressOut, size: Ref<Int>) { BufferOwner::Process.give_back(buffer, size) }
    fn Buffer_flush() { BufferOwner::Process.flush(None) }
    fn Buffer_iflush(request: Ref<MPI_Request>) { BufferOwner::Process.flush(Some(request)) }

    fn Comm_attach_buffer | Comm_attach_buffer_c(comm: MPI_Comm, buffer: Memory, size: Int) on comm {
        BufferOwner::Communicator(comm).attach(buffer, size.into())
    }

    fn Comm_detach_buffer | Comm_detach_buffer_c(comm: MPI_Comm, buffer: AddressOut, size: Ref<Int>) on comm {
        BufferOwner::Communicator(comm).give_back(buffer, size)
    }

    fn Comm_flush_buffer(comm: MPI_Comm) on comm {
        BufferOwner::Communicator(comm).flush(None)
    }

    fn Comm_iflush_buffer(comm: MPI_Comm, request: Ref<MPI_Request>) on comm {
        BufferOwner::Communicator(comm).flush(Some(request))
    }

    fn Session_attach_buffer | Session_attach_buffer_c(of: MPI_Session, buffer: Memory, size: Int) {
        session::on(of, || BufferOwner::Session(of).attach(buffer, size.into()))
    }

    fn Session_detach_buffer | Session_detach_buffer_c(of: MPI_Session, buffer: AddressOut, size: Ref<Int>) {
        session::on(of, || BufferOwner::Session(of).give_back(buffer, size))
    }

    fn Session_flush_buffer(of: MPI_Session) {
        session::on(of, || BufferOwner::Session(of).flush(None))
    }

    fn Session_iflush_buffer(of: MPI_Session, request: Ref<MPI_Request>) {
        session::on(of, || BufferOwner::Session(of).flush(Some(request)))
    }
}
