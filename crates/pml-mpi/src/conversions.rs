//! Handles as `int`s.

use std::ffi::c_int;

use crate::abi::*;
use crate::export::symbols;
use crate::request;

symbols! {
    fn Request_toint(request: MPI_Request) -> c_int { request::to_int(request) }
    fn Request_fromint(number: c_int) -> MPI_Request { request::from_int(number) }
}

/// Every other handle is its own `int`.
macro_rules! conversions {
    ($($type:ident: $to:ident $from:ident,)*) => {
        symbols! {$(
            fn $to(handle: $type) -> c_int { handle.0 as c_int }
            fn $from(number: c_int) -> $type { Handle(number as u32 as usize) }
        )*}
    };
}

conversions! {
    MPI_Comm: Comm_toint Comm_fromint,
    MPI_Errhandler: Errhandler_toint Errhandler_fromint,
    MPI_File: File_toint File_fromint,
    MPI_Group: Group_toint Group_fromint,
    MPI_Info: Info_toint Info_fromint,
    MPI_Message: Message_toint Message_fromint,
    MPI_Op: Op_toint Op_fromint,
    MPI_Session: Session_toint Session_fromint,
    MPI_Datatype: Type_toint Type_fromint,
    MPI_Win: Win_toint Win_fromint,
}
