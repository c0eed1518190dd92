//! Generates the declarations from the site's `portals4.h`, and notes where its library is.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "portals4-system")]
    if let Err(problem) = site::generate() {
        println!("cargo::error={}", problem.to_string().trim().replace('\n', " "));
    }
}

#[cfg(feature = "portals4-system")]
mod site {
    use std::env;
    use std::error::Error;
    use std::path::PathBuf;

    const FUNCTIONS: &str = "Ptl(Init|NIInit|NIFini|SetMap|GetUid|GetPhysId|PTAlloc|PTFree|EQAlloc|EQFree|EQGet|EQPoll|MDBind|MDRelease|MEAppend|MEUnlink|MESearch|Put|Get|Atomic|FetchAtomic|Swap|AtomicSync)";

    pub(super) fn generate() -> Result<(), Box<dyn Error>> {
        println!("cargo::rerun-if-env-changed=PORTALS4_DIR");
        println!("cargo::rerun-if-changed=wrapper.c");
        let prefix = env::var_os("PORTALS4_DIR").filter(|prefix| !prefix.is_empty()).map(PathBuf::from);
        let include = prefix.as_ref().map(|prefix| prefix.join("include"));
        if let Some(include) =
            include.as_ref().filter(|include| !include.is_absolute() || !include.join("portals4.h").exists())
        {
            return Err(format!("there is no portals4.h in {}: set PORTALS4_DIR to the absolute prefix of your Portals 4 library", include.display()).into());
        }

        let header = || {
            bindgen::builder()
                .header("wrapper.h")
                .clang_args(include.iter().map(|include| format!("-I{}", include.display())))
        };
        let names = header().allowlist_item("ptl_ni_fail_t|.*PTL_NI_TARGET_INVALID").generate();
        let has_target_invalid = names.is_ok_and(|names| names.to_string().contains("PTL_NI_TARGET_INVALID"));
        header()
            .clang_args(has_target_invalid.then_some("-DPML_HAS_TARGET_INVALID"))
            .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
            .allowlist_function(FUNCTIONS)
            .allowlist_type("ptl_iovec_t")
            .allowlist_var("PML_.*")
            .dynamic_library_name("Portals")
            .dynamic_link_require_all(true)
            .derive_default(true)
            .generate_comments(false)
            .wrap_unsafe_ops(true)
            .generate()
            .map_err(|error| format!("cannot read portals4.h ({error}): set PORTALS4_DIR to the prefix of your Portals 4 library"))?
            .write_to_file(PathBuf::from(env::var("OUT_DIR")?).join("bindings.rs"))?;
        let mut compiler = cc::Build::new();
        compiler.file("wrapper.c").includes(&include).try_compile("portals4-wrapper")?;

        // Portals has no ABI, so the library is named by its full path, as the linker would find it.
        let library = match prefix {
            Some(prefix) => {
                let candidates = ["lib", "lib64"].map(|folder| prefix.join(folder).join("libportals.so"));
                candidates.iter().find(|path| path.exists()).unwrap_or(&candidates[0]).clone()
            }
            None => String::from_utf8(
                compiler
                    .try_get_compiler()?
                    .to_command()
                    .arg("-print-file-name=libportals.so")
                    .output()?
                    .stdout,
            )?
            .trim()
            .into(),
        };
        if library.is_relative() {
            return Err(
                "the compiler finds portals4.h but not libportals.so: set PORTALS4_DIR to the prefix of both"
                    .into(),
            );
        }
        println!("cargo::rustc-env=PORTALS4_LIBRARY={}", library.canonicalize().unwrap_or(library).display());
        Ok(())
    }
}
