//! Windows.
//!
//! A window is two regions on each rank: its memory, and a word for its [lock](locks). It has a communicator of its own, on which
//! the active-target calls [synchronize](epochs). An operation on memory that is mapped here is a load or a store. Any other is
//! the layer's, and is [completed](completion) later.

mod access;
mod accumulators;
mod completion;
mod creation;
mod epochs;
mod locks;
mod queries;

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::Arc;

use pml::Fabric;
use pml::one_sided::Descriptor;
use pml::raw::{Engine, Region, Remote, Request};

use self::completion::Unfinished;
use crate::abi::*;
use crate::comm::{Communicator, refuse_rank};
use crate::failure::{Result, ensure};
use crate::info::Info;
use crate::state::enter;

pub(crate) struct Window {
    /// By rank.
    targets: Vec<Target>,
    /// The access epoch.
    epoch: Epoch,
    /// The exposure epoch: the receives of its origins' completions.
    posted: Option<Vec<Request>>,
    /// The first failure among those, which the end of the epoch reports.
    exposure_error: Option<pml::Error>,
    /// The ranks with which operations may be unfinished.
    touched: Vec<usize>,
    /// Counts synchronizations, some of which make progress.
    calls: u8,
    /// Whether the program has other ranks' addresses, so that an epoch cannot wait for its first operation to begin.
    is_loaded_from: bool,
    comm: Arc<Communicator>,
    /// Ours. An empty window has no memory, and a shared one's is all rank 0's.
    memory: Option<Region>,
    lock: Option<Region>,
    /// All that are open.
    remotes: Vec<Remote>,
    /// A dynamic window's attachments of no bytes, which the layer is not told of.
    empty_attachments: Vec<usize>,
    attributes: Box<Attributes>,
    pub(crate) handler: Handle,
    name: Vec<u8>,
    hints: Info,
    session: Handle,
}

/// The predefined ones. The program is given their addresses.
struct Attributes {
    base: *mut c_void,
    size: Wide,
    unit: c_int,
    flavor: c_int,
    model: c_int,
}

/// One rank's part of a window.
struct Target {
    /// Its first byte in this process, or null.
    mapped: *mut u8,
    /// In bytes, as is its start in its region.
    size: Wide,
    unit: Wide,
    start: Wide,
    hold: Hold,
    /// What we have added to its lock word.
    added: u64,
    memory: Reach,
    lock: Reach,
    unfinished: Unfinished,
}

/// A region is opened on first use.
enum Reach {
    Nothing,
    Described(Box<Descriptor>),
    Open(Remote),
}

#[derive(Clone, Copy, PartialEq)]
enum Epoch {
    None,
    /// After a fence. It only becomes an epoch with its first operation.
    Fenced,
    InFence,
    Started,
    /// On so many ranks.
    Locked(usize),
    LockedAll,
}

/// How far an access epoch has got with one target.
#[derive(Clone, Copy, PartialEq)]
enum Hold {
    None,
    /// This is the receive of its post.
    AwaitsPost(Request),
    AwaitsSharedLock,
    Granted,
}

impl Reach {
    fn open(&mut self, engine: &mut Engine<Fabric>, opened: &mut Vec<Remote>) -> Result<Option<Remote>> {
        if let Self::Described(descriptor) = self {
            // SAFETY: its owner made it, and keeps the region until all have freed the window.
            let remote = unsafe { engine.open_remote(descriptor) }?;
            opened.push(remote);
            *self = Self::Open(remote);
        }
        Ok(if let Self::Open(remote) = *self { Some(remote) } else { None })
    }
}

impl Target {
    /// The offset of a displacement, if these `bounds` around it lie within the window.
    #[inline(always)]
    fn offset(&self, displacement: Wide, bounds: Range<Wide>) -> Option<Wide> {
        let offset = displacement.checked_mul(self.unit)?;
        (offset.checked_add(bounds.start)? >= 0 && offset.checked_add(bounds.end)? <= self.size)
            .then_some(offset)
    }
}

impl Window {
    #[inline(always)]
    fn rank(&self, rank: c_int) -> Result<usize> {
        let size = self.targets.len();
        if (rank as usize) < size { Ok(rank as usize) } else { Err(refuse_rank(rank, size as u32)) }
    }

    /// The region that has a rank's memory, if it has any.
    fn memory_of(&mut self, engine: &mut Engine<Fabric>, rank: usize) -> Result<Option<Remote>> {
        let target = &mut self.targets[rank];
        let is_new = matches!(target.memory, Reach::Described(_));
        let remote = target.memory.open(engine, &mut self.remotes)?;
        if let Some(remote) = remote.filter(|_| is_new && target.mapped.is_null()) {
            target.mapped = engine
                .mapped(remote)?
                .map_or(target.mapped, |region| region.wrapping_add(target.start as usize));
        }
        Ok(remote)
    }

    /// The value of a predefined attribute.
    pub(crate) fn predefined(&self, key: c_int) -> Option<*mut c_void> {
        let attributes = &*self.attributes;
        let place: *const c_void = match key {
            WIN_BASE => attributes.base,
            WIN_SIZE => (&raw const attributes.size).cast(),
            WIN_DISP_UNIT => (&raw const attributes.unit).cast(),
            WIN_CREATE_FLAVOR => (&raw const attributes.flavor).cast(),
            WIN_MODEL => (&raw const attributes.model).cast(),
            _ => return None,
        };
        Some(place.cast_mut())
    }

    /// For the calls that need no access epoch to be open.
    fn check_no_epoch(&self) -> Result<()> {
        ensure!(
            matches!(self.epoch, Epoch::None | Epoch::Fenced),
            ERR_RMA_SYNC,
            "an access epoch is open on the window"
        );
        Ok(())
    }
}

/// Lends out a window and the engine. `action` must not wait.
fn with_window<R>(
    win: Handle,
    action: impl FnOnce(&mut Window, &mut Engine<Fabric>) -> Result<R>,
) -> Result<R> {
    enter::<false, _>(|state, engine| action(state.windows.get_mut(win)?, engine))
}

fn check_assertions(given: c_int, allowed: c_int) -> Result<()> {
    ensure!(given & !allowed == 0, ERR_ASSERT, "{given} is no set of assertions for this call");
    Ok(())
}
