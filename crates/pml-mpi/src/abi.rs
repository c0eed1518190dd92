//! The constants and layouts of the standard ABI (MPI 5.0, chapter 20), without their `MPI_`.
//! A test compares them all with a header.

#![forbid(unsafe_code)]

use std::ffi::c_int;

/// Any kind of handle. C sees a pointer; ours are numbers, and the predefined ones are below 4,096.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Handle(pub(crate) usize);

/// `MPI_Aint` and `MPI_Count`.
pub(crate) type Wide = i64;

/// `MPI_Status`. The fields after `error` are ours to choose.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub(crate) struct Status {
    pub(crate) source: c_int,
    pub(crate) tag: c_int,
    pub(crate) error: c_int,
    pub(crate) bytes: usize,
    pub(crate) cancelled: c_int,
    pub(crate) _spare: [c_int; 2],
}

/// Defines each group of constants, and a list of their names and values.
macro_rules! constants {
    ($($list:ident: $type:ty = $make:expr => { $($name:ident = $value:expr,)* })*) => {$(
        $(#[allow(dead_code, reason = "the standard has more than we use")] pub(crate) const $name: $type = $make($value);)*
        #[allow(dead_code, reason = "a test compares the lists with the header")]
        pub(crate) const $list: &[(&str, i64)] = &[$((concat!("MPI_", stringify!($name)), $value)),*];
    )*};
}

constants! {
    HANDLES: Handle = Handle => {
        OP_NULL = 0x20, SUM = 0x21, MIN = 0x22, MAX = 0x23, PROD = 0x24, BAND = 0x28, BOR = 0x29, BXOR = 0x2a,
        LAND = 0x30, LOR = 0x31, LXOR = 0x32, MINLOC = 0x38, MAXLOC = 0x39,
        COMM_NULL = 0x100, COMM_WORLD = 0x101, COMM_SELF = 0x102, GROUP_NULL = 0x108, GROUP_EMPTY = 0x109,
        MESSAGE_NULL = 0x128, MESSAGE_NO_PROC = 0x129, INFO_NULL = 0x130, INFO_ENV = 0x131,
        ERRHANDLER_NULL = 0x140, ERRORS_ARE_FATAL = 0x141, ERRORS_ABORT = 0x142, ERRORS_RETURN = 0x143,
        REQUEST_NULL = 0x180, DATATYPE_NULL = 0x200,
    }
    ADDRESSES_AND_LENGTHS: usize = std::convert::identity => {
        IN_PLACE = 1, BUFFER_AUTOMATIC = 2, MAX_ERROR_STRING = 512, MAX_LIBRARY_VERSION_STRING = 8192,
        MAX_OBJECT_NAME = 128, MAX_PROCESSOR_NAME = 256,
    }
    NUMBERS: c_int = std::convert::identity => {
        VERSION = 5, SUBVERSION = 0, ABI_VERSION = 1, ABI_SUBVERSION = 0, ERR_LASTCODE = 0x3fff,
        ANY_SOURCE = -1, ANY_TAG = -2, PROC_NULL = -3, ROOT = -4, UNDEFINED = -32766,
        THREAD_SINGLE = 0, THREAD_FUNNELED = 1024, THREAD_SERIALIZED = 2048, THREAD_MULTIPLE = 4096,
        ORDER_C = 12, ORDER_FORTRAN = 15, IDENT = 201, CONGRUENT = 202, SIMILAR = 203, UNEQUAL = 204,
        COMBINER_NAMED = 101, COMBINER_DUP = 102, COMBINER_CONTIGUOUS = 103, COMBINER_VECTOR = 104,
        COMBINER_HVECTOR = 105, COMBINER_INDEXED = 106, COMBINER_HINDEXED = 107, COMBINER_INDEXED_BLOCK = 108,
        COMBINER_HINDEXED_BLOCK = 109, COMBINER_STRUCT = 110, COMBINER_SUBARRAY = 111, COMBINER_RESIZED = 116,
        TAG_UB = 501, IO = 502, HOST = 503, WTIME_IS_GLOBAL = 504, APPNUM = 505, LASTUSEDCODE = 506,
        UNIVERSE_SIZE = 507, T_ERR_CANNOT_INIT = 1001, T_ERR_PVAR_NO_ATOMIC = 1018,
    }
    CLASSES: c_int = std::convert::identity => {
        SUCCESS = 0, ERR_BUFFER = 1, ERR_COUNT = 2, ERR_TYPE = 3, ERR_TAG = 4, ERR_COMM = 5, ERR_RANK = 6,
        ERR_REQUEST = 7, ERR_ROOT = 8, ERR_GROUP = 9, ERR_OP = 10, ERR_TOPOLOGY = 11, ERR_DIMS = 12,
        ERR_ARG = 13, ERR_UNKNOWN = 14, ERR_TRUNCATE = 15, ERR_OTHER = 16, ERR_INTERN = 17, ERR_PENDING = 18,
        ERR_IN_STATUS = 19, ERR_ACCESS = 20, ERR_AMODE = 21, ERR_ASSERT = 22, ERR_BAD_FILE = 23,
        ERR_BASE = 24, ERR_CONVERSION = 25, ERR_DISP = 26, ERR_DUP_DATAREP = 27, ERR_FILE_EXISTS = 28,
        ERR_FILE_IN_USE = 29, ERR_FILE = 30, ERR_INFO_KEY = 31, ERR_INFO_NOKEY = 32, ERR_INFO_VALUE = 33,
        ERR_INFO = 34, ERR_IO = 35, ERR_KEYVAL = 36, ERR_LOCKTYPE = 37, ERR_NAME = 38, ERR_NO_MEM = 39,
        ERR_NOT_SAME = 40, ERR_NO_SPACE = 41, ERR_NO_SUCH_FILE = 42, ERR_PORT = 43, ERR_QUOTA = 44,
        ERR_READ_ONLY = 45, ERR_RMA_ATTACH = 46, ERR_RMA_CONFLICT = 47, ERR_RMA_RANGE = 48,
        ERR_RMA_SHARED = 49, ERR_RMA_SYNC = 50, ERR_SERVICE = 51, ERR_SIZE = 52, ERR_SPAWN = 53,
        ERR_UNSUPPORTED_DATAREP = 54, ERR_UNSUPPORTED_OPERATION = 55, ERR_WIN = 56, ERR_RMA_FLAVOR = 57,
        ERR_PROC_ABORTED = 58, ERR_VALUE_TOO_LARGE = 59, ERR_SESSION = 60, ERR_ERRHANDLER = 61, ERR_ABI = 62,
    }
}
