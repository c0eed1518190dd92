//! Buffers that are not contiguous. The two sides of a message may have different ones.

use super::{RecvBuffer, SendBuffer};
use crate::data::{Buffer, Layout};
use crate::{Error, Pack, Result, Unpack};

/// Evenly spaced blocks of a contiguous buffer, such as a column of a matrix. All numbers count its
/// elements. They are checked when an operation starts.
///
/// ```
/// # use pml_core::{SendBuffer, Strided};
/// let matrix = [0.0_f64; 4 * 10]; // four rows of ten
/// let column = Strided { data: &matrix, first: 3, count: 4, block: 1, stride: 10 };
/// assert_eq!(column.layout()?.buffer().len(), 32);
/// # Ok::<(), pml_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Strided<D> {
    /// The buffer that holds the blocks.
    pub data: D,
    /// Where the first block starts.
    pub first: usize,
    /// How many blocks there are.
    pub count: usize,
    /// The length of each.
    pub block: usize,
    /// The distance from one block's start to the next's. Blocks that are received may not overlap.
    pub stride: usize,
}

impl<D> Strided<D> {
    fn within(&self, whole: Layout, element: usize) -> Result<Layout> {
        let (start, len) = whole.into_contiguous()?;
        let Self { first, count, block, stride, .. } = *self;
        if count == 0 || block == 0 {
            return Layout::pieces([]);
        }
        let end =
            || (count - 1).checked_mul(stride)?.checked_add(first)?.checked_add(block)?.checked_mul(element);
        if end().is_none_or(|end| end > len) {
            return Err(Error::Layout("its last block ends outside the buffer"));
        }
        // With a single block, the stride may be anything.
        let stride = stride.wrapping_mul(element) as isize;
        Layout::strided(start.wrapping_add(first * element), count, block * element, stride)
    }
}

// SAFETY: the blocks lie within the inner buffer's layout.
unsafe impl<D: SendBuffer> SendBuffer for Strided<D> {
    const ELEMENT: usize = D::ELEMENT;
    const MOVABLE: bool = D::MOVABLE;

    fn layout(&self) -> Result<Layout> {
        self.within(self.data.layout()?, D::ELEMENT)
    }
}

// SAFETY: as above. The inner buffer is not told what has been received, since that has gaps.
unsafe impl<D: RecvBuffer> RecvBuffer for Strided<D> {
    const ELEMENT: usize = D::ELEMENT;
    const MOVABLE: bool = D::MOVABLE;

    fn layout_mut(&mut self) -> Result<Layout> {
        if self.count > 1 && self.stride < self.block {
            return Err(Error::Layout("the blocks of a receive overlap"));
        }
        let whole = self.data.layout_mut()?;
        self.within(whole, D::ELEMENT)
    }
}

/// Contiguous buffers that make one message, in order: `Pieces(vec![&header[..], &body[..]])`.
#[derive(Clone, Debug)]
pub struct Pieces<D>(pub Vec<D>);

fn list(pieces: impl Iterator<Item = Result<Layout>>) -> Result<Layout> {
    let buffer = |piece: Result<Layout>| piece?.into_contiguous().map(|(start, len)| Buffer::new(start, len));
    Layout::pieces(pieces.map(buffer).collect::<Result<Vec<Buffer>>>()?)
}

// SAFETY: it is the pieces' own layouts, and the vector keeps them in place.
unsafe impl<D: SendBuffer> SendBuffer for Pieces<D> {
    const ELEMENT: usize = D::ELEMENT;
    const MOVABLE: bool = true;

    fn layout(&self) -> Result<Layout> {
        list(self.0.iter().map(D::layout))
    }
}

// SAFETY: as above.
unsafe impl<D: RecvBuffer> RecvBuffer for Pieces<D> {
    const ELEMENT: usize = D::ELEMENT;
    const MOVABLE: bool = true;

    fn layout_mut(&mut self) -> Result<Layout> {
        list(self.0.iter_mut().map(D::layout_mut))
    }

    unsafe fn received(&mut self, mut bytes: usize) {
        for piece in &mut self.0 {
            let Ok(layout) = piece.layout_mut() else { return };
            let filled = layout.buffer().len().min(bytes);
            bytes -= filled;
            // SAFETY: the message has filled the pieces in order, and this one's layout is as it was.
            unsafe { piece.received(filled) };
        }
    }
}

/// A value that is sent through its [`Pack`], or received through its [`Unpack`].
#[derive(Clone, Copy, Debug)]
pub struct Packed<P>(pub P);

// SAFETY: the layout only calls the value, through a shared borrow.
unsafe impl<P: Pack> SendBuffer for Packed<P> {
    const ELEMENT: usize = 1;
    const MOVABLE: bool = false;

    fn layout(&self) -> Result<Layout> {
        Layout::packing(&self.0)
    }
}

// SAFETY: the layout only calls the value, through the borrow that it was made from.
unsafe impl<P: Unpack> RecvBuffer for Packed<P> {
    const ELEMENT: usize = 1;
    const MOVABLE: bool = false;

    fn layout_mut(&mut self) -> Result<Layout> {
        Layout::unpacking(&mut self.0)
    }
}
