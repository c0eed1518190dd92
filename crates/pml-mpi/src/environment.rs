//! The queries that belong to no object.

use std::ffi::{c_char, c_int, c_void};

use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

use crate::abi::*;
use crate::arguments::{AddressOut, Input, Ref};
use crate::export::{export, symbols};
use crate::failure::ensure;
use crate::info::{self, Info};
use crate::lifecycle::started;

fn seconds(time: Timespec) -> f64 {
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

export! {
    fn Get_version(version: Ref<c_int>, subversion: Ref<c_int>) {
        version.set(VERSION).and(subversion.set(SUBVERSION))
    }

    fn Abi_get_version(major: Ref<c_int>, minor: Ref<c_int>) {
        major.set(ABI_VERSION).and(minor.set(ABI_SUBVERSION))
    }

    fn Get_library_version(version: Ref<c_char>, len: Ref<c_int>) {
        let fabric = started().map_or(String::new(), |started| format!(" on {}", started.fabric));
        let text = format!("fabric-pml {}{fabric}", env!("CARGO_PKG_VERSION"));
        version.set_text(&text, MAX_LIBRARY_VERSION_STRING, len)
    }

    fn Get_processor_name(name: Ref<c_char>, len: Ref<c_int>) {
        name.set_text(rustix::system::uname().nodename().to_bytes(), MAX_PROCESSOR_NAME, len)
    }

    fn Abi_get_info(new: Ref<MPI_Info>) {
        Info::of(["mpi_aint_size", "mpi_count_size", "mpi_offset_size"].map(|key| (key, size_of::<Wide>().to_string()))).publish(new)
    }

    // The standard leaves its keys to the library, and allows none.
    fn Get_hw_resource_info(new: Ref<MPI_Info>) {
        Info::default().publish(new)
    }

    fn Alloc_mem(size: MPI_Aint, info: MPI_Info, base: AddressOut) {
        ensure!(size >= 0, ERR_ARG, "the size {size} is negative");
        let wanted = info::hints(info)?.parse::<usize>("mpi_minimum_memory_alignment").filter(|bytes| bytes.is_power_of_two());
        // SAFETY: any size may be asked for.
        let memory = unsafe { libc::memalign(wanted.unwrap_or(1), size.max(1) as usize) };
        ensure!(!memory.is_null(), ERR_NO_MEM, "cannot allocate {size} bytes");
        base.set(memory)
    }

    fn Free_mem(base: *mut c_void) {
        // SAFETY: the program had it from `MPI_Alloc_mem`.
        unsafe { libc::free(base) };
        Ok(())
    }

    fn Get_address = Address(location: Input, address: Ref<MPI_Aint>) {
        address.set(location.address() as Wide)
    }

    // The standard has the library do nothing here: it is for profilers to replace.
    fn Pcontrol(_level: c_int) {
        Ok(())
    }
}

symbols! {
    fn Wtime() -> f64 { seconds(clock_gettime(ClockId::Monotonic)) }
    fn Wtick() -> f64 { seconds(clock_getres(ClockId::Monotonic)) }
    fn Aint_add(base: MPI_Aint, displacement: MPI_Aint) -> MPI_Aint { base.wrapping_add(displacement) }
    fn Aint_diff(one: MPI_Aint, other: MPI_Aint) -> MPI_Aint { one.wrapping_sub(other) }
}
