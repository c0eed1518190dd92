//! C programs of the standard ABI, on our MPI library and on MPICH's.

#[path = "../../../pml-mpi/src/abi.rs"]
mod abi;

use std::collections::BTreeSet;
use std::mem::offset_of;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock};

use libtest_mimic::Trial;

use crate::harness::{needing, test, tests};
use crate::{HAS_PORTALS, HAS_UCX, PML, expect, limited, pml};

const PROGRAMS: [&str; 14] = [
    "point_to_point",
    "partitioned",
    "datatypes",
    "type_contents",
    "communicators",
    "topologies",
    "collectives",
    "collective_forms",
    "objects",
    "errors",
    "threads",
    "environment",
    "sessions",
    "windows",
];

/// The prefix of an MPICH that has the standard ABI.
pub(crate) fn mpich() -> PathBuf {
    std::env::var_os("PML_TEST_MPICH").expect("PML_TEST_MPICH is not set").into()
}

pub(crate) fn library() -> PathBuf {
    Path::new(PML).with_file_name("libmpi_abi.so")
}

pub(crate) fn scratch(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}

/// As MPICH's wrapper would, with its library in the program's search path.
fn compile(source: &Path) -> PathBuf {
    let (program, lib) = (scratch("mpi").with_extension(source.file_stem().unwrap()), mpich().join("lib"));
    let mut cc = limited("cc");
    cc.args(["-O1", "-Wall", "-Wextra", "-Werror", "-DMPI_ABI", "-I"]).arg(mpich().join("include"));
    cc.arg(source)
        .arg("-o")
        .arg(&program)
        .arg("-L")
        .arg(&lib)
        .args(["-Xlinker", "-rpath", "-Xlinker"])
        .arg(&lib);
    expect(cc.args(["-Wl,--allow-shlib-undefined", "-lmpi_abi", "-lm", "-pthread"]), 0, &[]);
    program
}

pub(crate) fn program(name: &str) -> PathBuf {
    compile(Path::new(&format!("crates/pml-mpi/tests/{name}.c")))
}

fn generated(name: &str, declarations: &str, body: &str) -> PathBuf {
    let source = scratch(&format!("{name}.c"));
    let includes = "#include <mpi.h>\n#include <stddef.h>\n#include <stdio.h>\n";
    std::fs::write(&source, format!("{includes}{declarations}\nint main(void) {{\n{body}}}\n")).unwrap();
    compile(&source)
}

/// What it prints. Libraries' notices go to the other stream.
pub(crate) fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn on_mpich(program: &Path, ranks: &str) -> String {
    let mut command = pml(&["run", "-n", ranks, "--"]);
    printed(command.arg(program).env("MPIR_CVAR_CH4_NETMOD", "ucx").env("UCX_TLS", "self,sm"))
}

fn on_ours(program: &Path, ranks: &str, config: &str) -> Command {
    let mut command = pml(&["run", "--mpi", "--config", &format!("config/{config}.toml"), "-n", ranks, "--"]);
    command.arg(program);
    command
}

/// A program, and what it prints on MPICH.
struct Reference {
    program: PathBuf,
    ranks: &'static str,
    output: String,
}

impl Reference {
    fn new(program: PathBuf, ranks: &'static str) -> Self {
        Self { output: on_mpich(&program, ranks), program, ranks }
    }
}

fn same_output(Reference { program, ranks, output: theirs }: &Reference, config: &str) {
    let ours = printed(&mut on_ours(program, ranks, config));
    assert!(theirs.contains("the end\n"), "{theirs}");
    for (line, (theirs, ours)) in theirs.lines().zip(ours.lines()).enumerate() {
        assert_eq!(theirs, ours, "line {}: MPICH's is on the left", line + 1);
    }
    assert_eq!(theirs.len(), ours.len());
}

fn header() -> String {
    std::fs::read_to_string(mpich().join("include/mpi_abi.h")).unwrap()
}

fn our_header() -> String {
    printed(&mut pml(&["mpi-header"]))
}

/// The name and the rest of each constant, which is a macro or one line of an enumeration.
fn constants(header: &str) -> impl Iterator<Item = (&str, &str)> {
    let definitions = header.lines().filter_map(|line| match line.strip_prefix("#define ") {
        Some(definition) => definition.split_once(' '),
        None => line.trim().split_once(" =").filter(|(name, _)| !name.trim().contains(' ')),
    });
    definitions
        .map(|(name, rest)| (name.trim(), rest.trim_end_matches(',')))
        .filter(|(name, _)| name.starts_with("MPI_") && name.to_uppercase() == *name)
}

/// C refuses a second declaration that differs from the first.
fn our_header_declares_what_mpichs_does() {
    let (ours, theirs) = (our_header(), header());
    let missing: Vec<_> =
        constants(&theirs).filter(|(name, _)| !ours.contains(&format!(" {name} "))).collect();
    assert_eq!(missing, []);
    let declarations = ours
        .lines()
        .filter(|line| line.ends_with(';') && !line.starts_with([' ', '}']) && !line.contains('{'));
    let checks = constants(&ours).map(|(name, value)| {
        format!("if ({name} != {value} || !_Generic({name}, __typeof__({value}): 1, default: 0)) puts(\"{name}\");")
    });
    let (declarations, checks) =
        (declarations.collect::<Vec<_>>().join("\n"), checks.collect::<Vec<_>>().join("\n"));
    assert!(declarations.lines().count() > 1300 && checks.lines().count() > 350);
    assert_eq!(printed(&mut Command::new(generated("declarations", &declarations, &checks))), "");
}

fn our_layouts_are_the_headers() {
    let layouts = [
        ("sizeof(MPI_Status)", size_of::<abi::Status>()),
        ("_Alignof(MPI_Status)", align_of::<abi::Status>()),
        ("offsetof(MPI_Status, MPI_SOURCE)", offset_of!(abi::Status, source)),
        ("offsetof(MPI_Status, MPI_TAG)", offset_of!(abi::Status, tag)),
        ("offsetof(MPI_Status, MPI_ERROR)", offset_of!(abi::Status, error)),
        ("sizeof(MPI_Request)", size_of::<abi::Handle>()),
        ("sizeof(MPI_Aint)", size_of::<abi::Wide>()),
        ("sizeof(MPI_Count)", size_of::<abi::Wide>()),
    ];
    let body: String =
        layouts.iter().map(|(name, _)| format!("printf(\"{name} %ld\\n\", (long){name});\n")).collect();
    let expected: String = layouts.iter().map(|(name, value)| format!("{name} {value}\n")).collect();
    assert_eq!(printed(&mut Command::new(generated("layouts", "", &body))), expected);
}

fn the_predefined_datatypes_are_mpichs() {
    let header = header();
    let defined = header.lines().filter(|line| line.contains("((MPI_Datatype)"));
    // MPICH has a size only for the types of the compilers that built it.
    let lacking = ["DATATYPE_NULL", "REAL2", "COMPLEX4", "LOGICAL16", "INTEGER16"];
    let names = defined.filter_map(|line| line.split_whitespace().nth(1)?.strip_prefix("MPI_"));
    let names: Vec<&str> = names.filter(|name| !lacking.contains(name)).collect();
    assert!(names.len() > 60, "{names:?}");
    let body = format!(
        r#"MPI_Datatype types[] = {{MPI_{}}};
        MPI_Init(NULL, NULL);
        for (size_t i = 0; i < sizeof types / sizeof *types; i++) {{
            char name[MPI_MAX_OBJECT_NAME];
            MPI_Aint lower, extent;
            int size;
            MPI_Type_get_name(types[i], name, &size);
            MPI_Type_size(types[i], &size);
            MPI_Type_get_extent(types[i], &lower, &extent);
            printf("%s %d %ld %ld\n", name, size, lower, extent);
        }}
        puts("the end");
        return MPI_Finalize();"#,
        names.join(", MPI_")
    );
    same_output(&Reference::new(generated("predefined", "", &body), "1"), "shm");
}

/// Those that MPI 3 removed are among them.
fn we_export_and_declare_the_functions_that_mpich_exports() {
    let exported = |library: PathBuf| -> BTreeSet<String> {
        let symbols = printed(limited("nm").args(["-D", "--defined-only", "--just-symbols"]).arg(library));
        symbols
            .lines()
            .filter(|name| name.starts_with("MPI_") || name.starts_with("PMPI_"))
            .map(Into::into)
            .collect()
    };
    let (ours, theirs, header) =
        (exported(library()), exported(mpich().join("lib/libmpi_abi.so")), our_header());
    assert_eq!(theirs.difference(&ours).next(), None);
    assert_eq!(ours.iter().find(|name| !theirs.contains(name.trim_start_matches('P'))), None);
    assert_eq!(ours.iter().find(|name| !header.contains(&format!(" {name}("))), None);
}

fn a_function_that_we_lack_fails_with_its_name() {
    expect(
        &mut on_ours(&program("unsupported"), "1", "shm"),
        abi::ERR_UNSUPPORTED_OPERATION,
        &[
            "tools hear 55",
            "the handler of 6 hears 55",
            "MPI_ERR_UNSUPPORTED_OPERATION in MPI_Comm_accept",
            "MPI_Comm_join failed on rank 0",
        ],
    );
}

fn a_call_that_fails_halfway_leaves_nothing_behind() {
    expect(&mut on_ours(&program("recovery"), "4", "portals4"), 0, &["the end"]);
}

fn a_call_outside_its_epoch_or_its_window_is_the_standards_error() {
    let program = program("window_errors");
    for config in ["shm", "portals4"] {
        expect(&mut on_ours(&program, "2", config), 0, &["the end"]);
    }
}

fn requests_on_a_ranks_own_window_serve_others_and_are_flushed() {
    let program = program("own_window");
    expect(&mut on_ours(&program, "2", "shm"), 0, &[]);
    if *HAS_UCX {
        expect(on_ours(&program, "2", "ucx").env("UCX_TLS", "tcp"), 0, &[]);
    }
}

fn a_progress_thread_changes_no_output() {
    let config = crate::config_file("progress-thread", "core.progress_thread = true");
    for program in ["point_to_point", "collectives", "windows"].map(program) {
        let mut job = pml(&["run", "--mpi", "--config", &config, "-n", "3", "--"]);
        assert_eq!(printed(job.arg(&program)), printed(&mut on_ours(&program, "3", "shm")));
    }
}

fn extreme_counts_and_types_work_and_so_do_queries_from_any_thread() {
    let program = program("extremes");
    for scenario in ["counts", "nesting", "any-thread", "freed"] {
        expect(on_ours(&program, "1", "shm").arg(scenario), 0, &[]);
    }
}

fn datatypes_stay_compressed_and_collectives_copy_no_buffer() {
    let program = program("memory");
    expect(on_ours(&program, "1", "shm").arg("types"), 0, &[]);
    expect(on_ours(&program, "2", "shm").arg("collectives"), 0, &[]);
}

fn external32_has_the_standards_bytes() {
    expect(&mut on_ours(&program("external32"), "1", "shm"), 0, &[]);
}

fn what_ends_beside_a_session_gives_its_memory_back() {
    let program = program("leaving");
    for (scenario, code) in [("world", 0), ("session", 0), ("disconnect", 0), ("failure", 3)] {
        expect(on_ours(&program, "2", "shm").arg(scenario), code, &[]);
    }
}

fn the_library_is_found_in_a_prefix_with_any_name() {
    let (folder, program) = (tempfile::tempdir_in(scratch("")).unwrap(), program("unsupported"));
    let install = |from: &Path, to: &str| {
        let to = folder.path().join("my prefix: é").join(to);
        std::fs::create_dir_all(to.parent().unwrap()).unwrap();
        std::fs::hard_link(from, &to).unwrap();
        to
    };
    let mut run = limited(install(Path::new(PML), "bin/pml").to_str().unwrap());
    run.args(["run", "--mpi", "-n", "1", "--"]).arg(program);
    expect(&mut run, 1, &["there is no", "libmpi_abi.so.1"]);
    install(&library(), "lib/fabric-pml/libmpi_abi.so.1");
    expect(&mut run, abi::ERR_UNSUPPORTED_OPERATION, &["fabric-pml lacks this function"]);
}

pub(crate) fn trials() -> Vec<Trial> {
    let mut trials = tests![
        our_header_declares_what_mpichs_does,
        our_layouts_are_the_headers,
        what_ends_beside_a_session_gives_its_memory_back,
        external32_has_the_standards_bytes,
        datatypes_stay_compressed_and_collectives_copy_no_buffer,
        the_predefined_datatypes_are_mpichs,
        we_export_and_declare_the_functions_that_mpich_exports,
        a_function_that_we_lack_fails_with_its_name,
        a_call_that_fails_halfway_leaves_nothing_behind,
        a_call_outside_its_epoch_or_its_window_is_the_standards_error,
        a_progress_thread_changes_no_output,
        requests_on_a_ranks_own_window_serve_others_and_are_flushed,
        extreme_counts_and_types_work_and_so_do_queries_from_any_thread,
        the_library_is_found_in_a_prefix_with_any_name,
    ];
    let fabrics = [
        ("shm", "", true),
        ("portals4", "", true),
        ("ucx", "ucx", *HAS_UCX),
        ("portals4-system", "portals4", *HAS_PORTALS),
    ];
    for name in PROGRAMS {
        let reference = Arc::new(LazyLock::new(move || Reference::new(program(name), "5")));
        trials.extend(fabrics.map(|(config, needs, present)| {
            let (name, reference) =
                (format!("mpi::{name}_prints_what_mpich_does::{config}"), reference.clone());
            needing(needs, present, test(name, move || same_output(&reference, config)))
        }));
    }
    trials.into_iter().map(needing_mpich).collect()
}

pub(crate) fn needing_mpich(trial: Trial) -> Trial {
    needing("mpich", std::env::var_os("PML_TEST_MPICH").is_some(), trial)
}
