//! The predefined datatypes, as they are on 64-bit Linux.

#![forbid(unsafe_code)]

use super::{Datatype, Entry, Envelope, Map, Run, Signature, Span};
use crate::abi::*;

use crate::state::state;

/// A kind of number, and its size in bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Number {
    Signed(usize),
    Unsigned(usize),
    /// 16 is C's `long double`.
    Float(usize),
}

/// What an element is to a reduction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Basic {
    Number(Number),
    /// Two floats of this size.
    Complex(usize),
    Logical(usize),
    Byte,
    /// A value and its index.
    Pair(Number, Number),
    /// No operation applies. It has this size and alignment.
    Opaque(usize, usize),
}

use Basic::{Byte, Complex, Logical, Opaque, Pair};
use Number::{Float, Signed, Unsigned};

const fn signed(size: usize) -> Basic {
    Basic::Number(Signed(size))
}

const fn unsigned(size: usize) -> Basic {
    Basic::Number(Unsigned(size))
}

const fn float(size: usize) -> Basic {
    Basic::Number(Float(size))
}

/// The standard allows no arithmetic on `MPI_CHAR`, but programs count on it.
const CHAR: Basic = if std::ffi::c_char::MIN == 0 { unsigned(1) } else { signed(1) };

#[rustfmt::skip]
const PREDEFINED: &[(usize, &str, Basic)] = &[
    (0x201, "AINT", signed(8)), (0x202, "COUNT", signed(8)), (0x203, "OFFSET", signed(8)),
    (0x207, "PACKED", Opaque(1, 1)),
    (0x208, "SHORT", signed(2)), (0x209, "INT", signed(4)), (0x20a, "LONG", signed(8)),
    (0x20b, "LONG_LONG_INT", signed(8)),
    (0x20c, "UNSIGNED_SHORT", unsigned(2)), (0x20d, "UNSIGNED", unsigned(4)),
    (0x20e, "UNSIGNED_LONG", unsigned(8)), (0x20f, "UNSIGNED_LONG_LONG", unsigned(8)),
    (0x210, "FLOAT", float(4)), (0x212, "C_COMPLEX", Complex(4)), (0x213, "CXX_FLOAT_COMPLEX", Complex(4)),
    (0x214, "DOUBLE", float(8)), (0x216, "C_DOUBLE_COMPLEX", Complex(8)),
    (0x217, "CXX_DOUBLE_COMPLEX", Complex(8)),
    (0x218, "LOGICAL", Logical(4)), (0x219, "INTEGER", signed(4)), (0x21a, "REAL", float(4)),
    (0x21b, "COMPLEX", Complex(4)), (0x21c, "DOUBLE_PRECISION", float(8)),
    (0x21d, "DOUBLE_COMPLEX", Complex(8)), (0x21e, "CHARACTER", Opaque(1, 1)),
    (0x220, "LONG_DOUBLE", float(16)), (0x224, "C_LONG_DOUBLE_COMPLEX", Complex(16)),
    (0x225, "CXX_LONG_DOUBLE_COMPLEX", Complex(16)),
    (0x228, "FLOAT_INT", Pair(Float(4), Signed(4))), (0x229, "DOUBLE_INT", Pair(Float(8), Signed(4))),
    (0x22a, "LONG_INT", Pair(Signed(8), Signed(4))), (0x22b, "2INT", Pair(Signed(4), Signed(4))),
    (0x22c, "SHORT_INT", Pair(Signed(2), Signed(4))), (0x22d, "LONG_DOUBLE_INT", Pair(Float(16), Signed(4))),
    (0x230, "2REAL", Pair(Float(4), Float(4))), (0x231, "2DOUBLE_PRECISION", Pair(Float(8), Float(8))),
    (0x232, "2INTEGER", Pair(Signed(4), Signed(4))),
    (0x238, "C_BOOL", Logical(1)), (0x239, "CXX_BOOL", Logical(1)), (0x23c, "WCHAR", Opaque(4, 4)),
    (0x240, "INT8_T", signed(1)), (0x241, "UINT8_T", unsigned(1)), (0x243, "CHAR", CHAR),
    (0x244, "SIGNED_CHAR", signed(1)), (0x245, "UNSIGNED_CHAR", unsigned(1)), (0x247, "BYTE", Byte),
    (0x248, "INT16_T", signed(2)), (0x249, "UINT16_T", unsigned(2)),
    (0x250, "INT32_T", signed(4)), (0x251, "UINT32_T", unsigned(4)),
    (0x258, "INT64_T", signed(8)), (0x259, "UINT64_T", unsigned(8)),
    (0x2c0, "LOGICAL1", Logical(1)), (0x2c1, "INTEGER1", signed(1)),
    (0x2c8, "LOGICAL2", Logical(2)), (0x2c9, "INTEGER2", signed(2)), (0x2ca, "REAL2", Opaque(2, 2)),
    (0x2d0, "LOGICAL4", Logical(4)), (0x2d1, "INTEGER4", signed(4)), (0x2d2, "REAL4", float(4)),
    (0x2d3, "COMPLEX4", Opaque(4, 2)),
    (0x2d8, "LOGICAL8", Logical(8)), (0x2d9, "INTEGER8", signed(8)), (0x2da, "REAL8", float(8)),
    (0x2db, "COMPLEX8", Complex(4)),
    (0x2e0, "LOGICAL16", Logical(16)), (0x2e1, "INTEGER16", signed(16)), (0x2e2, "REAL16", Opaque(16, 16)),
    (0x2e3, "COMPLEX16", Complex(8)), (0x2eb, "COMPLEX32", Opaque(32, 16)),
];

fn element(size: usize, alignment: usize) -> Datatype {
    let bounds = Some(Span { lower: 0, upper: size as Wide });
    let (map, signature, alignment) = (Map::run(size), Signature::element(size), alignment as Wide);
    Datatype { map, signature, bounds, true_bounds: bounds, alignment, ..Datatype::default() }
}

fn number(number: Number) -> Datatype {
    let (Signed(size) | Unsigned(size) | Float(size)) = number;
    element(size, size)
}

pub(crate) fn predefine() {
    for &(handle, name, basic) in PREDEFINED {
        let mut datatype = match basic {
            Basic::Number(kind) => number(kind),
            Complex(part) => element(2 * part, part),
            Logical(size) => element(size, size),
            Byte => element(1, 1),
            Opaque(size, alignment) => element(size, alignment),
            Pair(value, index) => {
                let (value, index) = (number(value), number(index));
                let parts = [(0, value.clone()), (value.extent().max(index.alignment), index)];
                Datatype::list(&parts).and_then(Datatype::padded).ok().expect("a pair is small")
            }
        };
        datatype.basic = Some(basic);
        state(|state| state.runs.set(handle, Run::of(&datatype)));
        let entry = Entry {
            datatype,
            committed: true,
            name: format!("MPI_{name}"),
            envelope: Envelope(COMBINER_NAMED, [0; 4]),
        };
        state(|state| state.types.predefine(Handle(handle), entry));
    }
}
