//! Active messages, regions, and the operations on them.

mod accumulate;
mod active;
mod region;
mod remote;

pub use accumulate::Accumulator;
pub use active::Handling;
pub use region::Region;
pub use remote::Remote;
