//! Process groups that cannot outlive this process.
//!
//! Each rank leads a group of its own, which holds its children too. A wrapper that makes itself a
//! leader, as `timeout` does, then changes nothing.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The keeper reads group ids from a pipe that only we hold, and kills the groups at its end. So the
/// ranks and their children die with us, even of `SIGKILL`. Unless it has read `ok`, it then removes the ranks'
/// private System V segments: UCX marks its own for removal only a moment after making them.
const KEEPER: &str = r#"trap '' HUP INT QUIT TERM; echo; g= ok=
    while read id; do [ $id = ok ] && ok=1 || g="$g -$id"; done
    kill -KILL $g
    [ -n "$ok" ] || while read key id mode size creator rest; do
        case "$key$g " in 0*" -$creator "*) ipcrm -m $id; esac
    done </proc/sysvipc/shm"#;

/// No leader may be reaped until this has been dropped, so that its id stays ours.
pub(super) struct Groups {
    keeper: Child,
    signaller: Signaller,
}

/// Sends signals to the ranks of a job, for as long as it runs.
#[derive(Clone, Default)]
pub struct Signaller(Arc<Mutex<Vec<i32>>>);

impl Signaller {
    fn groups(&self) -> MutexGuard<'_, Vec<i32>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sends the signal that has this number.
    pub fn send(&self, signal: i32) {
        for &group in self.groups().iter() {
            // SAFETY: it touches no memory.
            unsafe { libc::killpg(group, signal) };
        }
    }

    /// Whether the ranks have all ended.
    pub fn is_over(&self) -> bool {
        self.groups().is_empty()
    }

    /// Whether this process ignores the signal, as under `nohup`. Its ranks then do too.
    pub fn is_ignored(signal: i32) -> bool {
        // SAFETY: zero is a valid `sigaction`, and the call only fills it in.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action) == 0
                && action.sa_sigaction == libc::SIG_IGN
        }
    }
}

impl Groups {
    pub(super) fn new() -> io::Result<Self> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", KEEPER]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut groups = Self { keeper: command.process_group(0).spawn()?, signaller: Signaller::default() };
        // It speaks once signals can no longer harm it.
        groups.keeper.stdout.take().map_or(Ok(()), |mut ready| ready.read_exact(&mut [0]))?;
        Ok(groups)
    }

    pub(super) fn add(&mut self, leader: &Child) -> io::Result<()> {
        self.signaller.groups().push(leader.id() as i32);
        self.tell_keeper(leader.id())
    }

    pub(super) fn note_success(&mut self) -> io::Result<()> {
        self.tell_keeper("ok")
    }

    fn tell_keeper(&mut self, word: impl std::fmt::Display) -> io::Result<()> {
        self.keeper.stdin.as_mut().map_or(Ok(()), |pipe| pipe.write_all(format!("{word}\n").as_bytes()))
    }

    pub(super) fn signaller(&self) -> Signaller {
        self.signaller.clone()
    }
}

impl Drop for Groups {
    fn drop(&mut self) {
        self.signaller.send(libc::SIGKILL);
        self.signaller.groups().clear();
        // Waiting closes the pipe. It fails only if the keeper has been reaped behind our back.
        let _ = self.keeper.wait();
    }
}
