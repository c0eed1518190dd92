//! Declarations for the site's Portals 4 library, with the feature `portals4-system`.
//!
//! Portals is an API without an ABI: constants, handles and layouts differ by library. So they are
//! generated at build time from the `portals4.h` under `PORTALS4_DIR`, or else on the compiler's
//! include path. The specification's `PTL_` constants are here as `PML_`.

#[cfg(feature = "portals4-system")]
#[allow(missing_docs, nonstandard_style, clippy::all, clippy::undocumented_unsafe_blocks)]
mod site {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));

    /// The library that the header belongs to. It is loaded at run time, through `Portals::new`.
    pub const LIBRARY: &str = env!("PORTALS4_LIBRARY");

    unsafe extern "C" {
        /// `PTL_CT_NONE`.
        pub safe fn pml_ct_none() -> ptl_handle_ct_t;
    }
}

#[cfg(feature = "portals4-system")]
pub use site::*;
