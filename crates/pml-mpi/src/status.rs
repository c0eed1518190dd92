//! Filling in a status, and the program's view of one.

use std::ffi::c_int;

use pml::Error;

use crate::abi::*;
use crate::arguments::{self, In, Ref, Statuses, or_undefined};
use crate::datatype::{Typemap, datatype, inspect};
use crate::export::export;
use crate::failure::{Failure, Result, failure};

impl Status {
    pub(crate) const EMPTY: Self =
        Self { source: ANY_SOURCE, tag: ANY_TAG, error: SUCCESS, bytes: 0, cancelled: 0, _spare: [0; 2] };
}

impl Statuses {
    /// `first` gives the queue's rank of the group's first. As the standard says, the error stays as it is.
    #[inline(always)]
    pub(crate) fn fill(self, found: pml::Status, first: impl FnOnce() -> u32) {
        self.update(
            #[inline(always)]
            |status| {
                (status.source, status.tag, status.cancelled) = match found.source().zip(found.tag()) {
                    Some((source, tag)) => ((source.0 - first()) as c_int, tag.0 as c_int, 0),
                    None => (
                        if found.is_null() { PROC_NULL } else { ANY_SOURCE },
                        ANY_TAG,
                        found.is_cancelled().into(),
                    ),
                };
                status.bytes = found.bytes();
            },
        );
    }

    /// Fills it in from an operation's result, and passes on its error.
    #[inline(always)]
    pub(crate) fn write_result(self, result: pml::Result<pml::Status>, first: u32) -> Result<()> {
        result
            .map(
                #[inline(always)]
                |found| self.fill(found, || first),
            )
            .map_err(|error| self.write_error(error, first))
    }

    #[cold]
    fn write_error(self, error: Error, first: u32) -> Box<Failure> {
        if let Error::Truncated { status, .. } = error {
            self.fill(status, || first);
        }
        error.into()
    }
}

export! {
    fn Get_count | Get_count_c(status: In<MPI_Status>, of: MPI_Datatype, count: Ref<Int>) {
        let (bytes, size) = (status.get().bytes, inspect(of, Typemap::size)?);
        let whole = if bytes == 0 { Some(0) } else { bytes.checked_div(size).filter(|count| count * size == bytes) };
        count.set(or_undefined::<Int>(whole))
    }

    fn Get_elements | Get_elements_c | Get_elements_x(status: In<MPI_Status>, of: MPI_Datatype, count: Ref<Int>) {
        count.set(or_undefined::<Int>(datatype(of)?.elements_in(status.get().bytes)))
    }

    fn Status_set_elements | Status_set_elements_c | Status_set_elements_x(status: Ref<MPI_Status>, of: MPI_Datatype, count: Int) {
        let bytes = datatype(of)?.bytes_in(arguments::count(count)?);
        let bytes = bytes.ok_or_else(|| failure!(ERR_COUNT, "no message of this datatype has {count} elements"))?;
        status.set(Status { bytes, ..status.get() })
    }

    fn Test_cancelled(status: In<MPI_Status>, flag: Ref<c_int>) { flag.set(status.get().cancelled != 0) }
    fn Status_get_source(status: In<MPI_Status>, source: Ref<c_int>) { source.set(status.get().source) }
    fn Status_get_tag(status: In<MPI_Status>, tag: Ref<c_int>) { tag.set(status.get().tag) }
    fn Status_get_error(status: In<MPI_Status>, error: Ref<c_int>) { error.set(status.get().error) }
    fn Status_set_cancelled(status: Ref<MPI_Status>, cancelled: c_int) { status.set(Status { cancelled, ..status.get() }) }
    fn Status_set_source(status: Ref<MPI_Status>, source: c_int) { status.set(Status { source, ..status.get() }) }
    fn Status_set_tag(status: Ref<MPI_Status>, tag: c_int) { status.set(Status { tag, ..status.get() }) }
    fn Status_set_error(status: Ref<MPI_Status>, error: c_int) { status.set(Status { error, ..status.get() }) }
}
