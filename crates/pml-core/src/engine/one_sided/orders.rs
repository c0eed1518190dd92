//! The active messages by which an origin has a region's owner do an operation.
//!
//! ```text
//! ┌───────┬─────────┬──────┐      ┌─────────┬──────────────────┐
//! │ Order │ strides │ data │      │ Receipt │ what was fetched │
//! └───────┴─────────┴──────┘      └─────────┴──────────────────┘
//! ```

#![forbid(unsafe_code)]

use bytemuck::{Pod, Zeroable};

use super::effect::Effect;
use crate::data::{AtomicKind, Update, Value};

/// Names the piece that is answered.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Receipt {
    /// Where it starts among its operation's bytes.
    pub(super) at: usize,
    pub(super) token: u32,
    pub(super) is_refused: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Order {
    pub(super) receipt: Receipt,
    pub(super) region: u64,
    operand: Value,
    expected: Value,
    /// The size of an element. The two engines must agree on an accumulator's.
    pub(super) size: u16,
    pub(super) strides: u16,
    accumulator: u16,
    effect: u8,
    pub(super) fetches: u8,
}

const COPY: u8 = AtomicKind::ALL.len() as u8;
const ACCUMULATE: u8 = COPY + 1;

impl Order {
    pub(super) fn of(effect: Effect) -> Self {
        match effect {
            Effect::Copy => Self { effect: COPY, ..Self::zeroed() },
            Effect::Accumulate(accumulator) => Self { effect: ACCUMULATE, accumulator, ..Self::zeroed() },
            Effect::Atomic(Update { kind, operand, expected, .. }) => {
                Self { effect: kind as u8, operand, expected, ..Self::zeroed() }
            }
        }
    }

    pub(super) fn effect(self) -> Option<Effect> {
        let Self { operand, expected, size, .. } = self;
        Some(match self.effect {
            COPY => Effect::Copy,
            ACCUMULATE => Effect::Accumulate(self.accumulator),
            kind => Effect::Atomic(Update {
                kind: *AtomicKind::ALL.get(usize::from(kind))?,
                size: size.into(),
                operand,
                expected,
            }),
        })
    }
}
