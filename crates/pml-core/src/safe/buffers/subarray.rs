//! Boxes within an array of several dimensions, which can be lent out side by side.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut, Range};

use bytemuck::{NoUninit, Pod};

use super::{RecvBuffer, SendBuffer};
use crate::data::Layout;
use crate::{Error, Result};

/// Where a box's elements are. The last index runs fastest, and its stride is 1.
#[derive(Debug)]
struct Cells<T, const N: usize> {
    first: *mut T,
    shape: [usize; N],
    strides: [usize; N],
}

impl<T, const N: usize> Clone for Cells<T, N> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, const N: usize> Copy for Cells<T, N> {}

impl<T, const N: usize> Cells<T, N> {
    fn new(all: *mut [T], shape: [usize; N]) -> Result<Self> {
        let (mut strides, mut len) = ([0; N], Some(1_usize));
        for axis in (0..N).rev() {
            strides[axis] = len.unwrap_or(0);
            len = len.and_then(|len| len.checked_mul(shape[axis]));
        }
        let cells = Self { first: all.cast(), shape, strides };
        (len == Some(all.len()))
            .then_some(cells)
            .ok_or(Error::Layout("its shape is not that of its elements"))
    }

    fn part(self, ranges: &[Range<usize>; N]) -> Result<Self> {
        if !ranges.iter().zip(self.shape).all(|(range, len)| range.start <= range.end && range.end <= len) {
            return Err(Error::Layout("a part lies outside its array"));
        }
        let first = self.first.wrapping_add(self.offset(ranges.each_ref().map(|range| range.start)));
        Ok(Self { first, shape: ranges.each_ref().map(Range::len), ..self })
    }

    #[inline]
    fn offset(&self, index: [usize; N]) -> usize {
        let stride = |axis: usize| if axis == N - 1 { 1 } else { self.strides[axis] };
        (0..N).fold(0, |offset: usize, axis| offset.wrapping_add(index[axis].wrapping_mul(stride(axis))))
    }

    #[inline]
    #[track_caller]
    fn at(&self, index: [usize; N]) -> *mut T {
        assert!(
            (0..N).all(|axis| index[axis] < self.shape[axis]),
            "{index:?} is outside a subarray of {:?}",
            self.shape
        );
        self.first.wrapping_add(self.offset(index))
    }

    fn layout(&self) -> Result<Layout> {
        let bytes = |stride: usize| stride.wrapping_mul(size_of::<T>()) as isize;
        Layout::array(self.first.cast(), size_of::<T>(), self.shape.into_iter().zip(self.strides.map(bytes)))
    }
}

/// A box within an array of `N` dimensions, to read and to send. The last index runs fastest.
#[derive(Debug)]
#[doc(alias = "MPI_Type_create_subarray")]
pub struct Subarray<'a, T, const N: usize>(Cells<T, N>, PhantomData<&'a [T]>);

/// The same, to write and to receive into. It can be cut into boxes that are lent out at once, although their rows
/// interleave:
///
/// ```
/// # use pml_core::{Comm, Result, SubarrayMut, backend::Backend};
/// # fn example(world: Comm<impl Backend>, left: u32, right: u32) -> Result<()> {
/// let mut cells = vec![0.0_f64; 10 * 11];
/// let [ghosts, ours] = SubarrayMut::new(&mut cells, [10, 11])?.into_parts([[0..10, 0..1], [0..10, 1..11]])?;
/// let ours = ours.into_shared();
/// world.scope(|scope| {
///     scope.irecv(ghosts, left, 0)?;
///     scope.isend(ours.part([0..10, 9..10])?, right, 0)?;
///     println!("meanwhile, {}", ours[[5, 5]]);
///     Ok(())
/// })
/// # }
/// ```
#[derive(Debug)]
pub struct SubarrayMut<'a, T, const N: usize>(Cells<T, N>, PhantomData<&'a mut [T]>);

// SAFETY: it is a `&[T]` with gaps.
unsafe impl<T: Sync, const N: usize> Send for Subarray<'_, T, N> {}
// SAFETY: as above.
unsafe impl<T: Sync, const N: usize> Sync for Subarray<'_, T, N> {}
// SAFETY: it is a `&mut [T]` with gaps.
unsafe impl<T: Send, const N: usize> Send for SubarrayMut<'_, T, N> {}
// SAFETY: as above.
unsafe impl<T: Sync, const N: usize> Sync for SubarrayMut<'_, T, N> {}

impl<T, const N: usize> Clone for Subarray<'_, T, N> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, const N: usize> Copy for Subarray<'_, T, N> {}

impl<'a, T, const N: usize> Subarray<'a, T, N> {
    /// A whole array of this shape.
    pub fn new(elements: &'a [T], shape: [usize; N]) -> Result<Self> {
        Ok(Self(Cells::new(std::ptr::from_ref(elements).cast_mut(), shape)?, PhantomData))
    }

    /// Its length along each axis.
    pub fn shape(&self) -> [usize; N] {
        self.0.shape
    }

    /// A box within it, whose indexes start again from zero.
    pub fn part(self, ranges: [Range<usize>; N]) -> Result<Self> {
        Ok(Self(self.0.part(&ranges)?, PhantomData))
    }
}

impl<'a, T, const N: usize> SubarrayMut<'a, T, N> {
    /// A whole array of this shape.
    pub fn new(elements: &'a mut [T], shape: [usize; N]) -> Result<Self> {
        Ok(Self(Cells::new(elements, shape)?, PhantomData))
    }

    /// Its length along each axis.
    pub fn shape(&self) -> [usize; N] {
        self.0.shape
    }

    /// Boxes within it, which must not overlap. Their indexes start again from zero.
    pub fn into_parts<const K: usize>(self, parts: [[Range<usize>; N]; K]) -> Result<[Self; K]> {
        let mut cells = [self.0; K];
        for (index, part) in parts.iter().enumerate() {
            let meets = |other: &[Range<usize>; N]| {
                part.iter().zip(other).all(|(a, b)| a.start.max(b.start) < a.end.min(b.end))
            };
            if parts[..index].iter().any(meets) {
                return Err(Error::Layout("two parts of an array overlap"));
            }
            cells[index] = self.0.part(part)?;
        }
        Ok(cells.map(|cells| Self(cells, PhantomData)))
    }

    /// The same box, only to read. Several sends and the program can then use it at once.
    pub fn into_shared(self) -> Subarray<'a, T, N> {
        Subarray(self.0, PhantomData)
    }
}

macro_rules! readable {
    ($($view:ident),*) => {$(
        impl<T, const N: usize> Index<[usize; N]> for $view<'_, T, N> {
            type Output = T;

            #[inline]
            fn index(&self, index: [usize; N]) -> &T {
                // SAFETY: the element is in this box, which nothing else may write.
                unsafe { &*self.0.at(index) }
            }
        }

        // SAFETY: the layout is the box, which is borrowed.
        unsafe impl<T: NoUninit, const N: usize> SendBuffer for $view<'_, T, N> {
            const ELEMENT: usize = size_of::<T>();
            const MOVABLE: bool = true;

            fn layout(&self) -> Result<Layout> {
                self.0.layout()
            }
        }
    )*};
}

readable!(Subarray, SubarrayMut);

impl<T, const N: usize> IndexMut<[usize; N]> for SubarrayMut<'_, T, N> {
    #[inline]
    fn index_mut(&mut self, index: [usize; N]) -> &mut T {
        // SAFETY: the element is in this box, and in no other.
        unsafe { &mut *self.0.at(index) }
    }
}

// SAFETY: the layout is the box, which nothing else reaches.
unsafe impl<T: Pod, const N: usize> RecvBuffer for SubarrayMut<'_, T, N> {
    const ELEMENT: usize = size_of::<T>();
    const MOVABLE: bool = true;

    fn layout_mut(&mut self) -> Result<Layout> {
        self.0.layout()
    }
}
