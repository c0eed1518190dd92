//! Datatypes. Each has a type map, which says where its bytes are, and its contents, which say how it was made.

mod arrays;
mod constructors;
mod contents;
mod copier;
mod data;
mod external;
mod map;
mod pack;
mod payload;
mod predefined;
mod queries;
mod target;
mod typemap;
mod unpacked;
mod walk;

use std::sync::Arc;

use self::contents::Contents;
pub(crate) use self::data::{Data, Described, Triple};
pub(crate) use self::payload::{Payload, Run};
pub(crate) use self::predefined::{Basic, Number, constants, predefine};
pub(crate) use self::target::TargetData;
pub(crate) use self::typemap::{Typemap, product};
pub(crate) use self::unpacked::Unpacked;
use crate::abi::*;
use crate::failure::Result;
use crate::state::{State, state};

/// It is shared by count with the types that are made from it.
pub(crate) struct Datatype {
    pub(crate) typemap: Typemap,
    contents: Contents,
    /// How many basic elements it has, and their size in the representation external32.
    elements: usize,
    external_size: usize,
}

pub(crate) struct Entry {
    pub(crate) datatype: Arc<Datatype>,
    committed: bool,
    name: Vec<u8>,
    /// Counts the reductions that will pass this handle to a function of the program's. It outlives them.
    pub(crate) users: Arc<()>,
}

impl Entry {
    fn new(datatype: Arc<Datatype>, name: Vec<u8>) -> Self {
        Self { datatype, committed: false, name, users: Arc::default() }
    }
}

impl State {
    fn commit(&mut self, handle: Handle) -> Result<()> {
        let entry = self.types.get_mut(handle)?;
        entry.committed = true;
        self.runs.set(handle.0, Run::of(&entry.datatype.typemap));
        Ok(())
    }
}

/// Drops what is nested in `outer` one at a time, since a program can nest types deeper than any stack.
#[inline(never)]
fn drop_nested<T>(outer: &mut T, unnest: fn(&mut T, &mut Vec<T>)) {
    let mut nested = Vec::new();
    unnest(outer, &mut nested);
    while let Some(mut next) = nested.pop() {
        unnest(&mut next, &mut nested);
    }
}

/// The datatype that a handle names, committed or not.
pub(crate) fn datatype(handle: Handle) -> Result<Arc<Datatype>> {
    state(|state| state.types.get(handle).map(|entry| entry.datatype.clone()))
}

/// Asks something of its type map, without a count: programs do that in their inner loops.
#[inline]
pub(crate) fn inspect<R>(handle: Handle, question: impl FnOnce(&Typemap) -> R) -> Result<R> {
    state(|state| state.types.get(handle).map(|entry| question(&entry.datatype.typemap)))
}
