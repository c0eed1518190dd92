//! The predefined reduction operations, on packed elements.

#![forbid(unsafe_code)]

use std::ops::{Add, BitAnd, BitOr, BitXor, Mul, Sub};

use bytemuck::{Pod, Zeroable};
use pml::collective::{Commutative, Max, Min, Operator, Product, Sum};
use pml::raw::Reduction;

use crate::abi::*;
use crate::datatype::Basic;
use crate::datatype::Number::{Float, Signed, Unsigned};
use crate::failure::{Result, failure};
use crate::long_double::LongDouble;
use crate::state::State;

/// The reduction of `count` of a datatype by any operation.
#[inline]
pub(super) fn operation(state: &State, op: Handle, of: Handle, count: Wide) -> Result<Reduction> {
    let (basic, size) = match (count, of) {
        (0, DATATYPE_NULL) => (None, 0),
        _ => {
            state.types.get(of).map(|entry| (entry.datatype.typemap.basic, entry.datatype.typemap.size()))?
        }
    };
    if op.0 >= crate::state::FIRST_HANDLE {
        let own = state.operations.get(op)?;
        return if size == 0 { Ok(with(u8::max)) } else { own.reduction(of, state.types.get(of)?, count) };
    }
    // An empty datatype has nothing to combine, so any operation that exists will do.
    let empty = || (size == 0).then(|| integer::<u8>(op).or(located::<u8, u8>(op))).flatten();
    let found = basic.and_then(|basic| predefined_operation(basic, op)).or_else(empty);
    found.ok_or_else(|| failure!(ERR_OP, "that is no predefined operation on this datatype"))
}

pub(crate) fn predefined_operation(basic: Basic, op: Handle) -> Option<Reduction> {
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
        Basic::Number(Float(4)) => f32::arithmetic(op),
        Basic::Number(Float(8)) => f64::arithmetic(op),
        Basic::Number(Float(_)) => long_double(op),
        Basic::Complex(4) => complex::<f32>(op),
        Basic::Complex(8) => complex::<f64>(op),
        Basic::Complex(_) => complex::<LongDouble>(op),
        Basic::Logical(size) => {
            predefined_operation(Basic::Number(Signed(size)), op).filter(|_| matches!(op, LAND | LOR | LXOR))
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

fn with<T: Pod>(operation: impl Fn(T, T) -> T + Send + Sync + 'static) -> Reduction {
    Commutative(operation).reduction()
}

/// The operations that the layer has on `T`.
trait Arithmetic: Pod {
    fn arithmetic(op: Handle) -> Option<Reduction>;
}

impl<T: Pod> Arithmetic for T
where
    Sum: Operator<T>,
    Product: Operator<T>,
    Min: Operator<T>,
    Max: Operator<T>,
{
    fn arithmetic(op: Handle) -> Option<Reduction> {
        Some(match op {
            SUM => Sum.reduction(),
            PROD => Product.reduction(),
            MIN => Min.reduction(),
            MAX => Max.reduction(),
            _ => return None,
        })
    }
}

fn long_double(op: Handle) -> Option<Reduction> {
    Some(match op {
        SUM => with(LongDouble::add),
        PROD => with(LongDouble::mul),
        MIN => with(|a: LongDouble, b| if b < a { b } else { a }),
        MAX => with(|a: LongDouble, b| if b > a { b } else { a }),
        _ => return None,
    })
}

fn integer<T>(op: Handle) -> Option<Reduction>
where
    T: Arithmetic + PartialEq + From<bool> + BitAnd<Output = T> + BitOr<Output = T> + BitXor<Output = T>,
{
    Some(match op {
        BAND => with(T::bitand),
        BOR => with(T::bitor),
        BXOR => with(T::bitxor),
        LAND => with(|a: T, b| (is_true(a) && is_true(b)).into()),
        LOR => with(|a: T, b| (is_true(a) || is_true(b)).into()),
        LXOR => with(|a: T, b| (is_true(a) != is_true(b)).into()),
        _ => return T::arithmetic(op),
    })
}

fn is_true<T: Pod + PartialEq>(value: T) -> bool {
    value != T::zeroed()
}

fn complex<T: Pod + Add<Output = T> + Sub<Output = T> + Mul<Output = T>>(op: Handle) -> Option<Reduction> {
    Some(match op {
        SUM => with(|[a, b]: [T; 2], [c, d]| [a + c, b + d]),
        PROD => with(|[a, b]: [T; 2], [c, d]| [a * c - b * d, a * d + b * c]),
        _ => return None,
    })
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Located<Value, Index>(Value, Index);

fn located<Value: Pod + PartialOrd, Index: Pod + PartialOrd>(op: Handle) -> Option<Reduction> {
    /// Of equal values, the lower index wins.
    fn choose<Value: Copy + PartialOrd, Index: Copy + PartialOrd>(
        old: Located<Value, Index>,
        new: Located<Value, Index>,
        beats: fn(&Value, &Value) -> bool,
    ) -> Located<Value, Index> {
        let (Located(old_value, old_index), Located(value, index)) = (old, new);
        if beats(&value, &old_value) || (value == old_value && index < old_index) { new } else { old }
    }
    Some(match op {
        MINLOC => with(|old, new| choose::<Value, Index>(old, new, Value::lt)),
        MAXLOC => with(|old, new| choose::<Value, Index>(old, new, Value::gt)),
        _ => return None,
    })
}
