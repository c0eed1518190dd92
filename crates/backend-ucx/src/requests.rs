//! Memory for UCP's requests, one for each token, and the callbacks that complete them.
//!
//! ```text
//! ┌──────────────────┬─────────┐
//! │ UCP's own fields │ Request │   UCP is given, and gives back, the address of `Request`
//! └──────────────────┴─────────┘
//! ```
//!
//! A callback may run inside any UCP call, so it only links its request into a list. Receives
//! always use theirs: on immediate completion, UCX 1.13 never tells the tag and the length, and
//! 1.22 does not for a truncated message.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::rc::Rc;

use pml_core::Limits;
use pml_core::backend::{Buffer, Envelope, Events, Glance, MatchBits, Outcome, Token};
use ucx_sys::*;

use crate::datatypes::{Described, Generic};
use crate::library::{failure, means_death};
use crate::single_copy;

/// How many requests are allocated at a time.
const CHUNK: usize = 64;

/// Left to itself, UCX sends eagerly up to at least 5 KiB.
const ALWAYS_EAGER: usize = 4 << 10;

/// A send this short is copied, as a blocking one is. Otherwise UCX hands TCP even 8 bytes as a gather list.
const WORTH_COPYING: usize = 512;

/// A status of our own, for a receive that was cancelled because we asked.
const WITHDRAWN: ucs_status_t = 2;
/// Another, for a tagged send that UCP has.
const SENDING: ucs_status_t = 3;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

#[repr(C)]
pub(crate) struct Request {
    next: *mut Request,
    token: Token,
    /// In progress while it is a receive that UCP has.
    status: ucs_status_t,
    received: bool,
    info: ucp_tag_recv_info_t,
    /// A send's, and for the generic datatype a receive's too.
    buffer: Buffer,
}

impl Request {
    #[inline(always)]
    fn envelope(&self) -> Envelope {
        // Apart: the callback has just stored them so, and one wide load would stall on that.
        // SAFETY: it is a reference.
        let tag = unsafe { std::ptr::read_volatile(&self.info.sender_tag) };
        Envelope::new(MatchBits::from_wire(tag), self.info.length)
    }
}

/// The completed requests, oldest first.
struct Completed {
    first: Cell<*mut Request>,
    last: Cell<*mut Request>,
}

pub(crate) struct Requests {
    /// By token.
    table: Vec<*mut Request>,
    /// Reached only through the table.
    chunks: Vec<Vec<CacheLine>>,
    /// The size of UCP's part.
    front: usize,
    /// The callbacks reach it through a pointer, so it must not move or be uniquely borrowed.
    completed: Rc<Completed>,
    send: ucp_request_param_t,
    /// For a send that is waited for: it is eager for as long as the receiver may have to keep it.
    blocking: ucp_request_param_t,
    recv: ucp_request_param_t,
    active: ucp_request_param_t,
    /// A copy of one of those, with a datatype or a flag.
    laid_out: ucp_request_param_t,
    generic: Generic,
    /// The longest send that needs no more than its parameters: a blocking standard one, and any other.
    plain_blocking: usize,
    plain: usize,
    /// Whether a longer one may be read by a neighbour, and the last one that was found readable.
    has_cma: bool,
    last_readable: Option<Token>,
    /// Whether an endpoint has failed, or been closed by force.
    any_severed: bool,
    /// Whether the kernel has refused a single copy. UCX never tells the sender, which would wait for ever.
    pub(crate) copy_refused: Cell<bool>,
    ucp: &'static Ucp,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Call {
    Send,
    BlockingSend,
    BlockingSynchronousSend,
    Recv,
}

/// The memory and the parameters of a UCP call.
pub(crate) type Arguments = (*mut c_void, usize, *const ucp_request_param_t);

impl Requests {
    pub(crate) fn new(ucp: &'static Ucp, front: usize, generic: Generic, survives: bool) -> Self {
        let completed = Rc::new(Completed { first: Cell::new(null_mut()), last: Cell::new(null_mut()) });
        let mut send = ucp_request_param_t {
            op_attr_mask: UCP_OP_ATTR_FIELD_REQUEST
                | UCP_OP_ATTR_FIELD_CALLBACK
                | UCP_OP_ATTR_FIELD_USER_DATA,
            user_data: Rc::as_ptr(&completed).cast_mut().cast(),
            ..Default::default()
        };
        let mut recv =
            ucp_request_param_t { op_attr_mask: send.op_attr_mask | UCP_OP_ATTR_FLAG_NO_IMM_CMPL, ..send };
        send.cb.send = Some(on_sent);
        recv.cb.recv = Some(on_received);
        let mut requests = Self {
            table: Vec::new(),
            chunks: Vec::new(),
            front: front.next_multiple_of(align_of::<Request>()),
            completed,
            send,
            // Nothing ends a receive whose sender died between two eager fragments.
            blocking: ucp_request_param_t {
                op_attr_mask: send.op_attr_mask | if survives { 0 } else { UCP_OP_ATTR_FLAG_FAST_CMPL },
                ..send
            },
            recv,
            // By rendezvous, the receiver would have to find memory and finish it later.
            active: ucp_request_param_t {
                op_attr_mask: send.op_attr_mask | UCP_OP_ATTR_FIELD_FLAGS,
                flags: UCP_AM_SEND_FLAG_EAGER,
                ..send
            },
            laid_out: send,
            generic,
            plain_blocking: usize::MAX,
            plain: Limits::LONGEST_BUFFERED,
            has_cma: false,
            last_readable: None,
            any_severed: false,
            copy_refused: Cell::new(false),
            ucp,
        };
        requests.grow(Token::from_index(0));
        let spare = requests.table.pop().expect("it has just grown");
        requests.set_spare(spare);
        requests
    }

    /// Has each send that may go by rendezvous checked for whether its receiver could read it.
    pub(crate) fn expect_cma(&mut self, has_own_thresholds: bool) {
        self.has_cma = true;
        (self.plain_blocking, self.plain) =
            if has_own_thresholds { (0, 0) } else { (Limits::LONGEST_BUFFERED - 1, ALWAYS_EAGER) };
    }

    /// Asking takes a system call, so a run of sends asks once: the answer stands until its first has finished.
    fn is_readable(&mut self, token: Token) -> bool {
        // SAFETY: the table holds only our requests.
        let is_pending = |&request: &*mut Request| unsafe { (*request).status } == SENDING;
        if !self.last_readable.and_then(|last| self.table.get(last.index())).is_some_and(is_pending) {
            self.last_readable = single_copy::is_readable().then_some(token);
        }
        self.last_readable.is_some()
    }

    #[inline(always)]
    pub(crate) fn get(&mut self, token: Token) -> *mut Request {
        match self.table.get(token.index()) {
            Some(&request) => request,
            None => self.grow(token),
        }
    }

    #[cold]
    fn grow(&mut self, token: Token) -> *mut Request {
        let lines = (self.front + size_of::<Request>()).div_ceil(size_of::<CacheLine>());
        while self.table.len() <= token.index() {
            let mut chunk = vec![CacheLine([0; 64]); CHUNK * lines];
            for index in 0..CHUNK {
                let token = Token::from_index(self.table.len());
                // SAFETY: each request has `lines` lines of the chunk, which hold both parts.
                unsafe {
                    let request =
                        chunk.as_mut_ptr().add(index * lines).byte_add(self.front).cast::<Request>();
                    (*request).token = token;
                    self.table.push(request);
                }
            }
            self.chunks.push(chunk);
        }
        self.table[token.index()]
    }

    /// # Safety
    ///
    /// The buffer's layout must live until the operation finishes.
    #[inline(always)]
    pub(crate) unsafe fn prepare(&mut self, token: Token, buffer: Buffer, call: Call) -> Arguments {
        let (parameters, plain) = match call {
            Call::Send if buffer.len() <= WORTH_COPYING => (&self.blocking, self.plain),
            Call::Send => (&self.send, self.plain),
            Call::BlockingSend => (&self.blocking, self.plain_blocking),
            Call::BlockingSynchronousSend => (&self.blocking, self.plain),
            Call::Recv => {
                let request = self.get(token);
                // SAFETY: the request is this operation's.
                unsafe { ((*request).status, (*request).received) = (UCS_INPROGRESS, true) };
                self.recv.request = request.cast();
                (&self.recv, usize::MAX)
            }
        };
        match buffer.contiguous() {
            Some(start) if buffer.len() <= plain => (start.cast(), buffer.len(), parameters),
            // SAFETY: the caller's promise.
            _ => unsafe { self.prepare_slow(token, buffer, call) },
        }
    }

    /// # Safety
    ///
    /// As for [`prepare`](Self::prepare), which has given a receive its request.
    #[inline(never)]
    unsafe fn prepare_slow(&mut self, token: Token, buffer: Buffer, call: Call) -> Arguments {
        self.laid_out = match call {
            Call::Send => self.send,
            Call::BlockingSend | Call::BlockingSynchronousSend => self.blocking,
            Call::Recv => self.recv,
        };
        // Over TCP, UCX would send megabytes eagerly. This flag has it choose rendezvous from 256 KiB on.
        if call == Call::Send && buffer.len() > Limits::LONGEST_BUFFERED {
            self.laid_out.op_attr_mask |= UCP_OP_ATTR_FLAG_FAST_CMPL;
        }
        if let Some(start) = buffer.contiguous().filter(|_| !self.has_cma || self.is_readable(token)) {
            return (start.cast(), buffer.len(), &self.laid_out);
        }
        // SAFETY: the caller's promise.
        unsafe { self.describe(buffer, false) }
    }

    /// For a send that UCX is to copy, whatever its layout.
    ///
    /// # Safety
    ///
    /// As for [`prepare`](Self::prepare).
    pub(crate) unsafe fn prepare_packed(&mut self, buffer: Buffer) -> Arguments {
        self.laid_out = self.blocking;
        // SAFETY: the caller's promise.
        unsafe { self.describe(buffer, true) }
    }

    /// Gives `laid_out` a datatype for the buffer.
    ///
    /// # Safety
    ///
    /// As for [`prepare`](Self::prepare).
    unsafe fn describe(&mut self, buffer: Buffer, must_copy: bool) -> Arguments {
        let request = self.laid_out.request.cast::<Request>();
        // SAFETY: the request is this operation's, and the caller promises the layout.
        let Described(start, count, datatype) = unsafe {
            (*request).buffer = buffer;
            let kept = &raw mut (*request).buffer;
            if must_copy { self.generic.packed(kept) } else { self.generic.describe(kept) }
        };
        self.laid_out.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
        self.laid_out.datatype = datatype;
        (start, count, &self.laid_out)
    }

    /// Sends are given a spare request, since most never use it. One that has trades it for its token's.
    #[cold]
    pub(crate) fn give_spare_to(&mut self, token: Token, buffer: Buffer) {
        let (idle, used) = (self.get(token), self.send.request.cast::<Request>());
        self.table[token.index()] = used;
        // SAFETY: it is one of our requests, and UCP does not look at our part.
        unsafe { ((*used).token, (*used).buffer) = (token, buffer) };
        self.set_spare(idle);
    }

    /// Its status is set beforehand, since the callback may run inside the send.
    fn set_spare(&mut self, request: *mut Request) {
        // SAFETY: it is one of our requests, and idle.
        unsafe { (*request).status = SENDING };
        (self.send.request, self.blocking.request) = (request.cast(), request.cast());
    }

    /// For a put, a get or a flush.
    pub(crate) fn prepare_plain(&mut self, token: Token) -> *const ucp_request_param_t {
        self.laid_out = ucp_request_param_t { request: self.get(token).cast(), ..self.send };
        &self.laid_out
    }

    pub(crate) fn prepare_atomic(
        &mut self,
        token: Token,
        size: usize,
        fetched: *mut c_void,
    ) -> *const ucp_request_param_t {
        self.prepare_plain(token);
        self.laid_out.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
        // As `ucp_dt_make_contig` does.
        self.laid_out.datatype = (size as u64) << UCP_DATATYPE_SHIFT | u64::from(UCP_DATATYPE_CONTIG);
        self.laid_out.reply_buffer = fetched;
        &self.laid_out
    }

    #[inline]
    pub(crate) fn prepare_active(&mut self, token: Token) -> *const ucp_request_param_t {
        self.active.request = self.get(token).cast();
        &self.active
    }

    /// Completes a receive that UCP has refused.
    #[cold]
    #[inline(never)]
    pub(crate) fn fail_last(&mut self, status: ucs_status_t) {
        // SAFETY: `prepare` has just put one of our requests there, and UCP has not taken it.
        unsafe { complete(self.recv.request.cast(), status, self.recv.user_data) };
    }

    /// # Safety
    ///
    /// `worker` must be live.
    pub(crate) unsafe fn cancel(&mut self, worker: ucp_worker_h, token: Token) {
        let request = self.get(token);
        // SAFETY: the request's memory stays ours, and UCP ignores one that has matched.
        unsafe {
            if (*request).status == UCS_INPROGRESS {
                self.ucp.ucp_request_cancel(worker, request.cast());
                if (*request).status == UCS_ERR_CANCELED {
                    (*request).status = WITHDRAWN;
                }
            }
        }
    }

    /// From now on UCP also cancels, unasked, what involves an endpoint that is gone.
    pub(crate) fn expect_severed(&mut self) {
        self.any_severed = true;
    }

    /// The receives that UCP has yet to complete.
    pub(crate) fn receives(&self) -> impl Iterator<Item = *mut Request> {
        // SAFETY: the table holds only our requests.
        self.table.iter().copied().filter(|&request| unsafe { (*request).status } == UCS_INPROGRESS)
    }

    /// The receives that have yet to complete, and the sends that may have told their receiver an address.
    pub(crate) fn exposed(&self) -> Vec<Token> {
        let is_exposed = |request: &&Request| match request.status {
            SENDING => request.buffer.contiguous().is_some() && !request.buffer.is_empty(),
            status => status == UCS_INPROGRESS,
        };
        // SAFETY: the table holds only our requests, and no UCP call is under way.
        let requests = self.table.iter().map(|&request| unsafe { &*request });
        requests.filter(is_exposed).map(|request| request.token).collect()
    }

    #[inline(always)]
    pub(crate) fn any_completed(&self) -> bool {
        !self.completed.first.get().is_null()
    }

    /// Takes the oldest completed request, if it is a receive that has succeeded.
    #[inline(always)]
    pub(crate) fn glance(&mut self) -> Glance {
        // SAFETY: the list holds only our requests, which UCP is done with.
        let Some(request) = (unsafe { self.completed.first.get().as_ref() }) else { return Glance::Nothing };
        // As one number, they are one comparison.
        if u16::from_le_bytes([request.status as u8, request.received.into()]) != 1 << 8 {
            return Glance::Unsure;
        }
        self.completed.first.set(request.next);
        Glance::Received(request.token, request.envelope())
    }

    /// Empties the list, and says whether there was anything on it.
    #[inline(always)]
    pub(crate) fn report_completed(&mut self, events: &mut Events<'_>) -> bool {
        let first = self.completed.first.replace(null_mut());
        let mut next = first;
        // SAFETY: the list holds only our requests, which UCP is done with.
        while let Some(request) = unsafe { next.as_ref() } {
            next = request.next;
            match (request.status, request.received) {
                (UCS_OK | UCS_ERR_MESSAGE_TRUNCATED, true) => {
                    events.finish(request.token, Outcome::Received(request.envelope()));
                }
                (UCS_OK, false) => events.finish(request.token, Outcome::Done),
                _ => self.report_failure(request, events.reborrow()),
            }
        }
        !first.is_null()
    }

    #[cold]
    #[inline(never)]
    fn report_failure(
        &self,
        &Request { token, status, received, info, .. }: &Request,
        mut events: Events<'_>,
    ) {
        if status == UCS_ERR_IO_ERROR && self.has_cma {
            self.copy_refused.set(true);
        }
        let outcome = match status {
            WITHDRAWN => Outcome::Cancelled,
            // A card that matches tags itself cancels after the call.
            UCS_ERR_CANCELED if received && !self.any_severed => Outcome::Cancelled,
            _ if status == UCS_ERR_CANCELED || means_death(status) => {
                Outcome::Severed(received.then(|| MatchBits::from_wire(info.sender_tag)))
            }
            _ => Outcome::Failed(failure(
                self.ucp,
                if received { "receive" } else { "finish a transfer" },
                status,
            )),
        };
        events.finish(token, outcome);
    }
}

/// # Safety
///
/// `request` must be one of ours that is on no list, and `completed` our list.
#[inline(always)]
unsafe fn complete(request: *mut Request, status: ucs_status_t, completed: *mut c_void) {
    // SAFETY: the caller's promise.
    unsafe {
        let completed = &*completed.cast::<Completed>();
        ((*request).next, (*request).status) = (null_mut(), status);
        let last = completed.last.replace(request);
        if completed.first.get().is_null() { completed.first.set(request) } else { (*last).next = request }
    }
}

unsafe extern "C" fn on_sent(request: *mut c_void, status: ucs_status_t, completed: *mut c_void) {
    // SAFETY: UCP passes back what `prepare` gave it, once.
    unsafe {
        (*request.cast::<Request>()).received = false;
        complete(request.cast(), status, completed);
    }
}

unsafe extern "C" fn on_received(
    request: *mut c_void,
    status: ucs_status_t,
    info: *const ucp_tag_recv_info_t,
    completed: *mut c_void,
) {
    // SAFETY: UCP passes back what `prepare` gave it, once, and `info` lies in its request.
    unsafe {
        // Field by field: UCP has just stored them so, and one wide load would stall on that.
        let (sender_tag, length) = ((&raw const (*info).sender_tag).read_volatile(), (*info).length);
        (*request.cast::<Request>()).info = ucp_tag_recv_info_t { sender_tag, length };
        complete(request.cast(), status, completed);
    }
}
