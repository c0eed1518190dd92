//! An MPI with the MPI 5 standard ABI, on the messaging layer's public API alone: the reference
//! embedding. `docs/mpi.md` says what works.
//!
//! A C function is declared with `export!`, which gives it its names and its line in the header, checks its
//! pointers and passes its errors to a handler.

mod abi;
mod arguments;
mod attribute;
mod collective;
mod comm;
mod conversions;
mod datatype;
mod environment;
mod errhandler;
mod error_codes;
mod export;
mod failure;
mod group;
mod header;
mod info;
mod instance;
mod lifecycle;
mod long_double;
mod point_to_point;
mod request;
mod session;
mod state;
mod status;
mod topology;
mod unsupported;
mod window;
