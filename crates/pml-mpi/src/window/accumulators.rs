//! The layer's accumulators: one for each predefined operation on each kind of element.

#![forbid(unsafe_code)]

use pml::Fabric;
use pml::raw::{Engine, Reduction};

use crate::abi::*;
use crate::collective::predefined_operation;
use crate::datatype::{self, Basic, Number};
use crate::failure::{Result, ensure};
use crate::state::State;

/// Every rank comes to the same number. An operation that only reads needs no more than the element's size, and so borrows `MPI_REPLACE`'s.
pub(super) fn id(basic: Basic, op: Handle) -> Result<u16> {
    ensure!((SUM..=NO_OP).contains(&op), ERR_OP, "an accumulate needs a predefined operation");
    let of_number = |number| match number {
        Number::Signed(size) => size.ilog2(),
        Number::Unsigned(size) => 8 + size.ilog2(),
        Number::Float(size) => 16 + size.ilog2(),
    };
    let element = match basic {
        Basic::Number(number) => of_number(number),
        Basic::Complex(size) => 24 + size.ilog2(),
        Basic::Logical(size) => 32 + size.ilog2(),
        Basic::Opaque(size, _) => 40 + size.ilog2(),
        Basic::Byte => 48,
        Basic::Pair(value, Number::Float(_)) => 64 + of_number(value),
        Basic::Pair(value, _) => 96 + of_number(value),
    };
    Ok((element as u16) << 8 | op.min(REPLACE).0 as u16)
}

/// Comes before the first window. C's elements need not be aligned.
pub(super) fn define(state: &mut State, engine: &mut Engine<Fabric>) {
    if std::mem::replace(&mut state.has_accumulators, true) {
        return;
    }
    for typemap in datatype::constants()
        .filter_map(|(_, handle)| Some(&state.types.get(Handle(handle)).ok()?.datatype.typemap))
    {
        let basic = typemap.basic.expect("it is predefined");
        for op in (SUM.0..=REPLACE.0).map(Handle) {
            let with = if op == REPLACE {
                Some(Reduction::of_bytes(typemap.size(), |_, _| ()))
            } else {
                predefined_operation(basic, op)
            };
            if let (Some(with), Ok(id)) = (with, id(basic, op)) {
                engine.set_accumulator(id, with, 1);
            }
        }
    }
}
