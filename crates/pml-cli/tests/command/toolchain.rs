//! The installed header, wrappers and pkg-config file, in a prefix that has been moved.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use libtest_mimic::Trial;

use crate::harness::{needing, test, tests};
use crate::mpi::{mpich, needing_mpich, printed, scratch};
use crate::{PML, expect, limited, outcome, pml};

const SOURCE: &str = "examples/c/pi.c";
const ANSWER: &str = "4 ranks make pi 3.14159265";

static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    let (first, prefix) = (scratch("installed"), scratch("moved prefix"));
    let _ = std::fs::remove_dir_all(&prefix);
    expect(
        limited("scripts/install").arg(&first).arg("--built").arg(Path::new(PML).with_file_name("")),
        0,
        &["mpicc"],
    );
    std::fs::rename(first, &prefix).unwrap();
    prefix
});

fn tool(name: &str) -> Command {
    limited(PREFIX.join("lib/fabric-pml/bin").join(name).to_str().unwrap())
}

/// For a program that needs our own headers.
pub(crate) fn compiled(source: &str) -> PathBuf {
    let program = PREFIX.join(Path::new(source).file_stem().unwrap());
    expect(tool("mpicc").args(["-Wall", "-Wextra", "-Werror", source, "-o"]).arg(&program), 0, &[]);
    program
}

/// Under any launcher, it finds the library by itself.
fn runs(program: &Path) -> Command {
    expect(pml(&["run", "-n", "4"]).arg(program).env_remove("LD_LIBRARY_PATH"), 0, &[ANSWER]);
    let mut command = tool("mpiexec");
    expect(command.args(["-np", "4"]).arg(program).env_remove("LD_LIBRARY_PATH"), 0, &[ANSWER]);
    command
}

fn goes_from_source_to_four_ranks(compiler: &str, language: &str) {
    let (object, program) = (PREFIX.join("pi.o"), PREFIX.join("pi"));
    let strict = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", language, "-c", SOURCE, "-o"];
    expect(tool(compiler).args(strict).arg(&object), 0, &[]);
    expect(tool(compiler).arg(&object).arg("-o").arg(&program), 0, &[]);
    expect(runs(&program).env("PML_BACKEND", "none"), 1, &["PML_BACKEND"]);
}

fn mpiexec_shows_the_way_to_the_library_and_keeps_a_time_limit() {
    expect(
        tool("mpiexec").args(["-n", "1", "printenv", "LD_LIBRARY_PATH"]),
        0,
        &["moved prefix/lib/fabric-pml"],
    );
    expect(tool("mpiexec").args(["-n", "1", "true", ":", "true"]), 2, &["the same program"]);
    expect(tool("mpiexec").args(["-n", "2", "sleep", "600"]).env("MPIEXEC_TIMEOUT", "0.2"), 124, &[]);
}

fn such_a_program_also_runs_on_mpich() {
    let program = PREFIX.join("portable");
    expect(tool("mpicc").args([SOURCE, "-o"]).arg(&program), 0, &[]);
    let mut on_mpich = runs(&program);
    on_mpich
        .env("LD_LIBRARY_PATH", mpich().join("lib"))
        .env("MPIR_CVAR_CH4_NETMOD", "ucx")
        .env("UCX_TLS", "self,sm");
    assert!(
        printed(on_mpich.env("LD_DEBUG", "libs").env("LD_DEBUG_OUTPUT", PREFIX.join("loader")))
            .contains(ANSWER)
    );
    let loaded = format!("calling init: {}/lib/libmpi_abi", mpich().display());
    expect(limited("grep").args(["-rlF", "--include=loader.*", &loaded]).arg(&*PREFIX), 0, &["loader"]);
}

/// A shell reads what either prints.
fn build_systems_are_told_the_options() {
    let program = PREFIX.join("told");
    let shown = printed(tool("mpicc").args(["-show", SOURCE, "-o"]).arg(&program));
    let options = printed(
        limited("pkg-config")
            .args(["--cflags", "--libs", "fabric-pml-mpi"])
            .env("PKG_CONFIG_PATH", PREFIX.join("lib/pkgconfig")),
    );
    for line in [shown, format!("cc {SOURCE} -o \"$0\" {options}")] {
        expect(limited("sh").args(["-c", &line]).arg(&program), 0, &[]);
        runs(&program);
        std::fs::remove_file(&program).unwrap();
    }
}

fn cmake_finds_it() {
    let project = PREFIX.join("project");
    std::fs::create_dir(&project).unwrap();
    std::fs::copy(crate::repository().join(SOURCE), project.join("pi.c")).unwrap();
    let list = "cmake_minimum_required(VERSION 3.18)\nproject(pi C CXX)\nfind_package(MPI 5 REQUIRED)\n\
        add_executable(pi pi.c)\ntarget_link_libraries(pi MPI::MPI_C)\n";
    std::fs::write(project.join("CMakeLists.txt"), list).unwrap();
    expect(
        limited("cmake").arg(".").env("MPI_HOME", PREFIX.join("lib/fabric-pml")).current_dir(&project),
        0,
        &["Found MPI_CXX"],
    );
    expect(limited("cmake").arg("--build").arg(&project), 0, &[]);
    runs(&project.join("pi"));
}

pub(crate) fn trials() -> Vec<Trial> {
    let has = |program: &str| outcome(limited(program).arg("--version")).0 == Some(0);
    let mut trials = tests![mpiexec_shows_the_way_to_the_library_and_keeps_a_time_limit];
    trials.extend([
        test("toolchain::c_goes_from_source_to_four_ranks", || {
            goes_from_source_to_four_ranks("mpicc", "-xc")
        }),
        needing(
            "c++",
            has("c++"),
            test("toolchain::cxx_goes_from_source_to_four_ranks", || {
                goes_from_source_to_four_ranks("mpicxx", "-xc++")
            }),
        ),
        needing_mpich(test(
            "toolchain::such_a_program_also_runs_on_mpich",
            such_a_program_also_runs_on_mpich,
        )),
        needing(
            "build-systems",
            has("pkg-config"),
            test("toolchain::build_systems_are_told_the_options", build_systems_are_told_the_options),
        ),
        needing(
            "build-systems",
            has("cmake") && has("c++"),
            test("toolchain::cmake_finds_it", cmake_finds_it),
        ),
    ]);
    trials
}
