//! What a program can ask of a datatype.

use std::ffi::{c_char, c_int};

use super::{Datatype, Envelope, Span, inspect};
use crate::abi::*;
use crate::arguments::{Ref, or_undefined};
use crate::export::export;
use crate::failure::{Result, ensure};
use crate::state::state;

fn give(bounds: Option<Span>, lower: Ref<Wide>, extent: Ref<Wide>) -> Result<()> {
    let bounds = bounds.unwrap_or_default();
    lower.set(bounds.lower).and(extent.set(bounds.upper - bounds.lower))
}

fn envelope(of: Handle) -> Result<Envelope> {
    state(|state| state.types.get(of).map(|entry| entry.envelope))
}

export! {
    fn Type_size | Type_size_c | Type_size_x(of: Handle, size: Ref<Int>) {
        size.set(or_undefined::<Int>(Some(inspect(of, Datatype::size)?)))
    }

    fn Type_get_extent | Type_get_extent_c | Type_get_extent_x(of: Handle, lower: Ref<Wide>, extent: Ref<Wide>) {
        give(inspect(of, |of| of.bounds)?, lower, extent)
    }

    fn Type_get_true_extent | Type_get_true_extent_c | Type_get_true_extent_x(
        of: Handle, lower: Ref<Wide>, extent: Ref<Wide>,
    ) {
        give(inspect(of, |of| of.true_bounds)?, lower, extent)
    }

    fn Type_get_envelope(
        of: Handle, integers: Ref<c_int>, addresses: Ref<c_int>, datatypes: Ref<c_int>, combiner: Ref<c_int>,
    ) {
        let Envelope(constructor, [small, wide, large, types]) = envelope(of)?;
        ensure!(large == 0, ERR_TYPE, "a datatype with large counts needs MPI_Type_get_envelope_c");
        let mut counts = [(integers, small), (addresses, wide), (datatypes, types)].into_iter();
        counts.try_for_each(|(place, count)| place.set(or_undefined::<c_int>(Some(count)))).and(combiner.set(constructor))
    }

    fn Type_get_envelope_c(
        of: Handle, integers: Ref<Wide>, addresses: Ref<Wide>, large_counts: Ref<Wide>, datatypes: Ref<Wide>,
        combiner: Ref<c_int>,
    ) {
        let Envelope(constructor, counts) = envelope(of)?;
        let mut counts = [integers, addresses, large_counts, datatypes].into_iter().zip(counts);
        counts.try_for_each(|(place, count)| place.set(count as Wide)).and(combiner.set(constructor))
    }

    fn Type_set_name(of: Handle, name: Ref<c_char>) {
        state(|state| state.types.get_mut(of).map(|entry| entry.name = name.text()))
    }

    fn Type_get_name(of: Handle, name: Ref<c_char>, len: Ref<c_int>) {
        match of {
            DATATYPE_NULL => name.set_text("MPI_DATATYPE_NULL", MAX_OBJECT_NAME, len),
            _ => state(|state| name.set_text(&state.types.get(of)?.name, MAX_OBJECT_NAME, len)),
        }
    }
}
