//! One-sided operations: active messages, our regions, and puts and gets on our peers'.

pub(super) mod active;
pub(super) mod regions;
pub(super) mod transfers;
