//! Active messages, regions, put and get.

mod active;
mod region;
mod remote;

pub use active::Handling;
pub use region::Region;
pub use remote::Remote;
