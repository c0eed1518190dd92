//! The `pml` command, and whole jobs in real processes.

mod bench;
mod confinement;
mod conformance;
mod crowds;
mod deaths;
mod departures;
mod direct;
mod endings;
mod fabrics;
mod floods;
#[path = "../../../../tests/harness/mod.rs"]
mod harness;
mod hosts;
mod launchers;
mod mpi;
mod output;
mod pairs;
mod payload;
mod portals;
mod rdma;
mod recovery;
mod reports;
mod roles;
mod run;
mod scale;
mod scarcity;
mod shared_memory;
mod soak;
mod surface;
mod toolchain;
mod verdicts;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

use libtest_mimic::Arguments;

const PML: &str = env!("CARGO_BIN_EXE_pml");

static HAS_UCX: LazyLock<bool> = LazyLock::new(|| opens("config/ucx.toml"));
static HAS_PORTALS: LazyLock<bool> = LazyLock::new(|| opens("config/portals4-system.toml"));

static HAS_NAMESPACES: LazyLock<bool> = LazyLock::new(|| {
    outcome(limited("unshare").args(["--net", "--uts", "--ipc", "--mount", "ip", "link"])).0 == Some(0)
});

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn opens(config: &str) -> bool {
    pml(&["info", "--config", config]).output().unwrap().status.success()
}

/// `program`, in the repository, on loopback, with a time limit and none of the caller's settings.
fn limited(program: &str) -> Command {
    let mut command = Command::new("timeout");
    command.args(["-k", "5", if long() { "3000" } else { "900" }, program]).current_dir(repository());
    command.env("UCX_NET_DEVICES", "lo").env("PTL_IFACE_NAME", "lo");
    command.env_remove("PML_CONFIG").env_remove("PML_BACKEND").env_remove("PML_LOG");
    command
}

fn pml(arguments: &[&str]) -> Command {
    let mut command = limited(PML);
    command.args(arguments);
    command
}

/// `pml run`, with this program playing `role` on each rank.
fn job(ranks: u32, role: &str) -> Command {
    job_with(&["-n", &ranks.to_string()], role)
}

fn job_with(options: &[&str], role: &str) -> Command {
    let mut command = pml(&[&["run"], options, &["--"]].concat());
    command.arg(std::env::current_exe().unwrap()).env("PML_TEST_ROLE", role);
    command
}

fn long() -> bool {
    std::env::var_os("PML_TEST_LONG").is_some()
}

/// The exit code, and all that was printed.
fn outcome(command: &mut Command) -> (Option<i32>, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.code(), String::from_utf8([stdout, stderr].concat()).unwrap())
}

#[track_caller]
fn expect(command: &mut Command, code: i32, phrases: &[&str]) -> String {
    let (got, text) = outcome(command);
    assert!(
        got == Some(code) && phrases.iter().all(|phrase| text.contains(phrase)),
        "expected {code} and {phrases:?}; got {got:?} and:\n{text}"
    );
    text
}

/// A file that lasts as long as the test run's folder.
fn config_file(name: &str, text: &str) -> String {
    let path: PathBuf = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.toml"));
    std::fs::write(&path, text).unwrap();
    path.into_os_string().into_string().unwrap()
}

fn main() {
    if let Ok(role) = std::env::var("PML_TEST_ROLE") {
        let played = match role.split_once(' ') {
            Some(("crowds", role)) => crowds::play(role),
            Some(("deaths", role)) => deaths::play(role),
            Some(("departures", role)) => departures::play(role),
            Some(("direct", role)) => direct::play(role),
            Some(("floods", role)) => floods::play(role),
            Some(("hosts", role)) => hosts::play(role),
            Some(("pairs", role)) => pairs::play(role),
            Some(("scale", _)) => scale::play(),
            Some(("scarcity", _)) => scarcity::play(),
            Some(("soak", seconds)) => soak::play(seconds),
            _ => roles::play(&role),
        };
        return played.unwrap();
    }
    let trials = [
        bench::trials(),
        confinement::trials(),
        conformance::trials(),
        crowds::trials(),
        deaths::trials(),
        departures::trials(),
        direct::trials(),
        endings::trials(),
        floods::trials(),
        hosts::trials(),
        launchers::trials(),
        mpi::trials(),
        output::trials(),
        pairs::trials(),
        portals::trials(),
        rdma::trials(),
        recovery::trials(),
        reports::trials(),
        run::trials(),
        scale::trials(),
        scarcity::trials(),
        shared_memory::trials(),
        soak::trials(),
        surface::trials(),
        toolchain::trials(),
        verdicts::trials(),
    ];
    // Each job wants all the cores.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials.into_iter().flatten().collect()).exit();
}
