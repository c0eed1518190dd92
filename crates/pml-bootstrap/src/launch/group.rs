//! A process group that cannot outlive this process.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};

/// The group's leader waits for the end of a pipe that only we hold, and then kills the group. So
/// the ranks and their children die with us, even of `SIGKILL`.
const KEEPER: &str = "trap '' HUP INT QUIT TERM USR1 USR2 TSTP; echo; read _; kill -KILL 0";

pub(super) struct Group {
    keeper: Child,
    signaller: Signaller,
}

/// Sends signals to the ranks of a job, for as long as it runs.
#[derive(Clone)]
pub struct Signaller(Arc<Mutex<Option<i32>>>);

impl Signaller {
    /// Sends the signal that has this number.
    pub fn send(&self, signal: i32) {
        if let Some(group) = *self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            // SAFETY: it touches no memory. The id is still our group's: its leader is not reaped.
            unsafe { libc::killpg(group, signal) };
        }
    }
}

impl Group {
    pub(super) fn new() -> io::Result<Self> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", KEEPER]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let keeper = command.process_group(0).spawn()?;
        let mut group = Self { signaller: Signaller(Arc::new(Mutex::new(Some(keeper.id() as i32)))), keeper };
        // It speaks once signals can no longer harm it.
        group.keeper.stdout.take().map_or(Ok(()), |mut ready| ready.read_exact(&mut [0]))?;
        Ok(group)
    }

    pub(super) fn id(&self) -> i32 {
        self.keeper.id() as i32
    }

    pub(super) fn signaller(&self) -> Signaller {
        self.signaller.clone()
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        *self.signaller.0.lock().unwrap_or_else(PoisonError::into_inner) = None;
        // Waiting closes the pipe. It fails only if the keeper has been reaped behind our back.
        let _ = self.keeper.wait();
    }
}
