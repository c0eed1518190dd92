//! Where bytes are: in a buffer or a layout, in an active message, or in a peer's region.

mod buffer;
mod descriptor;
mod fragment;
mod layout;
mod pack;
mod reduction;

pub use buffer::Buffer;
pub use descriptor::{Access, Descriptor};
pub use fragment::{ACTIVE_PREFIX, ActiveMessage, Fragment};
pub(crate) use fragment::{Fragments, MAX_HEADER, Prefix};

pub use layout::Layout;
pub use pack::{Pack, Unpack};
pub(crate) use reduction::Operands;
pub use reduction::Reduction;
