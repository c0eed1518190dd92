//! How a datatype engine plugs in.

#![forbid(unsafe_code)]

/// Data that turns itself into a message, a stretch at a time.
///
/// The fabric calls it from inside the instance, on whichever thread is making progress, for
/// stretches in any order and perhaps more than once. It must not use the instance. A panic aborts
/// the process, since part of the message has left and C code is on the stack.
pub trait Pack: Sync {
    /// The message's length in bytes. It is asked once, before the send starts.
    fn packed_len(&self) -> usize;

    /// Fills all of `packed` with the message from byte `offset` on. Either end of that stretch
    /// may lie inside an element.
    fn pack(&self, offset: usize, packed: &mut [u8]);
}

/// Data that takes a message, a stretch at a time. It is called as [`Pack`] is.
pub trait Unpack: Send {
    /// The longest message that it takes, in bytes. It is asked once, before the receive starts.
    fn capacity(&self) -> usize;

    /// Takes `packed` as the message from byte `offset` on.
    fn unpack(&mut self, offset: usize, packed: &[u8]);
}
