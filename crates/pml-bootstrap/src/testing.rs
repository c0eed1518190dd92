//! Several ranks inside an ordinary `#[test]`.

#![forbid(unsafe_code)]

use std::cell::Cell;
use std::env;
use std::io::Write;
use std::process::{self, Command};
use std::time::Duration;

use pml_core::Result;

use crate::launch::Stage;

/// In a rank: which of its test's calls it is there to play.
const CALL: &str = "PML_TEST_CALL";
const PLAYED: &str = "[this rank has played its part]";

thread_local!(static CALLS: Cell<u32> = const { Cell::new(0) });

/// Runs `body` on `ranks` processes, from a `#[test]`, and panics if one fails or the job outlasts
/// `limit`. `body` starts and finalizes its own instance, as a `main` would.
///
/// Each rank is the test program, run again for this one test. So whatever the test does before
/// this call is done in each rank too, apart from its earlier calls of this function.
#[track_caller]
pub fn on_ranks(ranks: usize, limit: Duration, body: impl FnOnce() -> Result<()>) {
    let call = CALLS.replace(CALLS.get() + 1).to_string();
    match env::var(CALL) {
        Ok(wanted) if wanted == call => play(body),
        Ok(_) => return,
        Err(_) => {}
    }

    assert!(ranks > 0, "a job needs a rank");
    let thread = std::thread::current();
    let test = thread.name().filter(|&name| name != "main").expect("on_ranks is for the thread of a #[test]");
    let program = env::current_exe().expect("the test program can be found");
    let (outcome, output) = Stage::Here(ranks)
        .capture(limit, || {
            let mut command = Command::new(&program);
            command.args([test, "--exact", "--include-ignored", "--nocapture", "--quiet"]).env(CALL, &call);
            command
        })
        .expect("there is room for the ranks' output");

    let played = output.matches(PLAYED).count();
    let output = output.replace(PLAYED, "").replace("running 1 test", "");
    output.lines().filter(|line| !line.is_empty()).for_each(|line| println!("{line}"));
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
    assert!(played == ranks, "only {played} of {ranks} ranks of {test} got through this call");
}

fn play(body: impl FnOnce() -> Result<()>) -> ! {
    if let Err(error) = body() {
        panic!("{error}");
    }
    // One write, so that no other rank's output comes between.
    let _ = std::io::stderr().write_all(PLAYED.as_bytes());
    process::exit(0)
}
