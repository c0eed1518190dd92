//! The predefined datatypes, as they are on 64-bit Linux.

use std::ffi::c_int;

use super::{Contents, Datatype, Entry, Typemap, datatype};
use crate::abi::*;
use crate::arguments::Ref;
use crate::export::export;
use crate::failure::failure;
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

/// Each one's name without its `MPI_`, and its handle.
pub(crate) fn constants() -> impl Iterator<Item = (&'static str, usize)> {
    PREDEFINED.iter().map(|&(handle, name, _)| (name, handle))
}

fn named(name: &str) -> Option<Handle> {
    constants().find(|&(known, _)| known == name).map(|(_, handle)| Handle(handle))
}

/// The types of a pair's value and index.
fn halves(pair: &'static str) -> [Handle; 2] {
    let names = pair
        .strip_prefix('2')
        .map(|half| [half; 2])
        .or(pair.strip_suffix("_INT").map(|value| [value, "INT"]));
    names.expect("a pair is named for its halves").map(|name| named(name).expect("they are predefined"))
}

fn define(handle: Handle, name: &'static str, basic: Basic) -> Datatype {
    let mut contents = Contents::of::<c_int>(COMBINER_NAMED, []);
    contents.named = Some(handle);
    let mut typemap = match basic {
        Basic::Number(Signed(size) | Unsigned(size) | Float(size)) | Logical(size) => {
            Typemap::element(size, size)
        }
        Complex(part) => Typemap::element(2 * part, part),
        Byte => Typemap::element(1, 1),
        Opaque(size, alignment) => Typemap::element(size, alignment),
        Pair(..) => {
            contents.types = halves(name).map(|half| datatype(half).ok().expect("it comes first")).into();
            let [value, index] = [0, 1].map(|half| contents.types[half].typemap.clone());
            let after_value = value.extent().max(index.alignment);
            Typemap::joined(&[(0, value), (after_value, index)])
                .and_then(Typemap::padded)
                .ok()
                .expect("a pair is small")
        }
    };
    typemap.basic = Some(basic);
    let external_size = match name {
        _ if matches!(basic, Pair(..)) => return Datatype::new(typemap, contents),
        "LONG" | "UNSIGNED_LONG" => 4,
        "WCHAR" => 2,
        _ => typemap.size(),
    };
    Datatype { typemap, contents, elements: 1, external_size }
}

pub(crate) fn predefine() {
    for &(handle, name, basic) in PREDEFINED {
        let entry = Entry::new(define(Handle(handle), name, basic).into(), format!("MPI_{name}").into());
        state(|state| {
            state.types.predefine(Handle(handle), entry);
            state.commit(Handle(handle)).ok().expect("it has just been defined");
        });
    }
}

export! {
    fn Type_match_size(class: c_int, size: c_int, found: Ref<MPI_Datatype>) {
        let kind = match class {
            TYPECLASS_INTEGER => "INTEGER",
            TYPECLASS_REAL => "REAL",
            TYPECLASS_COMPLEX => "COMPLEX",
            _ => return Err(failure!(ERR_ARG, "{class} is no class of types")),
        };
        found.set(named(&format!("{kind}{size}")).ok_or_else(|| failure!(ERR_ARG, "no {kind} has {size} bytes"))?)
    }

    fn Type_get_value_index(value: MPI_Datatype, index: MPI_Datatype, pair: Ref<MPI_Datatype>) {
        datatype(value).and(datatype(index))?;
        let found = PREDEFINED.iter().find(|&&(_, name, basic)| matches!(basic, Pair(..)) && halves(name) == [value, index]);
        pair.set(found.map_or(DATATYPE_NULL, |&(handle, ..)| Handle(handle)))
    }
}
