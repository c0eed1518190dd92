//! Declaring the C functions.

/// Exports each function as `MPI_Name` and `PMPI_Name`, and declares it in [the header](crate::header). Its body returns a `failure::Result`.
///
/// ```text
/// #[critical_path(usual, ...)]
/// fn Name = Synonym | Name_c (arguments) on comm { body }
/// ```
///
/// - A name after `|` is a large form. There `Int` is an `MPI_Count` and not an `int`, `Place` an `MPI_Aint` and not an `int`,
///   and `Bytes` an `MPI_Count` and not an `MPI_Aint`.
/// - `on` names the communicator or the window whose handler takes an error.
/// - `critical_path` compiles the body again for each `usual` condition, with `ALONE` true: the program makes one call at
///   a time. From such a copy the compiler drops all that only other arguments need. Catching a panic would double what
///   the function adds to the engine's cost, so there one aborts the process.
macro_rules! export {
    ($($(#[$($marker:tt)*])? fn $name:ident $(= $synonym:ident)* $(| $large:ident)* ($($arguments:tt)*) $(on $comm:ident)? $body:block)*) => {$(
        export!(@each [$name: std::ffi::c_int $(, $synonym: std::ffi::c_int)* $(, $large: i64)*] ([$($($marker)*)?] ($($arguments)*) [$($comm)?] $body));
    )*};
    (@each [$($name:ident: $int:ty),*] $rest:tt) => {
        $(export!(@one $name: $int, $rest);)*
    };
    (@one $name:ident: $int:ty, ($marker:tt ($($argument:ident: $type:ty),* $(,)?) [$($comm:ident)?] $body:block)) => {
        #[allow(clippy::useless_conversion, reason = "it is of use for the other `Int`")]
        const _: () = {
            #[allow(dead_code, reason = "not every function takes one")]
            type Int = $int;
            #[allow(dead_code, reason = "likewise")]
            type Place = $int;
            #[allow(dead_code, reason = "likewise")]
            type Bytes = i64;
            const NAME: &str = concat!("MPI_", stringify!($name));

            #[allow(clippy::too_many_arguments, reason = "they are the standard's")]
            #[inline(always)]
            fn body<const ALONE: bool>($($argument: $type),*) -> $crate::failure::Result<()> {
                $($crate::arguments::Argument::check(&$argument, stringify!($argument))?;)*
                $body
            }

            export!(@entry $marker $name ($($argument: $type),*) [$($comm,)? $crate::abi::COMM_NULL][0]);
        };
    };
    (@entry [] $name:ident ($($argument:ident: $type:ty),*) $comm:expr) => {
        #[inline(never)]
        extern "C" fn entry($($argument: $type),*) -> std::ffi::c_int {
            $crate::errhandler::guard(NAME, $comm, || body::<false>($($argument),*))
        }

        $crate::export::symbols! {
            fn $name($($argument: $type),*) -> std::ffi::c_int { entry($($argument),*) }
        }
    };
    (@entry [critical_path $(($($usual:expr),+))?] $name:ident ($($argument:ident: $type:ty),*) $comm:expr) => {
        #[inline(never)]
        extern "C" fn general($($argument: $type),*) -> std::ffi::c_int {
            $crate::errhandler::code(NAME, $comm, body::<false>($($argument),*))
        }

        export!(@copies [$($($usual),+)?] ($($argument: $type),*) $comm);

        $crate::export::symbols! {
            fn $name($($argument: $type),*) -> std::ffi::c_int {
                if $crate::instance::is_alone() { entry($($argument),*) } else { general($($argument),*) }
            }
        }
    };
    (@copies [] $arguments:tt $comm:expr) => { export!(@copies [true] $arguments $comm); };
    (@copies [$usual:expr $(, $next:expr)*] ($($argument:ident: $type:ty),*) $comm:expr) => {
        #[inline(never)]
        extern "C" fn entry($($argument: $type),*) -> std::ffi::c_int {
            if $usual {
                return $crate::errhandler::code(NAME, $comm, body::<true>($($argument),*));
            }
            export!(@otherwise [$($next),*] ($($argument: $type),*) $comm)
        }
    };
    (@otherwise [] ($($argument:ident: $type:ty),*) $comm:expr) => { general($($argument),*) };
    (@otherwise $next:tt ($($argument:ident: $type:ty),*) $comm:expr) => {{
        export!(@copies $next ($($argument: $type),*) $comm);
        entry($($argument),*)
    }};
}

/// Only the two names, for a function that cannot fail.
macro_rules! symbols {
    ($(fn $name:ident $arguments:tt -> $result:ty $body:block)*) => {$(
        const _: () = {
            $crate::header::declare!($name, stringify!($result), stringify!($arguments));
            #[unsafe(export_name = concat!("MPI_", stringify!($name)))]
            extern "C" fn plain $arguments -> $result $body
            #[unsafe(export_name = concat!("PMPI_", stringify!($name)))]
            extern "C" fn profiled $arguments -> $result $body
        };
    )*};
}

pub(crate) use {export, symbols};
