//! A thin MPI with the MPI 5 standard ABI, on the messaging layer's public API alone: the reference
//! embedding. `docs/mpi.md` says what works.
//!
//! A C function is declared with `export!`, which gives it its names, checks its
//! pointers and passes its errors to a handler.

mod abi;
mod arguments;
mod collective;
mod comm;
mod conversions;
mod datatype;
mod environment;
mod errhandler;
mod export;
mod failure;
mod group;
mod instance;
mod point_to_point;
mod request;
mod state;
mod status;
mod unsupported;
