//! C's `long double`, with its arithmetic done in C.

use std::cmp::Ordering;
use std::ffi::{c_char, c_int};
use std::ops::{Add, Mul, Sub};

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct LongDouble(pub(crate) [u8; 16]);

unsafe extern "C" {
    safe fn pml_long_double_apply(left: &mut LongDouble, operation: c_char, right: &LongDouble);
    safe fn pml_long_double_less(left: &LongDouble, right: &LongDouble) -> c_int;
    safe fn pml_long_double_to_quadruple(bytes: &mut [u8; 16]);
    safe fn pml_long_double_from_quadruple(bytes: &mut [u8; 16]);
}

impl LongDouble {
    /// IEEE's binary128, in the processor's byte order.
    pub(crate) fn to_quadruple(mut self) -> [u8; 16] {
        pml_long_double_to_quadruple(&mut self.0);
        self.0
    }

    pub(crate) fn from_quadruple(mut bytes: [u8; 16]) -> Self {
        pml_long_double_from_quadruple(&mut bytes);
        Self(bytes)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $symbol:literal,)*) => {$(
        impl $trait for LongDouble {
            type Output = Self;

            fn $method(mut self, other: Self) -> Self {
                pml_long_double_apply(&mut self, $symbol as c_char, &other);
                self
            }
        }
    )*};
}

operators! { Add add b'+', Sub sub b'-', Mul mul b'*', }

impl PartialOrd for LongDouble {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(pml_long_double_less(other, self).cmp(&pml_long_double_less(self, other)))
    }
}

impl PartialEq for LongDouble {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}
