//! Handles as `int`s.

use std::ffi::c_int;

use crate::abi::Handle;
use crate::export::symbols;
use crate::request;

symbols! {
    fn Request_toint(request: Handle) -> c_int { request::to_int(request) }
    fn Request_fromint(number: c_int) -> Handle { request::from_int(number) }
}

/// Every other handle is its own `int`.
macro_rules! conversions {
    ($($to:ident $from:ident,)*) => {
        symbols! {$(
            fn $to(handle: Handle) -> c_int { handle.0 as c_int }
            fn $from(number: c_int) -> Handle { Handle(number as u32 as usize) }
        )*}
    };
}

conversions! {
    Comm_toint Comm_fromint, Errhandler_toint Errhandler_fromint, File_toint File_fromint,
    Group_toint Group_fromint, Info_toint Info_fromint, Message_toint Message_fromint, Op_toint Op_fromint,
    Session_toint Session_fromint, Type_toint Type_fromint, Win_toint Win_fromint,
}
