//! C's pointers, as the standard lets us use them. Only C can make one, and by calling it promises
//! what the standard asks: that is why their methods are safe.

use std::ffi::{CStr, c_char, c_int, c_void};

use crate::abi::*;
use crate::failure::{Failure, Result, ensure, failure};

/// What is checked before a function's body runs.
pub(crate) trait Argument {
    fn check(&self, _name: &str) -> Result<()> {
        Ok(())
    }
}

impl Argument for c_int {}
impl Argument for Wide {}
impl Argument for Handle {}
impl Argument for Memory {}
impl Argument for Statuses {}
impl<T> Argument for *mut T {}
impl<Function> Argument for Option<Function> {}
impl<T> Argument for Array<T> {}

/// These are the same to us, and `const` in the header.
pub(crate) type In<T> = Ref<T>;
pub(crate) type List<T> = Array<T>;
pub(crate) type Input = Memory;
pub(crate) type Text = In<c_char>;

/// Where an address is to go. The header calls it `void *`, so that C need not cast.
pub(crate) type AddressOut = Ref<*mut c_void>;

/// One value of the caller's, to read or to write.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Ref<T>(*mut T);

impl<T> Argument for Ref<T> {
    #[inline(always)]
    fn check(&self, name: &str) -> Result<()> {
        #[cold]
        fn refuse(name: &str) -> Box<Failure> {
            failure!(ERR_ARG, "{name} is a null pointer")
        }
        if self.0.is_null() { Err(refuse(name)) } else { Ok(()) }
    }
}

impl<T> Ref<T> {
    #[inline(always)]
    pub(crate) fn get(&self) -> T
    where
        T: Copy,
    {
        // SAFETY: it has been checked, and the caller promises the rest.
        unsafe { self.0.read() }
    }

    pub(crate) fn as_ptr(&self) -> *mut T {
        self.0
    }

    /// It cannot fail, and returns what a function's last step should.
    #[inline(always)]
    pub(crate) fn set(&self, value: impl Into<T>) -> Result<()> {
        // SAFETY: as above.
        unsafe { self.0.write(value.into()) };
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: as above.
        change(unsafe { &mut *self.0 })
    }
}

impl Ref<c_char> {
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: as above.
        unsafe { CStr::from_ptr(self.0) }.to_bytes()
    }

    /// Writes as much of `text` as fits `room` with its NUL, and says how much that was.
    pub(crate) fn put_text(&self, text: impl AsRef<[u8]>, room: usize) -> c_int {
        let text = &text.as_ref()[..text.as_ref().len().min(room - 1)];
        // SAFETY: the standard gives the room.
        unsafe {
            self.0.copy_from(text.as_ptr().cast(), text.len());
            self.0.add(text.len()).write(0);
        }
        text.len() as c_int
    }

    pub(crate) fn set_text(&self, text: impl AsRef<[u8]>, room: usize, len: Ref<c_int>) -> Result<()> {
        len.set(self.put_text(text, room))
    }
}

impl Array<c_char> {
    /// Writes as much of `text` as fits the `room` that the program gives, which may be none, and sets that to what it needs.
    pub(crate) fn offer_text(&self, text: &[u8], room: Ref<c_int>) -> Result<()> {
        ensure!(room.get() >= 0, ERR_ARG, "the length {} is negative", room.get());
        if let len @ 1.. = self.write(room.get())?.len() {
            Ref(self.0).put_text(text, len);
        }
        room.set(text.len() as c_int + 1)
    }
}

/// An array whose length is another argument. An empty one may be null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Array<T>(*mut T);

impl<T> Array<T> {
    pub(crate) const NONE: Self = Self(std::ptr::null_mut());

    /// For telling the constants that may stand for an array.
    pub(crate) fn address(&self) -> usize {
        self.0.addr()
    }

    /// Writes as many of `values` as there is `room` for.
    pub(crate) fn fill(&self, values: &[T], room: c_int) -> Result<()>
    where
        T: Copy,
    {
        let len = values.len().min(count(room)?);
        self.write(len as Wide).map(|array| array.copy_from_slice(&values[..len]))
    }

    #[inline(always)]
    fn checked(&self, len: impl Into<Wide>) -> Result<*mut [T]> {
        let len = count(len)?;
        ensure!(len == 0 || !self.0.is_null(), ERR_ARG, "an array of {len} is a null pointer");
        Ok(std::ptr::slice_from_raw_parts_mut(if len == 0 { std::ptr::dangling_mut() } else { self.0 }, len))
    }

    #[inline(always)]
    pub(crate) fn read(&self, len: impl Into<Wide>) -> Result<&[T]> {
        // SAFETY: the caller promises that many.
        self.checked(len).map(|array| unsafe { &*array })
    }

    #[expect(clippy::mut_from_ref, reason = "it is a pointer")]
    #[inline(always)]
    pub(crate) fn write(&self, len: impl Into<Wide>) -> Result<&mut [T]> {
        // SAFETY: as above.
        self.checked(len).map(|array| unsafe { &mut *array })
    }
}

/// Where one status or several go, unless they are ignored.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Statuses(*mut Status);

impl Statuses {
    pub(crate) const IGNORED: Self = Self(std::ptr::null_mut());

    #[inline(always)]
    pub(crate) fn at(self, index: usize) -> Self {
        if self.0.is_null() { self } else { Self(self.0.wrapping_add(index)) }
    }

    #[inline(always)]
    pub(crate) fn update(self, change: impl FnOnce(&mut Status)) {
        // SAFETY: the caller promises one for each request.
        unsafe { self.0.as_mut() }.map(change);
    }
}

/// The address of a buffer, from which a datatype's displacements count.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Memory(usize);

impl Memory {
    /// No memory is below this, but `MPI_BOTTOM` and the other special addresses are.
    pub(crate) const LOWEST: usize = 4096;
    pub(crate) const BOTTOM: Self = Self(BOTTOM);

    pub(crate) fn of<T>(pointer: *const T) -> Self {
        Self(pointer.expose_provenance())
    }

    #[inline(always)]
    pub(crate) fn moved(self, displacement: Wide) -> Self {
        Self(self.0.wrapping_add_signed(displacement as isize))
    }

    #[inline(always)]
    pub(crate) fn address(self) -> usize {
        self.0
    }

    pub(crate) fn is_in_place(self) -> bool {
        self.0 == IN_PLACE
    }

    #[inline(always)]
    pub(crate) fn at(self, displacement: Wide) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.moved(displacement).0)
    }
}

#[inline]
pub(crate) fn count(count: impl Into<Wide>) -> Result<usize> {
    let count = count.into();
    ensure!(count >= 0, ERR_COUNT, "the count {count} is negative");
    Ok(count as usize)
}

/// A result for a query that gives `MPI_UNDEFINED` when there is none, or when it does not fit.
pub(crate) fn or_undefined<Int: TryFrom<usize> + From<c_int>>(value: Option<usize>) -> Int {
    value.and_then(|value| value.try_into().ok()).unwrap_or(UNDEFINED.into())
}
