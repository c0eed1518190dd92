//! What a program can ask of a datatype.

use std::ffi::{c_char, c_int};
use std::sync::Arc;

use super::typemap::Span;
use super::{Contents, Datatype, Entry, Typemap, datatype, inspect};
use crate::abi::*;
use crate::arguments::{Array, Ref, Text, or_undefined};
use crate::export::export;
use crate::failure::{Result, ensure};
use crate::state::state;

fn give(bounds: Option<Span>, lower: Ref<Wide>, extent: Ref<Wide>) -> Result<()> {
    let bounds = bounds.unwrap_or_default();
    lower.set(bounds.lower).and(extent.set(bounds.upper - bounds.lower))
}

/// For the calls that have no place for large counts.
fn small(of: Handle) -> Result<Arc<Datatype>> {
    let of = datatype(of)?;
    ensure!(
        of.contents.large_counts.is_empty(),
        ERR_TYPE,
        "a datatype with large counts needs this call's _c form"
    );
    Ok(of)
}

impl Contents {
    /// How many integers, addresses, large counts and datatypes there are.
    fn envelope(&self) -> [usize; 4] {
        let types = if self.named.is_some() { 0 } else { self.types.len() };
        [self.integers.len(), self.addresses.len(), self.large_counts.len(), types]
    }

    /// Each derived datatype gets a new handle.
    fn give(
        &self,
        room: [Wide; 4],
        arrays: (Array<c_int>, Array<Wide>, Array<Wide>, Array<Handle>),
    ) -> Result<()> {
        ensure!(self.named.is_none(), ERR_TYPE, "a predefined datatype has no contents");
        let needed = self.envelope().map(|len| len as Wide);
        ensure!(
            needed.iter().zip(room).all(|(&needed, room)| needed <= room),
            ERR_ARG,
            "the arrays are shorter than {needed:?}"
        );
        arrays.0.write(needed[0])?.copy_from_slice(&self.integers);
        arrays.1.write(needed[1])?.copy_from_slice(&self.addresses);
        arrays.2.write(needed[2])?.copy_from_slice(&self.large_counts);
        arrays.3.write(needed[3])?.iter_mut().zip(&self.types).try_for_each(|(handle, part)| {
            state(|state| {
                *handle = part
                    .contents
                    .named
                    .unwrap_or_else(|| state.types.insert(Entry::new(part.clone(), Vec::new())));
                state.commit(*handle)
            })
        })
    }
}

export! {
    fn Type_size | Type_size_c | Type_size_x(of: MPI_Datatype, size: Ref<Int>) {
        size.set(or_undefined::<Int>(Some(inspect(of, Typemap::size)?)))
    }

    fn Type_get_extent | Type_get_extent_c | Type_get_extent_x(of: MPI_Datatype, lower: Ref<Bytes>, extent: Ref<Bytes>) {
        give(inspect(of, |of| of.bounds)?, lower, extent)
    }

    fn Type_get_true_extent | Type_get_true_extent_c | Type_get_true_extent_x(
        of: MPI_Datatype, lower: Ref<Bytes>, extent: Ref<Bytes>,
    ) {
        give(inspect(of, |of| of.true_bounds)?, lower, extent)
    }

    // These three were removed in MPI 3.
    fn Type_extent(of: MPI_Datatype, extent: Ref<MPI_Aint>) { extent.set(inspect(of, Typemap::extent)?) }
    fn Type_lb(of: MPI_Datatype, lower: Ref<MPI_Aint>) { lower.set(inspect(of, |of| of.bounds.unwrap_or_default().lower)?) }
    fn Type_ub(of: MPI_Datatype, upper: Ref<MPI_Aint>) { upper.set(inspect(of, |of| of.bounds.unwrap_or_default().upper)?) }

    fn Type_get_envelope(
        of: MPI_Datatype, integers: Ref<c_int>, addresses: Ref<c_int>, datatypes: Ref<c_int>, combiner: Ref<c_int>,
    ) {
        let contents = &small(of)?.contents;
        let [small, wide, _, types] = contents.envelope().map(|len| or_undefined::<c_int>(Some(len)));
        integers.set(small).and(addresses.set(wide)).and(datatypes.set(types)).and(combiner.set(contents.combiner))
    }

    fn Type_get_envelope_c(
        of: MPI_Datatype, integers: Ref<MPI_Count>, addresses: Ref<MPI_Count>, large_counts: Ref<MPI_Count>,
        datatypes: Ref<MPI_Count>, combiner: Ref<c_int>,
    ) {
        let contents = &datatype(of)?.contents;
        let mut counts = [integers, addresses, large_counts, datatypes].into_iter().zip(contents.envelope());
        counts.try_for_each(|(place, count)| place.set(count as Wide)).and(combiner.set(contents.combiner))
    }

    fn Type_get_contents(
        of: MPI_Datatype, most_integers: c_int, most_addresses: c_int, most_datatypes: c_int, integers: Array<c_int>,
        addresses: Array<MPI_Aint>, datatypes: Array<MPI_Datatype>,
    ) {
        let room = [most_integers, most_addresses, 0, most_datatypes].map(Wide::from);
        small(of)?.contents.give(room, (integers, addresses, Array::NONE, datatypes))
    }

    fn Type_get_contents_c(
        of: MPI_Datatype, most_integers: MPI_Count, most_addresses: MPI_Count, most_large: MPI_Count, most_datatypes: MPI_Count,
        integers: Array<c_int>, addresses: Array<MPI_Aint>, large_counts: Array<MPI_Count>, datatypes: Array<MPI_Datatype>,
    ) {
        let room = [most_integers, most_addresses, most_large, most_datatypes];
        datatype(of)?.contents.give(room, (integers, addresses, large_counts, datatypes))
    }

    fn Type_set_name(of: MPI_Datatype, name: Text) {
        state(|state| state.types.get_mut(of).map(|entry| entry.name = name.bytes().into()))
    }

    fn Type_get_name(of: MPI_Datatype, name: Ref<c_char>, len: Ref<c_int>) {
        match of {
            DATATYPE_NULL => name.set_text("MPI_DATATYPE_NULL", MAX_OBJECT_NAME, len),
            _ => state(|state| name.set_text(&state.types.get(of)?.name, MAX_OBJECT_NAME, len)),
        }
    }
}
