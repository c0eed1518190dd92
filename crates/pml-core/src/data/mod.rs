//! Where a message's bytes are: in one stretch of memory, or laid out over many.

mod buffer;
mod layout;
mod pack;

pub use buffer::Buffer;
pub use layout::Layout;
pub use pack::{Pack, Unpack};
