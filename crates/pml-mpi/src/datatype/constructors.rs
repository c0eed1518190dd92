//! Making, committing and freeing derived datatypes.

use std::ffi::c_int;
use std::iter::repeat;

use super::{Datatype, Entry, Envelope, Run, datatype, product};
use crate::abi::*;
use crate::arguments::{self, Array, Ref};
use crate::export::export;
use crate::failure::{Result, ensure};

use crate::state::state;

impl Envelope {
    /// Of a constructor whose `_c` form takes all its `numbers` and `addresses` as large counts.
    fn of<Int>(combiner: c_int, numbers: usize, addresses: usize, datatypes: usize) -> Self {
        match size_of::<Int>() == size_of::<c_int>() {
            true => Self(combiner, [numbers, addresses, 0, datatypes]),
            false => Self(combiner, [0, 0, numbers + addresses, datatypes]),
        }
    }
}

fn publish(datatype: Datatype, envelope: Envelope, handle: Ref<Handle>) -> Result<()> {
    let entry = Entry { datatype, committed: false, name: String::new(), envelope };
    handle.set(state(|state| state.types.insert(entry)))
}

fn commit(handle: Handle) -> Result<()> {
    state(|state| {
        let entry = state.types.get_mut(handle)?;
        entry.committed = true;
        state.runs.set(handle.0, Run::of(&entry.datatype));
        Ok(())
    })
}

fn block(of: &Datatype, len: Wide) -> Result<Datatype> {
    ensure!(len >= 0, ERR_ARG, "the block length {len} is negative");
    of.contiguous(len as usize)
}

fn widened<Int: Copy + Into<Wide>>(numbers: &[Int]) -> impl Iterator<Item = Wide> {
    numbers.iter().map(|&number| number.into())
}

/// The displacements are in the old type's extents if `scaled`, and otherwise in bytes.
fn indexed(
    old: Handle,
    lengths: impl Iterator<Item = Wide>,
    displacements: impl Iterator<Item = Wide>,
    scaled: bool,
) -> Result<Datatype> {
    let old = datatype(old)?;
    let unit = if scaled { old.extent() } else { 1 };
    let parts = displacements.zip(lengths).map(|(at, len)| Ok((product(at, unit)?, block(&old, len)?)));
    Datatype::list(&parts.collect::<Result<Vec<(Wide, Datatype)>>>()?)
}

/// Each dimension's size, subsize and start, from the one that varies fastest.
fn subarray(old: Handle, dimensions: Vec<(Wide, (Wide, Wide))>) -> Result<Datatype> {
    let mut part = datatype(old)?;
    let (mut stride, mut offset) = (part.extent(), 0);
    for (size, (subsize, start)) in dimensions {
        let fits = (0..=size).contains(&subsize) && (0..=size - subsize).contains(&start);
        ensure!(size > 0 && fits, ERR_ARG, "{subsize} elements from {start} on do not lie within {size}");
        part = part.repeat(subsize as usize, stride)?;
        let whole = product(size, stride)?;
        (offset, stride) = (start.wrapping_mul(stride).wrapping_add(offset), whole);
    }
    Datatype::list(&[(offset, part)])?.resized(0, stride)
}

export! {
    fn Type_contiguous | Type_contiguous_c(count: Int, old: Handle, new: Ref<Handle>) {
        let made = datatype(old)?.contiguous(arguments::count(count)?)?;
        publish(made, Envelope::of::<Int>(COMBINER_CONTIGUOUS, 1, 0, 1), new)
    }

    fn Type_vector | Type_vector_c(count: Int, len: Int, stride: Int, old: Handle, new: Ref<Handle>) {
        let (count, old) = (arguments::count(count)?, datatype(old)?);
        let made = block(&old, len.into())?.repeat(count, product(stride, old.extent())?)?;
        publish(made, Envelope::of::<Int>(COMBINER_VECTOR, 3, 0, 1), new)
    }

    fn Type_create_hvector | Type_create_hvector_c(count: Int, len: Int, stride: Wide, old: Handle, new: Ref<Handle>) {
        let made = block(&datatype(old)?, len.into())?.repeat(arguments::count(count)?, stride)?;
        publish(made, Envelope::of::<Int>(COMBINER_HVECTOR, 2, 1, 1), new)
    }

    fn Type_indexed | Type_indexed_c(count: Int, lens: Array<Int>, places: Array<Int>, old: Handle, new: Ref<Handle>) {
        let made = indexed(old, widened(lens.read(count)?), widened(places.read(count)?), true)?;
        publish(made, Envelope::of::<Int>(COMBINER_INDEXED, 1 + 2 * count as usize, 0, 1), new)
    }

    fn Type_create_hindexed | Type_create_hindexed_c(
        count: Int, lens: Array<Int>, places: Array<Wide>, old: Handle, new: Ref<Handle>,
    ) {
        let made = indexed(old, widened(lens.read(count)?), widened(places.read(count)?), false)?;
        publish(made, Envelope::of::<Int>(COMBINER_HINDEXED, 1 + count as usize, count as usize, 1), new)
    }

    fn Type_create_indexed_block | Type_create_indexed_block_c(
        count: Int, len: Int, places: Array<Int>, old: Handle, new: Ref<Handle>,
    ) {
        let made = indexed(old, repeat(len.into()), widened(places.read(count)?), true)?;
        publish(made, Envelope::of::<Int>(COMBINER_INDEXED_BLOCK, 2 + count as usize, 0, 1), new)
    }

    fn Type_create_hindexed_block | Type_create_hindexed_block_c(
        count: Int, len: Int, places: Array<Wide>, old: Handle, new: Ref<Handle>,
    ) {
        let made = indexed(old, repeat(len.into()), widened(places.read(count)?), false)?;
        publish(made, Envelope::of::<Int>(COMBINER_HINDEXED_BLOCK, 2, count as usize, 1), new)
    }

    fn Type_create_struct | Type_create_struct_c(
        count: Int, lens: Array<Int>, places: Array<Wide>, types: Array<Handle>, new: Ref<Handle>,
    ) {
        let fields = places.read(count)?.iter().zip(widened(lens.read(count)?)).zip(types.read(count)?);
        let parts = fields.map(|((&at, len), &of)| Ok((at, block(&datatype(of)?, len)?)));
        let made = Datatype::list(&parts.collect::<Result<Vec<(Wide, Datatype)>>>()?)?.padded()?;
        publish(made, Envelope::of::<Int>(COMBINER_STRUCT, 1 + count as usize, count as usize, count as usize), new)
    }

    fn Type_create_subarray | Type_create_subarray_c(
        rank: c_int, sizes: Array<Int>, subsizes: Array<Int>, starts: Array<Int>, order: c_int, old: Handle,
        new: Ref<Handle>,
    ) {
        ensure!(rank > 0, ERR_DIMS, "an array cannot have {rank} dimensions");
        ensure!(matches!(order, ORDER_C | ORDER_FORTRAN), ERR_ARG, "{order} is no order");
        let parts = widened(subsizes.read(rank)?).zip(widened(starts.read(rank)?));
        let mut dimensions: Vec<(Wide, (Wide, Wide))> = widened(sizes.read(rank)?).zip(parts).collect();
        if order == ORDER_C {
            dimensions.reverse();
        }
        let mut envelope = Envelope::of::<Int>(COMBINER_SUBARRAY, 3 * rank as usize, 0, 1);
        envelope.1[0] += 2;
        publish(subarray(old, dimensions)?, envelope, new)
    }

    fn Type_create_resized | Type_create_resized_c(old: Handle, lower: Wide, extent: Wide, new: Ref<Handle>) {
        publish(datatype(old)?.resized(lower, extent)?, Envelope::of::<Int>(COMBINER_RESIZED, 0, 2, 1), new)
    }

    fn Type_dup(old: Handle, new: Ref<Handle>) {
        let committed = state(|state| state.types.get(old).map(|entry| entry.committed))?;
        publish(datatype(old)?, Envelope(COMBINER_DUP, [0, 0, 0, 1]), new)?;
        if committed { commit(new.get()) } else { Ok(()) }
    }

    fn Type_commit(datatype: Ref<Handle>) {
        commit(datatype.get())
    }

    fn Type_free(datatype: Ref<Handle>) {
        state(|state| state.types.remove(datatype.get()).inspect(|_| state.runs.set(datatype.get().0, Run::default())))?;
        datatype.set(DATATYPE_NULL)
    }
}
