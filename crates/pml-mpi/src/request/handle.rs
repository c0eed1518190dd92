//! A request's handle. Nearly every request is one of the engine's, and its handle is then the engine's with two bits
//! more, so starting it allocates nothing. A [composite](super::Composite) has a place in a table.

#![forbid(unsafe_code)]

use std::ffi::c_int;

use pml::raw::Request;

use crate::abi::*;
use crate::state::state;

/// No other handle has these bits, and no index of the engine's.
const PLAIN: usize = 1 << 31;
const PERSISTENT: usize = 1 << 30;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lifetime {
    Once,
    Persistent,
}

#[inline(always)]
pub(super) fn of(request: Request, lifetime: Lifetime) -> Handle {
    Handle(request.to_bits() as usize | PLAIN | if lifetime == Lifetime::Persistent { PERSISTENT } else { 0 })
}

/// The engine's request, unless the handle is null or a composite's.
#[inline(always)]
pub(crate) fn plain(handle: Handle) -> Option<(Request, Lifetime)> {
    let lifetime = if handle.0 & PERSISTENT == 0 { Lifetime::Once } else { Lifetime::Persistent };
    (handle.0 & PLAIN != 0).then(|| (Request::from_bits((handle.0 & !(PLAIN | PERSISTENT)) as u64), lifetime))
}

/// An `int` has no room for a request's generation, so that is kept here.
pub(crate) fn to_int(handle: Handle) -> c_int {
    if let Some((request, _)) = plain(handle) {
        state(|state| {
            if state.origins.get(request.index()).is_some() {
                state.converted.set(request.index(), handle);
            }
        });
    }
    handle.0 as c_int
}

pub(crate) fn from_int(number: c_int) -> Handle {
    let handle = Handle(number as u32 as usize);
    plain(handle)
        .and_then(|(request, _)| state(|state| state.converted.get(request.index()).copied()))
        .unwrap_or(handle)
}
