//! The buffer of buffered sends.

use pml::raw::Buffer;

use crate::abi::*;
use crate::arguments::{Memory, Ref, or_undefined};
use crate::export::export;
use crate::failure::ensure;
use crate::instance::{either, instance};
use crate::state::state;

/// Its address and its size, which detaching gives back.
pub(crate) type Attachment = (usize, usize);

export! {
    fn Buffer_attach | Buffer_attach_c(buffer: Memory, size: Int) {
        let is_automatic = buffer.address() == BUFFER_AUTOMATIC;
        ensure!(is_automatic || size >= 0, ERR_ARG, "the size {size} is negative");
        let size = if is_automatic { 0 } else { size as usize };
        ensure!(size == 0 || buffer.address() >= Memory::LOWEST, ERR_BUFFER, "the buffer is a null pointer");
        instance()?.engine(|engine| match is_automatic {
            true => engine.attach_growing(),
            // SAFETY: the program lends it until it is detached.
            false => unsafe { engine.attach(Buffer::new(buffer.at(0), size)) },
        })?;
        state(|state| state.attachment = Some((buffer.address(), size)));
        Ok(())
    }

    fn Buffer_detach | Buffer_detach_c(buffer: Ref<usize>, size: Ref<Int>) {
        let (address, bytes) = state(|state| state.attachment).unwrap_or_default();
        size.set(or_undefined::<Int>(Some(bytes)))?;
        either!(instance()?, pml => pml.detach());
        state(|state| state.attachment = None);
        buffer.set(address)
    }
}
