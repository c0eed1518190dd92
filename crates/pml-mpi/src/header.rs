//! Our `mpi.h`. It is made from the tables of constants and from the exported functions' own signatures, so it cannot
//! drift from them.

use std::ffi::{CString, c_char};
use std::fmt::Write;

use crate::abi::CONSTANTS;

/// Each exported function's name after its `MPI`, result and parameters, as Rust has them.
#[linkme::distributed_slice]
pub(crate) static FUNCTIONS: [[&str; 3]];

macro_rules! declare {
    ($name:ident, $($rest:tt)*) => {
        $crate::header::declare!("_" $name, $($rest)*);
    };
    ($infix:literal $name:ident, $result:expr, $parameters:expr) => {
        #[linkme::distributed_slice($crate::header::FUNCTIONS)]
        static DECLARATION: [&str; 3] = [concat!($infix, stringify!($name)), $result, $parameters];
    };
}

pub(crate) use declare;

/// What C calls a type of [`arguments`](crate::arguments) or of [`export!`](crate::export::export).
fn c_type(rust: &str, is_large: bool) -> String {
    let wrapped = rust.strip_suffix('>').and_then(|open| open.split_once('<'));
    match wrapped.or(rust.strip_prefix("*mut").map(|pointee| ("*mut", pointee))) {
        Some((_, "[c_int;3]")) => "int (*)[3]".into(),
        Some((wrapper, inner)) => {
            let (constness, inner) =
                (if matches!(wrapper, "In" | "List") { "const " } else { "" }, c_type(inner, is_large));
            format!("{constness}{inner}{}*", if inner.ends_with('*') { "" } else { " " })
        }
        None => match (rust, is_large) {
            ("c_int" | "std::ffi::c_int", _) | ("Int" | "Place", false) => "int",
            ("Int" | "Bytes", true) => "MPI_Count",
            ("Place", true) | ("Bytes", false) => "MPI_Aint",
            ("c_char", _) => "char",
            ("f64", _) => "double",
            ("c_void" | "u8" | "", _) => "void",
            ("Memory" | "AddressOut", _) => "void *",
            ("Input", _) => "const void *",
            ("Text", _) => "const char *",
            ("Statuses", _) => "MPI_Status *",
            (same, _) => same,
        }
        .into(),
    }
}

fn header() -> String {
    let (mut constants, mut functions) = (String::new(), String::new());
    let datatypes = crate::datatype::constants().map(|(name, handle)| ("MPI_Datatype", name, handle as i64));
    for (of, name, value) in CONSTANTS.iter().copied().chain(datatypes) {
        let _ = match of {
            "int" if value >= 0 => writeln!(constants, "#define MPI_{name} {value}"),
            "int" => writeln!(constants, "#define MPI_{name} ({value})"),
            _ => writeln!(constants, "#define MPI_{name} (({of}){value})"),
        };
    }
    for (name, class) in crate::comm::EXTRA_CLASSES {
        let _ = writeln!(constants, "#define MPIX_{name} {class}");
    }
    let mut sorted = FUNCTIONS.to_vec();
    sorted.sort_unstable();
    for prefix in ["MPI", "PMPI"] {
        for [name, result, parameters] in &sorted {
            let (is_large, parameters) =
                (name.ends_with("_c") || name.ends_with("_x"), parameters.replace(char::is_whitespace, ""));
            let types = parameters
                .trim_matches(['(', ',', ')'])
                .split(',')
                .filter_map(|parameter| parameter.rsplit(':').next());
            let mut types: Vec<String> = types.map(|rust| c_type(rust, is_large)).collect();
            types.extend((*name == "_Pcontrol").then(|| "...".into()));
            let _ = writeln!(
                functions,
                "{} {prefix}{name}({});",
                c_type(&result.replace(' ', ""), is_large),
                types.join(", ")
            );
        }
        functions.push('\n');
    }
    include_str!("header.h")
        .replace("/* The constants. */\n", &constants)
        .replace("/* The functions. */\n", &functions)
}

/// The header's text, for `pml mpi-header`. It is never freed.
#[unsafe(no_mangle)]
extern "C" fn pml_mpi_header() -> *const c_char {
    CString::new(header()).unwrap_or_default().into_raw()
}
