//! What went wrong in a call, and its error class.

#![forbid(unsafe_code)]

use std::ffi::c_int;

use pml::Error;

use crate::abi::*;
use crate::errhandler::HandlerOwner;

pub(crate) type Result<T, E = Box<Failure>> = std::result::Result<T, E>;

pub(crate) struct Failure {
    /// A class, or a code of the program's own.
    pub(crate) code: c_int,
    pub(crate) detail: String,
    /// Whose handler takes it, if not that of the call's communicator.
    pub(crate) handler_owner: Option<HandlerOwner>,
}

impl Failure {
    #[cold]
    pub(crate) fn handled_by(mut self: Box<Self>, handler_owner: impl Into<HandlerOwner>) -> Box<Self> {
        self.handler_owner = Some(handler_owner.into());
        self
    }
}

macro_rules! failure {
    ($code:expr, $($detail:tt)*) => {
        Box::new($crate::failure::Failure { code: $code, detail: format!($($detail)*), handler_owner: None })
    };
}

macro_rules! ensure {
    ($condition:expr, $($failure:tt)*) => {
        if !$condition {
            return Err($crate::failure::cold(|| $crate::failure::failure!($($failure)*)));
        }
    };
}

pub(crate) use {ensure, failure};

/// Keeps the making of a failure out of its caller's frame.
#[cold]
#[inline(never)]
pub(crate) fn cold(make: impl FnOnce() -> Box<Failure>) -> Box<Failure> {
    make()
}

impl From<Error> for Box<Failure> {
    #[cold]
    fn from(error: Error) -> Self {
        let class = match error {
            Error::Truncated { .. } | Error::Mismatch { .. } => ERR_TRUNCATE,
            Error::InvalidRank { .. } => ERR_RANK,
            Error::InvalidTag(tag) => return crate::comm::refuse_tag(tag.0 as c_int),
            Error::TooLong { .. } | Error::Layout(_) | Error::Collective(_) => ERR_COUNT,
            Error::Closed => ERR_COMM,
            Error::StaleHandle | Error::StillActive | Error::NotPersistent | Error::Partition(_) => {
                ERR_REQUEST
            }
            Error::Revoked => crate::comm::ERR_REVOKED,
            Error::BufferFull { .. } | Error::BufferAttached => ERR_BUFFER,
            Error::OutOfMemory(_) | Error::TooManyRegions(_) => ERR_NO_MEM,
            Error::OutOfRange { .. } | Error::Refused => ERR_RMA_RANGE,
            Error::Misaligned { .. } => ERR_DISP,
            Error::UnknownAccumulator(_) => {
                return failure!(ERR_OP, "that is no predefined operation on this datatype");
            }
            Error::RankDied(_) | Error::PeerDied(_) => ERR_PROC_ABORTED,
            Error::Panicked => ERR_INTERN,
            _ => ERR_OTHER,
        };
        failure!(class, "{error}")
    }
}
