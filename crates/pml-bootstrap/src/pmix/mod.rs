//! A rank's side of PMIx, through the site's `libpmix`, which is loaded when a launcher needs it.

mod abi;

use std::ffi::{CStr, CString, c_void};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use pml_core::{Rank, Result};

use self::abi::*;
use crate::abort::Messenger;
use crate::session::{Launcher, Membership, problem};

pub(crate) struct Client {
    pmix: Pmix,
    ours: Proc,
    size: u32,
    /// The end of the fence that we are in.
    fence: Option<Receiver<Status>>,
}

/// What a fence needs until its callback.
struct Fence {
    ended: Sender<Status>,
    everyone: Proc,
    collect: Info,
}

unsafe extern "C" fn on_fence(status: Status, fence: *mut c_void) {
    // SAFETY: PMIx passes back what `enter_fence` gave it, once.
    let _ = unsafe { Box::from_raw(fence.cast::<Fence>()) }.ended.send(status);
}

/// Our end of a connection that stands for PMIx's, and the end that is shut when that is lost.
static WATCHDOG: OnceLock<(UnixStream, UnixStream)> = OnceLock::new();

unsafe extern "C" fn on_loss(
    _: usize,
    _: Status,
    _: *const Proc,
    _: *mut Info,
    _: usize,
    _: *mut Info,
    _: usize,
    done: Option<EventDone>,
    argument: *mut c_void,
) {
    WATCHDOG.get().map(|(_, theirs)| theirs.shutdown(Shutdown::Both));
    // SAFETY: PMIx has passed both for this.
    done.inspect(|done| unsafe { done(SUCCESS, null_mut(), 0, None, null_mut(), argument) });
}

fn c_key(key: &str) -> Result<CString> {
    CString::new(key).map_err(|_| problem(format!("the key {key:?} holds a NUL")))
}

impl Client {
    /// To be called once.
    pub(crate) fn connect() -> Result<Self> {
        let pmix = Pmix::load().map_err(|error| {
            problem(format!(
                "it speaks PMIx, whose library cannot be loaded ({error}): install libpmix2, or add the launcher's own to LD_LIBRARY_PATH"
            ))
        })?;
        let mut client = Self { pmix, ours: Proc { nspace: [0; 256], rank: 0 }, size: 0, fence: None };
        // SAFETY: it only fills in our name.
        let status = unsafe { (client.pmix.init)(&mut client.ours, null_mut(), 0) };
        client.check("PMIx_Init", status)?;
        let ends = UnixStream::pair().map_err(|error| problem(format!("cannot watch it: {error}")))?;
        WATCHDOG.get_or_init(|| ends);
        let losses = [ERR_LOST_CONNECTION, ERR_UNREACH];
        // SAFETY: the codes are copied. If it fails, the loss is noticed in the next fence.
        unsafe {
            (client.pmix.register_event_handler)(losses.as_ptr(), 2, null(), 0, on_loss, null(), null_mut())
        };
        let size = client.fetch(RANK_WILDCARD, "pmix.job.size")?.try_into().map(u32::from_ne_bytes);
        client.size = size
            .ok()
            .filter(|&size| size > client.ours.rank)
            .ok_or_else(|| problem("PMIx gives no job size above our rank"))?;
        Ok(client)
    }

    fn check(&self, call: &str, status: Status) -> Result<()> {
        // SAFETY: it returns a static string.
        let reason = || unsafe { CStr::from_ptr((self.pmix.error_string)(status)) }.to_string_lossy();
        match status {
            SUCCESS => Ok(()),
            ERR_UNREACH | ERR_LOST_CONNECTION => {
                Err(problem(format!("it has gone, or cannot be reached: {call} gives {}", reason())))
            }
            _ => Err(problem(format!("{call} gives {}", reason()))),
        }
    }

    fn fetch(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
        let (owner, mut value) = (Proc { rank, ..self.ours }, null_mut());
        // SAFETY: the name and the key are valid for the call, and after a success so is the value.
        unsafe {
            self.check("PMIx_Get", (self.pmix.get)(&owner, c_key(key)?.as_ptr(), null(), 0, &mut value))?;
            Value::into_bytes(value).ok_or_else(|| problem(format!("the value of {key} is malformed")))
        }
    }

    fn node_names(&self) -> Result<String> {
        let mut list = null_mut();
        // SAFETY: after a success the list is null, or a string that is ours.
        unsafe {
            self.check(
                "PMIx_Resolve_nodes",
                (self.pmix.resolve_nodes)(self.ours.nspace.as_ptr(), &mut list),
            )?;
            let names = list.as_ref().map(|_| CStr::from_ptr(list).to_string_lossy().into_owned());
            libc::free(list.cast());
            Ok(names.unwrap_or_default())
        }
    }

    fn ranks_on(&self, node: &str) -> Result<Vec<u32>> {
        let (mut procs, mut count) = (null_mut(), 0);
        // SAFETY: after a success there are `count` of them, which are ours.
        unsafe {
            let status = (self.pmix.resolve_peers)(
                c_key(node)?.as_ptr(),
                self.ours.nspace.as_ptr(),
                &mut procs,
                &mut count,
            );
            self.check("PMIx_Resolve_peers", status)?;
            let ranks = (0..count).map(|index| (*procs.add(index)).rank).collect();
            libc::free(procs.cast());
            Ok(ranks)
        }
    }

    /// By rank, its node in the job's description, which the launcher has given each node beforehand.
    fn placed_ranks(&mut self) -> Option<Vec<u32>> {
        let mut nodes = vec![None; self.size as usize];
        for (number, name) in (0..).zip(self.node_names().ok()?.split_terminator(',')) {
            for rank in self.ranks_on(name).ok()? {
                *nodes.get_mut(rank as usize)? = Some(number);
            }
        }
        nodes.into_iter().collect()
    }
}

// A value ends with one more byte, because some versions lose an empty one.
impl Launcher for Client {
    fn membership(&self) -> Membership {
        Membership { rank: Rank(self.ours.rank), size: self.size, keeps_going: false }
    }

    fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        let value = [value, b"."].concat();
        // SAFETY: the key and the value are valid for the call, which copies them.
        unsafe {
            self.check("PMIx_Put", (self.pmix.put)(GLOBAL, c_key(key)?.as_ptr(), &mut Value::of(&value)))?;
            self.check("PMIx_Commit", (self.pmix.commit)())
        }
    }

    fn get(&mut self, rank: Rank, key: &str) -> Result<Vec<u8>> {
        let mut value = self.fetch(rank.0, key)?;
        value.pop();
        Ok(value)
    }

    /// A launcher that does not place every rank is taken to have placed none.
    fn nodes(&mut self) -> Result<Vec<u32>> {
        Ok(self.placed_ranks().unwrap_or_else(|| vec![0; self.size as usize]))
    }

    fn fences_expire(&self) -> bool {
        true
    }

    fn enter_fence(&mut self) -> Result<()> {
        let (ended, end) = channel();
        let everyone = Proc { rank: RANK_WILDCARD, ..self.ours };
        let fence = Box::into_raw(Box::new(Fence { ended, everyone, collect: Info::flag(c"pmix.collect") }));
        self.fence = Some(end);
        // SAFETY: the arguments live until the callback, which PMIx makes only if the call succeeds.
        unsafe {
            match (self.pmix.fence_nb)(&(*fence).everyone, 1, &(*fence).collect, 1, on_fence, fence.cast()) {
                SUCCESS => {}
                OPERATION_SUCCEEDED => on_fence(SUCCESS, fence.cast()),
                status => on_fence(status, fence.cast()),
            }
        }
        Ok(())
    }

    fn leave_fence(&mut self, within: Duration) -> Result<bool> {
        let status = self.fence.as_ref().and_then(|end| end.recv_timeout(within).ok());
        Ok(status.map(|status| self.check("PMIx_Fence", status)).transpose()?.is_some())
    }

    fn finalize(&mut self) {
        // SAFETY: it takes no directives. There is nobody left to tell of a failure.
        unsafe { (self.pmix.finalize)(null(), 0) };
    }

    fn messenger(&self) -> Messenger {
        let abort = self.pmix.abort;
        // SAFETY: the message is static, and no names means the whole job.
        Box::new(move |code| _ = unsafe { abort(code, c"aborted by the program".as_ptr(), null_mut(), 0) })
    }

    fn launcher_watchdog(&self) -> BorrowedFd<'static> {
        WATCHDOG.wait().0.as_fd()
    }
}
