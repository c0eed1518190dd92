//! Where bytes are: in a buffer or a layout, in an active message, or in a peer's region.

mod atomic;
mod buffer;
mod descriptor;
mod fragment;
mod layout;
mod mapping;
mod pack;
mod reduction;
mod remote_layout;

pub use atomic::{Atomic, AtomicKind, Value, Word};
pub(crate) use atomic::{Update, is_word, load};
pub use buffer::Buffer;
pub use descriptor::{Access, Descriptor};
pub(crate) use descriptor::{Served, Terms};
pub use fragment::{ACTIVE_PREFIX, ActiveMessage, Fragment};
pub(crate) use fragment::{Fragments, MAX_HEADER, Prefix};
pub use layout::Layout;
pub use mapping::Mapping;
pub use pack::{Pack, Unpack};
pub(crate) use reduction::Operands;
pub use reduction::Reduction;
pub use remote_layout::RemoteLayout;
pub(crate) use remote_layout::{Cursor, Stride};
