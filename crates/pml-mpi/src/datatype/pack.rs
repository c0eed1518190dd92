//! `MPI_Pack` and `MPI_Unpack`. Packed data is the message's bytes, with nothing added.

use pml::{Pack, Unpack};

use super::{Data, Typemap, inspect};
use crate::abi::*;
use crate::arguments::{self, Array, Input, List, Memory, Ref, or_undefined};
use crate::comm::endpoint;
use crate::export::export;
use crate::failure::{Result, ensure};

/// The `len` bytes at `position` of a buffer of `size`, with `position` moved past them.
pub(super) fn advance<Int>(position: &Ref<Int>, len: usize, size: Int) -> Result<std::ops::Range<usize>>
where
    Int: Copy + Into<Wide> + TryFrom<usize> + From<std::ffi::c_int>,
{
    let (start, size) = (position.get().into(), size.into());
    ensure!(start >= 0, ERR_ARG, "the position {start} is negative");
    ensure!(
        len as Wide <= size - start,
        ERR_TRUNCATE,
        "{len} bytes at position {start} do not lie within {size}"
    );
    let end = start as usize + len;
    position.set(or_undefined::<Int>(Some(end))).map(|()| start as usize..end)
}

export! {
    fn Pack | Pack_c(
        buf: Input, count: Int, of: MPI_Datatype, packed: Array<u8>, size: Int, position: Ref<Int>, comm: MPI_Comm,
    ) on comm {
        let (_, data, packed) = (endpoint(comm)?, Data::new((buf, count.into(), of))?, packed.write(size)?);
        advance(&position, data.len(), size).map(|place| data.pack(0, &mut packed[place]))
    }

    fn Unpack | Unpack_c(
        packed: List<u8>, size: Int, position: Ref<Int>, buf: Memory, count: Int, of: MPI_Datatype, comm: MPI_Comm,
    ) on comm {
        let (_, mut data, packed) = (endpoint(comm)?, Data::new((buf, count.into(), of))?, packed.read(size)?);
        advance(&position, data.len(), size).map(|place| data.unpack(0, &packed[place]))
    }

    fn Pack_size | Pack_size_c(count: Int, of: MPI_Datatype, comm: MPI_Comm, size: Ref<Int>) on comm {
        endpoint(comm)?;
        size.set(or_undefined::<Int>(arguments::count(count)?.checked_mul(inspect(of, Typemap::size)?)))
    }
}
