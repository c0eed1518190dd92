//! The predefined reduction operations, on packed elements.

#![forbid(unsafe_code)]

use std::num::Wrapping;
use std::ops::{Add, BitAnd, BitOr, BitXor, Mul, Sub};

use bytemuck::{Pod, bytes_of, pod_read_unaligned};

use super::long_double::LongDouble;
use crate::abi::*;
use crate::datatype::Number::{Float, Signed, Unsigned};
use crate::datatype::{Basic, Datatype, datatype};
use crate::failure::{Result, failure};

/// Combines the second's elements into the first's.
pub(super) type Combine = fn(&mut [u8], &[u8]);

pub(super) fn operation(op: Handle, of: Handle, count: Wide) -> Result<Combine> {
    let of = if (count, of) == (0, DATATYPE_NULL) { Datatype::default() } else { datatype(of)? };
    // An empty datatype has nothing to combine, so any operation that exists will do.
    let empty = || (of.size() == 0).then(|| integer::<u8>(op).or(located::<u8, u8>(op))).flatten();
    let found = of.basic.and_then(|basic| on(basic, op)).or_else(empty);
    found.ok_or_else(|| failure!(ERR_OP, "that is no predefined operation on this datatype"))
}

fn on(basic: Basic, op: Handle) -> Option<Combine> {
    match basic {
        Basic::Number(Signed(1)) => integer::<i8>(op),
        Basic::Number(Signed(2)) => integer::<i16>(op),
        Basic::Number(Signed(4)) => integer::<i32>(op),
        Basic::Number(Signed(8)) => integer::<i64>(op),
        Basic::Number(Signed(_)) => integer::<i128>(op),
        Basic::Number(Unsigned(1)) => integer::<u8>(op),
        Basic::Number(Unsigned(2)) => integer::<u16>(op),
        Basic::Number(Unsigned(4)) => integer::<u32>(op),
        Basic::Number(Unsigned(_)) => integer::<u64>(op),
        Basic::Number(Float(4)) => arithmetic::<f32>(op),
        Basic::Number(Float(8)) => arithmetic::<f64>(op),
        Basic::Number(Float(_)) => arithmetic::<LongDouble>(op),
        Basic::Complex(4) => complex::<f32>(op),
        Basic::Complex(8) => complex::<f64>(op),
        Basic::Complex(_) => complex::<LongDouble>(op),
        Basic::Logical(size) => {
            on(Basic::Number(Signed(size)), op).filter(|_| matches!(op, LAND | LOR | LXOR))
        }
        Basic::Byte => integer::<u8>(op).filter(|_| matches!(op, BAND | BOR | BXOR)),
        Basic::Pair(Float(4), Float(_)) => located::<f32, f32>(op),
        Basic::Pair(Float(_), Float(_)) => located::<f64, f64>(op),
        Basic::Pair(Float(4), _) => located::<f32, i32>(op),
        Basic::Pair(Float(8), _) => located::<f64, i32>(op),
        Basic::Pair(Float(_), _) => located::<LongDouble, i32>(op),
        Basic::Pair(Signed(2), _) => located::<i16, i32>(op),
        Basic::Pair(Signed(4), _) => located::<i32, i32>(op),
        Basic::Pair(..) => located::<i64, i32>(op),
        Basic::Opaque(..) => None,
    }
}

#[inline(always)]
fn zip<T: Pod>(ours: &mut [u8], theirs: &[u8], combine: impl Fn(T, T) -> T) {
    for (ours, theirs) in ours.chunks_exact_mut(size_of::<T>()).zip(theirs.chunks_exact(size_of::<T>())) {
        ours.copy_from_slice(bytes_of(&combine(pod_read_unaligned(ours), pod_read_unaligned(theirs))));
    }
}

fn arithmetic<T: Pod + PartialOrd + Add<Output = T> + Mul<Output = T>>(op: Handle) -> Option<Combine> {
    Some(match op {
        SUM => |ours, theirs| zip(ours, theirs, T::add),
        PROD => |ours, theirs| zip(ours, theirs, T::mul),
        MIN => |ours, theirs| zip(ours, theirs, |a: T, b| if b < a { b } else { a }),
        MAX => |ours, theirs| zip(ours, theirs, |a: T, b| if b > a { b } else { a }),
        _ => return None,
    })
}

fn integer<T>(op: Handle) -> Option<Combine>
where
    T: Pod + PartialOrd + From<bool> + BitAnd<Output = T> + BitOr<Output = T> + BitXor<Output = T>,
    Wrapping<T>: Add<Output = Wrapping<T>> + Mul<Output = Wrapping<T>>,
{
    Some(match op {
        BAND => |ours, theirs| zip(ours, theirs, T::bitand),
        BOR => |ours, theirs| zip(ours, theirs, T::bitor),
        BXOR => |ours, theirs| zip(ours, theirs, T::bitxor),
        LAND => |ours, theirs| zip(ours, theirs, |a: T, b| (is_true(a) && is_true(b)).into()),
        LOR => |ours, theirs| zip(ours, theirs, |a: T, b| (is_true(a) || is_true(b)).into()),
        LXOR => |ours, theirs| zip(ours, theirs, |a: T, b| (is_true(a) != is_true(b)).into()),
        _ => return arithmetic::<Wrapping<T>>(op),
    })
}

fn is_true<T: Pod + PartialEq>(value: T) -> bool {
    value != T::zeroed()
}

fn complex<T: Pod + Add<Output = T> + Sub<Output = T> + Mul<Output = T>>(op: Handle) -> Option<Combine> {
    Some(match op {
        SUM => |ours, theirs| zip(ours, theirs, T::add),
        PROD => |ours, theirs| zip(ours, theirs, |[a, b]: [T; 2], [c, d]| [a * c - b * d, a * d + b * c]),
        _ => return None,
    })
}

fn located<Value: Pod + PartialOrd, Index: Pod + PartialOrd>(op: Handle) -> Option<Combine> {
    /// Of equal values, the lower index wins.
    fn choose<Value: Pod + PartialOrd, Index: Pod + PartialOrd>(
        ours: &mut [u8],
        theirs: &[u8],
        beats: fn(&Value, &Value) -> bool,
    ) {
        let size = size_of::<Value>() + size_of::<Index>();
        let read = |pair: &[u8]| -> (Value, Index) {
            (pod_read_unaligned(&pair[..size_of::<Value>()]), pod_read_unaligned(&pair[size_of::<Value>()..]))
        };
        for (ours, theirs) in ours.chunks_exact_mut(size).zip(theirs.chunks_exact(size)) {
            let (old, new) = (read(ours), read(theirs));
            if beats(&new.0, &old.0) || (new.0 == old.0 && new.1 < old.1) {
                ours.copy_from_slice(theirs);
            }
        }
    }
    Some(match op {
        MINLOC => |ours, theirs| choose::<Value, Index>(ours, theirs, Value::lt),
        MAXLOC => |ours, theirs| choose::<Value, Index>(ours, theirs, Value::gt),
        _ => return None,
    })
}
