//! From the layer's packed elements to what a user operation takes.

#![forbid(unsafe_code)]

use pml::{Pack, Unpack};

use super::map::Form;
use super::{Data, Typemap};
use crate::abi::*;
use crate::arguments::Memory;
use crate::failure::{Result, ensure};

/// Room for some elements as their datatype lays them out, for a function of the program's. Only their own bytes are touched.
pub(crate) struct Unpacked {
    data: Data,
    _memory: Vec<u128>,
}

impl Unpacked {
    /// How far before packed elements their datatype's displacements would count from, if they are laid out so already.
    pub(crate) fn offset_if_dense(of: &Typemap) -> Option<Wide> {
        (matches!(of.map.form, Form::Run) && of.extent() == of.size() as Wide).then_some(of.map.start)
    }

    pub(crate) fn new(of: &Typemap, count: usize) -> Result<Self> {
        let all = of.contiguous(count)?;
        // A function may copy whole elements, with their padding.
        let [bounds, data] = [all.bounds, all.true_bounds].map(Option::unwrap_or_default);
        let (lower, upper) = (bounds.lower.min(data.lower) & !15, bounds.upper.max(data.upper));
        let (span, mut memory) = (upper.abs_diff(lower) as usize, Vec::<u128>::new());
        ensure!(
            memory.try_reserve_exact(span / 16 + 1).is_ok(),
            ERR_NO_MEM,
            "a user operation needs room for the {span} bytes that its datatype spans"
        );
        Ok(Self {
            data: Data { base: Memory::of(memory.as_mut_ptr()).moved(-lower), map: all.map },
            _memory: memory,
        })
    }

    /// Gives the address that the displacements count from.
    pub(crate) fn unpack(&mut self, packed: &[u8]) -> Memory {
        self.data.unpack(0, packed);
        self.data.base
    }

    pub(crate) fn pack(&self, packed: &mut [u8]) {
        self.data.pack(0, packed);
    }
}
