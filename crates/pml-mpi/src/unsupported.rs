//! The rest of the ABI. Each function is exported and declared, so that any program builds and loads, and fails with its
//! name.

use std::ffi::c_int;

use crate::abi::*;
use crate::errhandler::{HandlerOwner, guard, is_handling};
use crate::failure::failure;

#[inline(never)]
fn refuse(function: &str, comm: Handle) -> c_int {
    guard(function, comm, || {
        let failure = failure!(ERR_UNSUPPORTED_OPERATION, "fabric-pml lacks this function");
        // The standard has no handler run for the tools' functions, which are tried before init. And a handler that calls one
        // of these would never return if it were called again.
        let is_quiet = function.starts_with("MPI_T_") || is_handling();
        Err(if is_quiet { failure.handled_by(HandlerOwner::Nobody) } else { failure })
    })
}

/// Each line has some functions and their parameters. They are grouped by the place of their communicator, whose handler
/// takes the error. Every argument before it is one word, and C lets us ignore those after it.
macro_rules! unsupported {
    ($($before:tt => { $($($name:ident)+ $parameters:literal;)* })*) => {
        $($($(unsupported!($name $before $parameters);)+)*)*
    };
    ($name:ident ($($argument:tt),*) $parameters:literal) => {
        const _: () = {
            crate::header::declare!($name, "c_int", $parameters);
            #[unsafe(export_name = concat!("MPI_", stringify!($name)))]
            extern "C" fn plain($($argument: Handle),*) -> c_int {
                refuse(concat!("MPI_", stringify!($name)), last!($($argument)*))
            }
            #[unsafe(export_name = concat!("PMPI_", stringify!($name)))]
            extern "C" fn profiled($($argument: Handle),*) -> c_int {
                refuse(concat!("MPI_", stringify!($name)), last!($($argument)*))
            }
        };
    };
}

macro_rules! last {
    () => { COMM_NULL };
    ($only:ident) => { $only };
    (_ $($rest:tt)+) => { last!($($rest)+) };
}

// Files.
unsupported! {
    () => {
        File_read File_read_c File_read_all File_read_all_c File_read_ordered File_read_ordered_c File_read_shared
            File_read_shared_c "MPI_File, Memory, Int, MPI_Datatype, Statuses";
        File_write File_write_c File_write_all File_write_all_c File_write_ordered File_write_ordered_c File_write_shared
            File_write_shared_c "MPI_File, Input, Int, MPI_Datatype, Statuses";
        File_read_at File_read_at_c File_read_at_all File_read_at_all_c
            "MPI_File, MPI_Offset, Memory, Int, MPI_Datatype, Statuses";
        File_write_at File_write_at_c File_write_at_all File_write_at_all_c
            "MPI_File, MPI_Offset, Input, Int, MPI_Datatype, Statuses";
        File_iread File_iread_c File_iread_all File_iread_all_c File_iread_shared File_iread_shared_c
            "MPI_File, Memory, Int, MPI_Datatype, Ref<MPI_Request>";
        File_iwrite File_iwrite_c File_iwrite_all File_iwrite_all_c File_iwrite_shared File_iwrite_shared_c
            "MPI_File, Input, Int, MPI_Datatype, Ref<MPI_Request>";
        File_iread_at File_iread_at_c File_iread_at_all File_iread_at_all_c
            "MPI_File, MPI_Offset, Memory, Int, MPI_Datatype, Ref<MPI_Request>";
        File_iwrite_at File_iwrite_at_c File_iwrite_at_all File_iwrite_at_all_c
            "MPI_File, MPI_Offset, Input, Int, MPI_Datatype, Ref<MPI_Request>";
        File_read_all_begin File_read_all_begin_c File_read_ordered_begin File_read_ordered_begin_c
            "MPI_File, Memory, Int, MPI_Datatype";
        File_write_all_begin File_write_all_begin_c File_write_ordered_begin File_write_ordered_begin_c
            "MPI_File, Input, Int, MPI_Datatype";
        File_read_at_all_begin File_read_at_all_begin_c "MPI_File, MPI_Offset, Memory, Int, MPI_Datatype";
        File_write_at_all_begin File_write_at_all_begin_c "MPI_File, MPI_Offset, Input, Int, MPI_Datatype";
        File_read_all_end File_read_at_all_end File_read_ordered_end "MPI_File, Memory, Statuses";
        File_write_all_end File_write_at_all_end File_write_ordered_end "MPI_File, Input, Statuses";
        File_seek File_seek_shared "MPI_File, MPI_Offset, int";
        File_get_position File_get_position_shared File_get_size "MPI_File, Ref<MPI_Offset>";
        File_preallocate File_set_size "MPI_File, MPI_Offset";
        File_get_byte_offset "MPI_File, MPI_Offset, Ref<MPI_Offset>";
        File_get_amode File_get_atomicity "MPI_File, Ref<int>";
        File_call_errhandler File_set_atomicity "MPI_File, int";
        File_create_errhandler "Ref<MPI_File_errhandler_function>, Ref<MPI_Errhandler>";
        File_get_errhandler "MPI_File, Ref<MPI_Errhandler>";
        File_set_errhandler "MPI_File, MPI_Errhandler";
        File_get_group "MPI_File, Ref<MPI_Group>";
        File_get_info "MPI_File, Ref<MPI_Info>";
        File_set_info "MPI_File, MPI_Info";
        File_get_view "MPI_File, Ref<MPI_Offset>, Ref<MPI_Datatype>, Ref<MPI_Datatype>, Ref<char>";
        File_set_view "MPI_File, MPI_Offset, MPI_Datatype, MPI_Datatype, Text, MPI_Info";
        File_get_type_extent File_get_type_extent_c "MPI_File, MPI_Datatype, Ref<Bytes>";
        File_sync "MPI_File";
        File_close "Ref<MPI_File>";
        File_delete "Text, MPI_Info";
        Register_datarep "Text, Ref<MPI_Datarep_conversion_function>, Ref<MPI_Datarep_conversion_function>,
            Ref<MPI_Datarep_extent_function>, Memory";
        Register_datarep_c "Text, Ref<MPI_Datarep_conversion_function_c>, Ref<MPI_Datarep_conversion_function_c>,
            Ref<MPI_Datarep_extent_function>, Memory";
    }
    (comm) => { File_open "MPI_Comm, Text, int, MPI_Info, Ref<MPI_File>"; }
}

// Spawning and connecting.
unsupported! {
    () => {
        Open_port "MPI_Info, Ref<char>";
        Close_port "Text";
        Publish_name Unpublish_name "Text, MPI_Info, Text";
        Lookup_name "Text, MPI_Info, Ref<char>";
        Comm_join "int, Ref<MPI_Comm>";
    }
    (_, _, _, comm) => { Comm_accept Comm_connect "Text, MPI_Info, int, MPI_Comm, Ref<MPI_Comm>"; }
    (_, _, _, _, _, comm) => {
        Comm_spawn "Text, Array<Ref<char>>, int, MPI_Info, int, MPI_Comm, Ref<MPI_Comm>, Array<int>";
    }
    (_, _, _, _, _, _, comm) => {
        Comm_spawn_multiple "int, Array<Ref<char>>, Array<Array<Ref<char>>>, List<int>, List<MPI_Info>, int, MPI_Comm,
            Ref<MPI_Comm>, Array<int>";
    }
}

// Fortran.
unsupported! {
    () => {
        Abi_get_fortran_booleans "int, Memory, Memory, Ref<int>";
        Abi_set_fortran_booleans "int, Memory, Memory";
        Abi_get_fortran_info "Ref<MPI_Info>";
        Abi_set_fortran_info "MPI_Info";
        Type_create_f90_complex Type_create_f90_real "int, int, Ref<MPI_Datatype>";
        Type_create_f90_integer "int, Ref<MPI_Datatype>";
    }
}

// The tool interface.
unsupported! {
    () => {
        T_init_thread T_category_get_num_events "int, Ref<int>";
        T_finalize "";
        T_category_changed T_category_get_num T_cvar_get_num T_event_get_num T_pvar_get_num T_source_get_num "Ref<int>";
        T_category_get_index T_cvar_get_index T_event_get_index "Text, Ref<int>";
        T_category_get_categories T_category_get_cvars T_category_get_events T_category_get_pvars "int, int, Array<int>";
        T_category_get_info "int, Ref<char>, Ref<int>, Ref<char>, Ref<int>, Ref<int>, Ref<int>, Ref<int>";
        T_cvar_get_info "int, Ref<char>, Ref<int>, Ref<int>, Ref<MPI_Datatype>, Ref<MPI_T_enum>, Ref<char>, Ref<int>,
            Ref<int>, Ref<int>";
        T_cvar_handle_alloc "int, Memory, Ref<MPI_T_cvar_handle>, Ref<int>";
        T_cvar_handle_free "Ref<MPI_T_cvar_handle>";
        T_cvar_read "MPI_T_cvar_handle, Memory";
        T_cvar_write "MPI_T_cvar_handle, Input";
        T_enum_get_info "MPI_T_enum, Ref<int>, Ref<char>, Ref<int>";
        T_enum_get_item "MPI_T_enum, int, Ref<int>, Ref<char>, Ref<int>";
        T_event_get_info "int, Ref<char>, Ref<int>, Ref<int>, Array<MPI_Datatype>, Array<MPI_Aint>, Ref<int>,
            Ref<MPI_T_enum>, Ref<MPI_Info>, Ref<char>, Ref<int>, Ref<int>";
        T_event_handle_alloc "int, Memory, MPI_Info, Ref<MPI_T_event_registration>";
        T_event_handle_free "MPI_T_event_registration, Memory, MPI_T_event_free_cb_function";
        T_event_handle_get_info "MPI_T_event_registration, Ref<MPI_Info>";
        T_event_handle_set_info "MPI_T_event_registration, MPI_Info";
        T_event_callback_get_info "MPI_T_event_registration, MPI_T_cb_safety, Ref<MPI_Info>";
        T_event_callback_set_info "MPI_T_event_registration, MPI_T_cb_safety, MPI_Info";
        T_event_register_callback "MPI_T_event_registration, MPI_T_cb_safety, MPI_Info, Memory, MPI_T_event_cb_function";
        T_event_set_dropped_handler "MPI_T_event_registration, MPI_T_event_dropped_cb_function";
        T_event_copy "MPI_T_event_instance, Memory";
        T_event_read "MPI_T_event_instance, int, Memory";
        T_event_get_source "MPI_T_event_instance, Ref<int>";
        T_event_get_timestamp "MPI_T_event_instance, Ref<MPI_Count>";
        T_pvar_get_index "Text, int, Ref<int>";
        T_pvar_get_info "int, Ref<char>, Ref<int>, Ref<int>, Ref<int>, Ref<MPI_Datatype>, Ref<MPI_T_enum>, Ref<char>,
            Ref<int>, Ref<int>, Ref<int>, Ref<int>, Ref<int>";
        T_pvar_session_create T_pvar_session_free "Ref<MPI_T_pvar_session>";
        T_pvar_handle_alloc "MPI_T_pvar_session, int, Memory, Ref<MPI_T_pvar_handle>, Ref<int>";
        T_pvar_handle_free "MPI_T_pvar_session, Ref<MPI_T_pvar_handle>";
        T_pvar_reset T_pvar_start T_pvar_stop "MPI_T_pvar_session, MPI_T_pvar_handle";
        T_pvar_read T_pvar_readreset "MPI_T_pvar_session, MPI_T_pvar_handle, Memory";
        T_pvar_write "MPI_T_pvar_session, MPI_T_pvar_handle, Input";
        T_source_get_info "int, Ref<char>, Ref<int>, Ref<char>, Ref<int>, Ref<MPI_T_source_order>, Ref<MPI_Count>,
            Ref<MPI_Count>, Ref<MPI_Info>";
        T_source_get_timestamp "int, Ref<MPI_Count>";
    }
}
