//! Names the library as the standard ABI does, and compiles the arithmetic that Rust lacks.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libmpi_abi.so.1");
    // An exit handler may point into it.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=src/long_double.c");
    cc::Build::new().file("src/long_double.c").warnings_into_errors(true).compile("long_double");
}
