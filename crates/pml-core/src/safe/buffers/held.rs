//! A buffer whose memory the fabric may be using.

use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr::NonNull;

use super::{RecvBuffer, SendBuffer};
use crate::data::{Buffer, Layout};
use crate::{Error, Result, Status};

/// Checks a message that has been received against the buffer's elements, and tells the buffer.
///
/// # Safety
///
/// `status` must be that of a successful receive into the buffer's last layout.
#[inline(always)]
pub(in crate::safe) unsafe fn commit_recv<T: RecvBuffer + ?Sized>(
    buffer: &mut T,
    status: Status,
) -> Result<Status> {
    if status.bytes().checked_rem(T::ELEMENT).is_some_and(|rest| rest != 0) {
        return Err(Error::PartialElement { status, element: T::ELEMENT });
    }
    // SAFETY: the caller's promise, and the check above.
    unsafe { buffer.received(status.bytes()) };
    Ok(status)
}

/// Neither way lets the compiler assume that ours is the only pointer in use, as moving a `Box` or
/// a `&mut` would.
enum Owner<T> {
    /// Always initialised.
    Here(MaybeUninit<T>),
    Boxed(NonNull<T>),
}

type Commit<T> = unsafe fn(&mut T, Status) -> Result<Status>;

pub(in crate::safe) struct Held<T> {
    layout: Layout,
    owner: Owner<T>,
    describe: fn(&mut T) -> Result<Layout>,
    /// None if that would do nothing.
    commit_recv: Option<Commit<T>>,
}

// SAFETY: it owns its `T` as a box does.
unsafe impl<T: Send> Send for Held<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Held<T> {}

impl Held<()> {
    pub(in crate::safe) fn nothing() -> Self {
        Self::undescribed((), true)
    }
}

impl<T> Held<T> {
    /// For an operation that finds its memory by itself.
    pub(in crate::safe) fn undescribed(buffers: T, movable: bool) -> Self {
        Self::new(buffers, movable, |_| Layout::pieces([]), None)
    }

    #[inline]
    pub(in crate::safe) fn for_send(buffer: T) -> Self
    where
        T: SendBuffer,
    {
        Self::new(buffer, T::MOVABLE, |buffer| T::layout(buffer), None)
    }

    #[inline]
    pub(in crate::safe) fn for_recv(buffer: T) -> Self
    where
        T: RecvBuffer,
    {
        Self::new(buffer, T::MOVABLE, T::layout_mut, Some(commit_recv))
    }

    #[inline(always)]
    fn new(
        buffer: T,
        movable: bool,
        describe: fn(&mut T) -> Result<Layout>,
        commit_recv: Option<Commit<T>>,
    ) -> Self {
        let owner = match movable {
            true => Owner::Here(MaybeUninit::new(buffer)),
            false => Owner::Boxed(NonNull::from(Box::leak(Box::new(buffer)))),
        };
        Self { layout: Layout::contiguous(std::ptr::null_mut(), 0), owner, describe, commit_recv }
    }

    /// The memory for an operation, which is valid until the buffer is next used.
    ///
    /// # Safety
    ///
    /// As for [`get`](Self::get).
    #[inline(always)]
    pub(in crate::safe) unsafe fn describe(&mut self) -> Result<Buffer> {
        // SAFETY: the caller's promise.
        self.layout = (self.describe)(unsafe { self.get_mut() })?;
        Ok(self.layout.buffer())
    }

    /// What an operation's result comes to for this buffer.
    ///
    /// # Safety
    ///
    /// It must be the result of the operation on the last memory described.
    #[inline(always)]
    pub(in crate::safe) unsafe fn commit_recv(&mut self, result: Result<Status>) -> Result<Status> {
        match self.commit_recv {
            // SAFETY: the caller's promise.
            Some(commit) => unsafe { commit(self.get_mut(), result?) },
            None => result,
        }
    }

    /// # Safety
    ///
    /// The fabric must not be using the memory.
    pub(in crate::safe) unsafe fn get(&self) -> &T {
        // SAFETY: the caller's promise.
        unsafe {
            match &self.owner {
                Owner::Here(buffer) => buffer.assume_init_ref(),
                Owner::Boxed(buffer) => buffer.as_ref(),
            }
        }
    }

    /// # Safety
    ///
    /// As for [`get`](Self::get).
    #[inline(always)]
    pub(in crate::safe) unsafe fn get_mut(&mut self) -> &mut T {
        // SAFETY: the caller's promise.
        unsafe {
            match &mut self.owner {
                Owner::Here(buffer) => buffer.assume_init_mut(),
                Owner::Boxed(buffer) => buffer.as_mut(),
            }
        }
    }

    /// # Safety
    ///
    /// As for [`get`](Self::get).
    #[inline(always)]
    pub(in crate::safe) unsafe fn into_inner(self) -> T {
        let mut held = ManuallyDrop::new(self);
        // SAFETY: both fields leave here, and `held` is not dropped.
        unsafe {
            drop(std::ptr::read(&held.layout));
            held.take()
        }
    }

    /// # Safety
    ///
    /// Once only.
    #[inline(always)]
    unsafe fn take(&mut self) -> T {
        // SAFETY: the caller's promise.
        unsafe {
            match &self.owner {
                Owner::Here(buffer) => buffer.assume_init_read(),
                Owner::Boxed(buffer) => *Box::from_raw(buffer.as_ptr()),
            }
        }
    }
}

impl<T> Drop for Held<T> {
    fn drop(&mut self) {
        // SAFETY: `into_inner` does not let it get here.
        drop(unsafe { self.take() });
    }
}
