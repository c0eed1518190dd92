//! Making, committing and freeing derived datatypes.

use std::ffi::c_int;
use std::sync::Arc;

use super::{Contents, Datatype, Entry, Run, Typemap, datatype, product};
use crate::abi::*;
use crate::arguments::{self, List, Ref};
use crate::attribute::{self, Kind};
use crate::export::export;
use crate::failure::{Result, ensure};
use crate::state::{State, state};

pub(super) fn publish(typemap: Typemap, contents: Contents, handle: Ref<Handle>) -> Result<()> {
    let entry = Entry::new(Datatype::new(typemap, contents).into(), Vec::new());
    handle.set(state(|state| state.types.insert(entry)))
}

fn length(len: impl Into<Wide>) -> Result<usize> {
    let len = len.into();
    ensure!(len >= 0, ERR_ARG, "the block length {len} is negative");
    Ok(len as usize)
}

/// `len` gives each block's length. The displacements are in multiples of `unit`.
fn indexed<Int: Into<Wide>>(
    old: &Typemap,
    len: impl Fn(usize) -> Int,
    places: &[impl Copy + Into<Wide>],
    unit: Wide,
) -> Result<Typemap> {
    Typemap::list(
        places
            .iter()
            .enumerate()
            .map(|(index, &at)| Ok((product(at.into(), unit)?, length(len(index))?, old))),
    )
}

/// One that a reduction still needs keeps its handle and its attributes, until a later one is freed.
fn free(handle: Handle) -> Result<()> {
    let is_used = |state: &mut State, handle| {
        state.types.get(handle).is_ok_and(|entry| Arc::strong_count(&entry.users) > 1)
    };
    let unused: Vec<Handle> = state(|state| {
        state.types.check_freeable(handle)?;
        ensure!(!state.freed_types.contains(&handle), ERR_TYPE, "the datatype has been freed");
        let candidates = std::mem::take(&mut state.freed_types).into_iter().chain([handle]);
        let (used, unused) = candidates.partition(|&freed| is_used(state, freed));
        state.freed_types = used;
        Ok(unused)
    })?;
    for freed in unused {
        match freed == handle {
            true => attribute::delete_all(Kind::Datatype, freed)?,
            false => attribute::discard_all(Kind::Datatype, freed),
        }
        state(|state| state.types.remove(freed).inspect(|_| state.runs.set(freed.0, Run::default())))?;
    }
    Ok(())
}

export! {
    fn Type_contiguous | Type_contiguous_c(count: Int, old: MPI_Datatype, new: Ref<MPI_Datatype>) {
        let old = datatype(old)?;
        let made = old.typemap.contiguous(arguments::count(count)?)?;
        publish(made, Contents::of::<Int>(COMBINER_CONTIGUOUS, [old]).counts(&[count]), new)
    }

    fn Type_vector | Type_vector_c(count: Int, len: Int, stride: Int, old: MPI_Datatype, new: Ref<MPI_Datatype>) {
        let (blocks, old) = (arguments::count(count)?, datatype(old)?);
        let made = old.typemap.contiguous(length(len)?)?.repeat(blocks, product(stride, old.typemap.extent())?)?;
        publish(made, Contents::of::<Int>(COMBINER_VECTOR, [old]).counts(&[count, len, stride]), new)
    }

    fn Type_create_hvector = Type_hvector | Type_create_hvector_c(
        count: Int, len: Int, stride: Bytes, old: MPI_Datatype, new: Ref<MPI_Datatype>,
    ) {
        let old = datatype(old)?;
        let made = old.typemap.contiguous(length(len)?)?.repeat(arguments::count(count)?, stride)?;
        publish(made, Contents::of::<Int>(COMBINER_HVECTOR, [old]).counts(&[count, len]).addresses(&[stride]), new)
    }

    fn Type_indexed | Type_indexed_c(count: Int, lens: List<Int>, places: List<Int>, old: MPI_Datatype, new: Ref<MPI_Datatype>) {
        let (lens, places, old) = (lens.read(count)?, places.read(count)?, datatype(old)?);
        let made = indexed(&old.typemap, |index| lens[index], places, old.typemap.extent())?;
        publish(made, Contents::of::<Int>(COMBINER_INDEXED, [old]).counts(&[count]).counts(lens).counts(places), new)
    }

    fn Type_create_hindexed = Type_hindexed | Type_create_hindexed_c(
        count: Int, lens: List<Int>, places: List<Bytes>, old: MPI_Datatype, new: Ref<MPI_Datatype>,
    ) {
        let (lens, places, old) = (lens.read(count)?, places.read(count)?, datatype(old)?);
        let made = indexed(&old.typemap, |index| lens[index], places, 1)?;
        publish(made, Contents::of::<Int>(COMBINER_HINDEXED, [old]).counts(&[count]).counts(lens).addresses(places), new)
    }

    fn Type_create_indexed_block | Type_create_indexed_block_c(
        count: Int, len: Int, places: List<Int>, old: MPI_Datatype, new: Ref<MPI_Datatype>,
    ) {
        let (places, old) = (places.read(count)?, datatype(old)?);
        let made = indexed(&old.typemap, |_| len, places, old.typemap.extent())?;
        publish(made, Contents::of::<Int>(COMBINER_INDEXED_BLOCK, [old]).counts(&[count, len]).counts(places), new)
    }

    fn Type_create_hindexed_block | Type_create_hindexed_block_c(
        count: Int, len: Int, places: List<Bytes>, old: MPI_Datatype, new: Ref<MPI_Datatype>,
    ) {
        let (places, old) = (places.read(count)?, datatype(old)?);
        let made = indexed(&old.typemap, |_| len, places, 1)?;
        publish(made, Contents::of::<Int>(COMBINER_HINDEXED_BLOCK, [old]).counts(&[count, len]).addresses(places), new)
    }

    fn Type_create_struct = Type_struct | Type_create_struct_c(
        count: Int, lens: List<Int>, places: List<Bytes>, types: List<MPI_Datatype>, new: Ref<MPI_Datatype>,
    ) {
        let (lens, places, handles) = (lens.read(count)?, places.read(count)?, types.read(count)?);
        let mut types = Vec::with_capacity(handles.len());
        handles.iter().try_for_each(|&of| datatype(of).map(|of| types.push(of)))?;
        let fields = places.iter().zip(lens).zip(&types).map(|((&at, &len), of)| Ok((at, length(len)?, &of.typemap)));
        let made = Typemap::list(fields)?.padded()?;
        publish(made, Contents::of::<Int>(COMBINER_STRUCT, types).counts(&[count]).counts(lens).addresses(places), new)
    }

    fn Type_create_resized | Type_create_resized_c(old: MPI_Datatype, lower: Bytes, extent: Bytes, new: Ref<MPI_Datatype>) {
        let old = datatype(old)?;
        let made = old.typemap.clone().resized(lower, extent)?;
        publish(made, Contents::of::<Int>(COMBINER_RESIZED, [old]).addresses(&[lower, extent]), new)
    }

    fn Type_dup(old: MPI_Datatype, new: Ref<MPI_Datatype>) {
        let (original, committed) = state(|state| state.types.get(old).map(|entry| (entry.datatype.clone(), entry.committed)))?;
        publish(original.typemap.clone(), Contents::of::<c_int>(COMBINER_DUP, [original]), new)?;
        if committed {
            state(|state| state.commit(new.get()))?;
        }
        attribute::copy_all(Kind::Datatype, old, new.get()).inspect_err(|_| {
            attribute::discard_all(Kind::Datatype, new.get());
            let _ = free(new.get()).and(new.set(DATATYPE_NULL));
        })
    }

    fn Type_commit(datatype: Ref<MPI_Datatype>) {
        state(|state| state.commit(datatype.get()))
    }

    fn Type_free(datatype: Ref<MPI_Datatype>) {
        free(datatype.get()).and_then(|()| datatype.set(DATATYPE_NULL))
    }
}
