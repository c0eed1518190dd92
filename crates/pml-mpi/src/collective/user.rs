//! The program's own reduction operations, and `MPI_Reduce_local`.

use std::ffi::{c_int, c_void};
use std::sync::{Mutex, PoisonError};

use pml::raw::Reduction;

use super::operations::operation;
use crate::abi::*;
use crate::arguments::{Input, Memory, Ref};
use crate::datatype::{Data, Entry, Typemap, Unpacked, inspect};
use crate::export::export;
use crate::failure::{Result, ensure, failure};
use crate::state::{FIRST_HANDLE, state, while_inside_engine};

type UserFunction<Count> = unsafe extern "C" fn(*mut c_void, *mut c_void, *mut Count, *mut Handle);

aliases! {
    UserFunction<c_int>: MPI_User_function;
    UserFunction<Wide>: MPI_User_function_c;
}

#[derive(Clone, Copy)]
enum Function {
    Small(MPI_User_function),
    Large(MPI_User_function_c),
}

pub(crate) struct UserOperation {
    function: Function,
    commutes: bool,
}

/// Elements with gaps go to the program's function about this many bytes at a time.
const UNPACKED_AT_ONCE: usize = 64 << 10;

impl Function {
    /// `count` fits an `int`.
    fn call(self, (left, right): (Memory, Memory), count: usize, mut of: Handle) {
        let (left, right) = (left.at(0).cast(), right.at(0).cast());
        // SAFETY: the program gave us the function for this, and both have `count` of the datatype.
        unsafe {
            match self {
                Self::Small(function) => function(left, right, &mut (count as c_int), &mut of),
                Self::Large(function) => function(left, right, &mut (count as Wide), &mut of),
            }
        }
    }

    /// On any number of elements, where they lie.
    fn call_in_place(self, (left, right): (Memory, Memory), count: usize, (of, extent): (Handle, Wide)) {
        for first in (0..count).step_by(c_int::MAX as usize) {
            let passed = first as Wide * extent;
            self.call(
                (left.moved(passed), right.moved(passed)),
                (count - first).min(c_int::MAX as usize),
                of,
            );
        }
    }
}

impl UserOperation {
    /// For `count` of a datatype. The layer combines packed elements, and the program's function those that lie as the datatype
    /// has them.
    #[inline(never)]
    pub(super) fn reduction(&self, handle: Handle, of: &Entry, count: Wide) -> Result<Reduction> {
        let (function, user, of) = (self.function, of.users.clone(), &of.datatype.typemap);
        let (size, extent) = (of.size(), of.extent());
        let reduction = match Unpacked::offset_if_dense(of) {
            Some(offset) => Reduction::of_bytes(size, move |left, right| {
                let (_keeps_the_handle, count) = (&user, left.len() / size);
                let both =
                    (Memory::of(left.as_ptr()).moved(-offset), Memory::of(right.as_mut_ptr()).moved(-offset));
                while_inside_engine(|| function.call_in_place(both, count, (handle, extent)));
            }),
            None => {
                let batch =
                    (UNPACKED_AT_ONCE / size.max(extent.unsigned_abs() as usize)).min(count as usize).max(1);
                let rooms = Mutex::new((Unpacked::new(of, batch)?, Unpacked::new(of, batch)?));
                Reduction::of_bytes(size, move |left, right| {
                    let (_keeps_the_handle, (lower, upper)) =
                        (&user, &mut *rooms.lock().unwrap_or_else(PoisonError::into_inner));
                    for (left, right) in left.chunks(batch * size).zip(right.chunks_mut(batch * size)) {
                        while_inside_engine(|| {
                            function.call(
                                (lower.unpack(left), upper.unpack(right)),
                                left.len() / size,
                                handle,
                            )
                        });
                        upper.pack(right);
                    }
                })
            }
        };
        Ok(if self.commutes { reduction.commutative() } else { reduction })
    }
}

fn create(function: Option<Function>, commutes: c_int, op: Ref<Handle>) -> Result<()> {
    let function = function.ok_or_else(|| failure!(ERR_ARG, "the function is a null pointer"))?;
    crate::instance::instance()?;
    op.set(state(|state| state.operations.insert(UserOperation { function, commutes: commutes != 0 })))
}

export! {
    fn Op_create(function: Option<MPI_User_function>, commutes: c_int, op: Ref<MPI_Op>) {
        create(function.map(Function::Small), commutes, op)
    }

    fn Op_create_c(function: Option<MPI_User_function_c>, commutes: c_int, op: Ref<MPI_Op>) {
        create(function.map(Function::Large), commutes, op)
    }

    fn Op_free(op: Ref<MPI_Op>) {
        state(|state| state.operations.remove(op.get())).and_then(|_| op.set(OP_NULL))
    }

    fn Op_commutative(op: MPI_Op, commutes: Ref<c_int>) {
        commutes.set(match op {
            SUM | MIN | MAX | PROD | BAND | BOR | BXOR | LAND | LOR | LXOR | MINLOC | MAXLOC => true,
            REPLACE | NO_OP => false,
            _ => state(|state| state.operations.get(op).map(|own| own.commutes))?,
        })
    }

    fn Reduce_local | Reduce_local_c(inbuf: Input, inoutbuf: Memory, count: Int, of: MPI_Datatype, op: MPI_Op) {
        let (left, mut right) = (Data::new((inbuf, count.into(), of))?, Data::new((inoutbuf, count.into(), of))?);
        ensure!(inbuf != inoutbuf || left.len() == 0, ERR_BUFFER, "the two buffers are one");
        if op.0 < FIRST_HANDLE {
            let with = state(|state| operation(state, op, of, count.into()))?;
            right.fill(|right| with.apply(&left.read(), right));
        } else if let (function, 1..) = (state(|state| state.operations.get(op).map(|own| own.function))?, left.len()) {
            function.call_in_place((inbuf, inoutbuf), count as usize, (of, inspect(of, Typemap::extent)?));
        }
        Ok(())
    }
}
