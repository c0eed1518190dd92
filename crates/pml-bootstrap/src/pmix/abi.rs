//! The little that we use of PMIx's ABI, which its standard (version 4) fixes.

use std::ffi::{CStr, c_char, c_int, c_void};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

pub(super) type Status = c_int;
pub(super) const SUCCESS: Status = 0;
/// A call that takes a callback has finished without it.
pub(super) const OPERATION_SUCCEEDED: Status = -157;
pub(super) const ERR_UNREACH: Status = -25;
pub(super) const ERR_LOST_CONNECTION: Status = -61;

pub(super) const RANK_WILDCARD: u32 = u32::MAX - 1;
pub(super) const GLOBAL: u8 = 3;

const BOOL: u16 = 1;
const UINT32: u16 = 14;
const BYTE_OBJECT: u16 = 27;

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Proc {
    pub(super) nspace: [c_char; 256],
    pub(super) rank: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Bytes {
    start: *mut u8,
    len: usize,
}

#[repr(C)]
union Data {
    flag: bool,
    uint32: u32,
    bytes: Bytes,
    widest: [usize; 3],
}

#[repr(C)]
pub(super) struct Value {
    kind: u16,
    data: Data,
}

impl Value {
    /// It points to `bytes`, which PMIx only copies.
    pub(super) fn of(bytes: &[u8]) -> Self {
        let mut data = Data { widest: [0; 3] };
        data.bytes = Bytes { start: bytes.as_ptr().cast_mut(), len: bytes.len() };
        Self { kind: BYTE_OBJECT, data }
    }

    /// Frees a value that `PMIx_Get` made, and gives its bytes. `PMIx_Value_free` is too new to rely on.
    ///
    /// # Safety
    ///
    /// `value` must be such a one.
    pub(super) unsafe fn into_bytes(value: *mut Self) -> Option<Vec<u8>> {
        // SAFETY: the kind says which field is set, and PMIx took both pieces of memory from malloc.
        unsafe {
            let Self { kind, data } = value.read();
            libc::free(value.cast());
            match kind {
                UINT32 => Some(data.uint32.to_ne_bytes().into()),
                BYTE_OBJECT if !data.bytes.start.is_null() => {
                    let bytes = std::slice::from_raw_parts(data.bytes.start, data.bytes.len).to_vec();
                    libc::free(data.bytes.start.cast());
                    Some(bytes)
                }
                _ => None,
            }
        }
    }
}

#[repr(C)]
pub(super) struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

impl Info {
    pub(super) fn flag(name: &CStr) -> Self {
        let (mut key, mut data) = ([0; 512], Data { widest: [0; 3] });
        key[..name.count_bytes()].copy_from_slice(name.to_bytes());
        data.flag = true;
        Self { key, flags: 0, value: Value { kind: BOOL, data } }
    }
}

type Callback = unsafe extern "C" fn(Status, *mut c_void);

/// Its arguments are the handler's id, the event, its source, two arrays with their lengths, and the last step.
type EventHandler = unsafe extern "C" fn(
    usize,
    Status,
    *const Proc,
    *mut Info,
    usize,
    *mut Info,
    usize,
    Option<EventDone>,
    *mut c_void,
);
pub(super) type EventDone =
    unsafe extern "C" fn(Status, *mut Info, usize, Option<Callback>, *mut c_void, *mut c_void);

pub(super) struct Pmix {
    /// With no callback, it waits until the handler has been registered.
    pub(super) register_event_handler: unsafe extern "C" fn(
        *const Status,
        usize,
        *const Info,
        usize,
        EventHandler,
        *const c_void,
        *mut c_void,
    ) -> Status,
    pub(super) init: unsafe extern "C" fn(*mut Proc, *mut Info, usize) -> Status,
    pub(super) finalize: unsafe extern "C" fn(*const Info, usize) -> Status,
    pub(super) abort: unsafe extern "C" fn(c_int, *const c_char, *mut Proc, usize) -> Status,
    pub(super) put: unsafe extern "C" fn(u8, *const c_char, *mut Value) -> Status,
    pub(super) commit: unsafe extern "C" fn() -> Status,
    pub(super) fence_nb:
        unsafe extern "C" fn(*const Proc, usize, *const Info, usize, Callback, *mut c_void) -> Status,
    pub(super) get:
        unsafe extern "C" fn(*const Proc, *const c_char, *const Info, usize, *mut *mut Value) -> Status,
    /// What these two give comes from malloc.
    pub(super) resolve_nodes: unsafe extern "C" fn(*const c_char, *mut *mut c_char) -> Status,
    pub(super) resolve_peers:
        unsafe extern "C" fn(*const c_char, *const c_char, *mut *mut Proc, *mut usize) -> Status,
    pub(super) error_string: unsafe extern "C" fn(Status) -> *const c_char,
}

impl Pmix {
    /// The library has a thread, so it is never unloaded. Its plugins look for its symbols.
    pub(super) fn load() -> Result<Self, libloading::Error> {
        // SAFETY: the library is PMIx, and these are the standard's signatures.
        unsafe {
            let library = Box::leak(Box::new(Library::open(Some("libpmix.so.2"), RTLD_NOW | RTLD_GLOBAL)?));
            Ok(Self {
                register_event_handler: *library.get(b"PMIx_Register_event_handler")?,
                init: *library.get(b"PMIx_Init")?,
                finalize: *library.get(b"PMIx_Finalize")?,
                abort: *library.get(b"PMIx_Abort")?,
                put: *library.get(b"PMIx_Put")?,
                commit: *library.get(b"PMIx_Commit")?,
                fence_nb: *library.get(b"PMIx_Fence_nb")?,
                get: *library.get(b"PMIx_Get")?,
                resolve_nodes: *library.get(b"PMIx_Resolve_nodes")?,
                resolve_peers: *library.get(b"PMIx_Resolve_peers")?,
                error_string: *library.get(b"PMIx_Error_string")?,
            })
        }
    }
}
