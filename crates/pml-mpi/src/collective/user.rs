//! The program's own reduction operations, and `MPI_Reduce_local`.

use std::ffi::{c_int, c_void};

use pml::raw::Reduction;

use super::operations::operation;
use crate::abi::*;
use crate::arguments::{Input, Memory, Ref};
use crate::datatype::{Data, Entry, Unpacked};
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

impl Function {
    fn call(self, (left, right): (Memory, Memory), count: c_int, mut of: Handle) {
        let (left, right) = (left.at(0).cast(), right.at(0).cast());
        // SAFETY: the program gave us the function for this, and both have `count` of the datatype.
        while_inside_engine(|| unsafe {
            match self {
                Self::Small(function) => function(left, right, &mut count.clone(), &mut of),
                Self::Large(function) => function(left, right, &mut count.into(), &mut of),
            }
        });
    }
}

impl UserOperation {
    /// The layer combines packed elements, and the program's function those that lie as the datatype has them.
    #[inline(never)]
    pub(super) fn reduction(&self, handle: Handle, of: &Entry) -> Reduction {
        let (function, user, of) = (self.function, of.users.clone(), of.datatype.typemap.clone());
        let (size, most) = (of.size(), of.size().saturating_mul(c_int::MAX as usize));
        let reduction = Reduction::of_bytes(size, move |left, right| {
            let _keeps_the_handle = &user;
            for (left, right) in left.chunks(most).zip(right.chunks_mut(most)) {
                let count = (left.len() / size) as c_int;
                if let Some(both) =
                    Unpacked::origin_of(&of, left.as_ptr()).zip(Unpacked::origin_of(&of, right.as_mut_ptr()))
                {
                    function.call(both, count, handle);
                } else {
                    let (lower, upper) = (Unpacked::new(&of, left), Unpacked::new(&of, right));
                    function.call((lower.origin(), upper.origin()), count, handle);
                    upper.pack(right);
                }
            }
        });
        if self.commutes { reduction.commutative() } else { reduction }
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
        let with = state(|state| operation(state, op, of, count.into()))?;
        ensure!(inbuf != inoutbuf || left.len() == 0, ERR_BUFFER, "the two buffers are one");
        right.fill(|right| match op.0 < FIRST_HANDLE {
            true => with.apply(&left.read(), right),
            // The program's function runs as it would in a collective.
            false => state(|_| with.apply(&left.read(), right)),
        });
        Ok(())
    }
}
