//! Counts the instructions of each way of passing an 8-byte message, with callgrind, and fails if one is over its
//! budget. Given our MPI library, it counts the ways through that too.
//!
//! ```sh
//! cargo bench --bench instructions                      # every fabric present
//! PML_CONFIG=ucx-1.22.toml cargo bench --bench instructions -- target/release/libmpi_abi.so
//! ```
//!
//! With `CALLGRIND_OUT` set to a folder, the profiles are kept there.

#[path = "../crates/pml-mpi/src/abi.rs"]
mod abi;
#[path = "instructions/budgets.rs"]
mod budgets;
#[path = "instructions/mpi.rs"]
mod mpi;
#[path = "instructions/raw.rs"]
mod raw;
#[path = "instructions/safe.rs"]
mod safe;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use budgets::{BUDGETS, FABRICS};
use pml::bootstrap::Placement;
use pml::{Config, Fabric};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Enough that what a fabric does only now and then is in the average.
const ROUNDS: u32 = 10_000;

/// callgrind counts inside this function alone, and writes a profile each time that it returns.
#[unsafe(no_mangle)]
#[inline(never)]
fn counted_rounds(rounds: &mut dyn FnMut()) {
    rounds();
}

/// Counts a row of the table. Its figure is for one of the `parts` of one of the `rounds`.
fn count_parts(row: &str, rounds: u32, parts: u32, mut round: impl FnMut() -> Result) {
    let mut play = |rounds: u32| (0..rounds).for_each(|_| round().expect(row));
    // Connects, and grows what has to grow.
    play(rounds / 10);
    counted_rounds(std::hint::black_box(&mut || play(rounds)));
    println!("{row}\t{}", rounds * parts);
}

fn count(row: &str, round: impl FnMut() -> Result) {
    count_parts(row, ROUNDS, 1, round);
}

/// Runs this program again under callgrind, to play one `group` of rows, and gives their counts.
fn profile(backend: &str, group: &str, library: Option<&str>, folder: &Path) -> Result<Vec<(String, u64)>> {
    let prefix = folder.join(format!("{backend}.{group}"));
    let output = Command::new("valgrind")
        .args(["-q", "--tool=callgrind", "--toggle-collect=counted_rounds", "--dump-after=counted_rounds"])
        .args(["--dump-instr=yes", "--compress-pos=no", "--compress-strings=no"])
        .arg(format!("--callgrind-out-file={}", prefix.display()))
        .arg(std::env::current_exe()?)
        .args(library)
        .envs([("PML_BACKEND", backend), ("PML_BENCH_PLAY", group)])
        .stderr(Stdio::inherit())
        .output()?;
    if !output.status.success() {
        return Err(format!("the rows of {group} failed on {backend}").into());
    }
    let row = |(line, dump): (&str, u32)| {
        let (row, divisor) = line.split_once('\t').ok_or(line)?;
        let profile = std::fs::read_to_string(format!("{}.{dump}", prefix.display()))?;
        let total = profile.lines().find_map(|line| line.strip_prefix("totals: ")?.parse::<u64>().ok());
        let total = total.filter(|&total| total > 0).ok_or("callgrind counted nothing")?;
        Ok((row.to_owned(), total.div_ceil(divisor.parse()?)))
    };
    String::from_utf8(output.stdout)?.lines().zip(1..).map(row).collect()
}

fn main() -> Result<ExitCode> {
    let library = std::env::args().skip(1).find(|argument| argument != "--bench");
    if let Ok(group) = std::env::var("PML_BENCH_PLAY") {
        match (&group[..], library) {
            ("mpi", Some(library)) => mpi::play(&library)?,
            ("threads", Some(library)) => mpi::play_with_threads(&library)?,
            _ => raw::play().and_then(|()| safe::play())?,
        }
        return Ok(ExitCode::SUCCESS);
    }

    let scratch = tempfile::tempdir()?;
    let folder = std::env::var_os("CALLGRIND_OUT").map_or(scratch.path().to_owned(), PathBuf::from);
    let groups = if library.is_some() { &["rust", "mpi", "threads"][..] } else { &["rust"] };
    let mut counts = FABRICS.map(|_| HashMap::new());
    for ((kind, backend), counts) in FABRICS.into_iter().zip(&mut counts) {
        match Fabric::open(kind, &Config::from_env()?, Placement::first_of(1)).map(drop) {
            Ok(()) => {
                for group in groups {
                    counts.extend(profile(backend, group, library.as_deref(), &folder)?);
                }
            }
            Err(error) => println!("{kind}: skipped: {error}"),
        }
    }

    let mut is_within = true;
    println!(
        "{:52}{}",
        "instructions, and their budget",
        FABRICS.map(|(_, name)| format!("{name:>19}")).concat()
    );
    for (row, budgets) in BUDGETS {
        print!("{row:52}");
        for (counts, budget) in counts.iter_mut().zip(budgets) {
            match counts.remove(*row) {
                Some(count) if count <= *budget => print!("{:>19}", format!("{count} ≤ {budget:<5}")),
                Some(count) => {
                    print!("{:>19}", format!("OVER {count} > {budget:<5}"));
                    is_within = false;
                }
                None => print!("{:>19}", "skipped"),
            }
        }
        println!();
    }
    if let Some(row) = counts.iter().flat_map(HashMap::keys).next() {
        return Err(format!("{row:?} has no budget").into());
    }
    Ok(if is_within { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
