//! Declaring the C functions.

/// Exports each function as `MPI_Name` and `PMPI_Name`. Its body returns a `failure::Result`.
///
/// ```text
/// fn Name | Name_c (arguments) on comm first (attempt) { body }
/// ```
///
/// - In the first name's function `Int` is an `int`, and in the others' an `MPI_Count`.
/// - `on` names the communicator whose handler takes an error.
/// - `first` is tried before anything else, and may give the return code.
macro_rules! export {
    ($(fn $name:ident $(| $large:ident)* ($($arguments:tt)*) $(on $comm:ident)? $(first ($first:expr))? $body:block)*) => {$(
        export!(@each [$name: std::ffi::c_int $(, $large: i64)*] (($($arguments)*) [$($comm)?] [$($first)?] $body));
    )*};
    (@each [$($name:ident: $int:ty),*] $rest:tt) => {
        $(export!(@one $name: $int, $rest);)*
    };
    (@one $name:ident: $int:ty, (($($argument:ident: $type:ty),* $(,)?) [$($comm:ident)?] [$($first:expr)?] $body:block)) => {
        #[allow(clippy::useless_conversion, reason = "it is of use for the other `Int`")]
        const _: () = {
            #[allow(dead_code, reason = "not every function takes one")]
            type Int = $int;
            const NAME: &str = concat!("MPI_", stringify!($name));

            #[inline(never)]
            extern "C" fn general($($argument: $type),*) -> std::ffi::c_int {
                $crate::errhandler::guard(NAME, [$($comm,)? $crate::abi::COMM_NULL][0], || {
                    $($crate::arguments::Argument::check(&$argument, stringify!($argument))?;)*
                    $body
                })
            }

            $crate::export::symbols! {
                fn $name($($argument: $type),*) -> std::ffi::c_int {
                    $(if let Some(code) = $first {
                        return code;
                    })?
                    general($($argument),*)
                }
            }
        };
    };
}

/// Only the two names, for a function that cannot fail.
macro_rules! symbols {
    ($(fn $name:ident $arguments:tt -> $result:ty $body:block)*) => {$(
        const _: () = {
            #[unsafe(export_name = concat!("MPI_", stringify!($name)))]
            extern "C" fn plain $arguments -> $result $body
            #[unsafe(export_name = concat!("PMPI_", stringify!($name)))]
            extern "C" fn profiled $arguments -> $result $body
        };
    )*};
}

pub(crate) use {export, symbols};
