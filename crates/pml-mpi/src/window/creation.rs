//! Making and freeing windows, and attaching memory to dynamic ones.

use std::ffi::c_int;
use std::ptr::null_mut;

use pml::Fabric;
use pml::collective::Max;
use pml::one_sided::{Access, Descriptor};
use pml::raw::{Buffer, Engine};

use super::completion::{Depth, complete};
use super::{Attributes, Epoch, Hold, Reach, Target, Window, accumulators, with_window};
use crate::abi::*;
use crate::arguments::{AddressOut, Input, Memory, Ref};
use crate::attribute::{self, Kind};
use crate::comm::{Communicator, comm};
use crate::errhandler::HandlerOwner;
use crate::export::export;
use crate::failure::{Result, ensure, failure};
use crate::info::{self, Info};
use crate::instance::{either, instance};
use crate::state::{enter, state};

/// Where a shared window's parts need not be contiguous, each starts a page.
const PAGE: usize = 4096;

/// What one rank asks for.
#[derive(Clone, Copy)]
struct Part {
    flavor: c_int,
    base: Memory,
    size: Wide,
    unit: Wide,
}

/// Gives every rank's numbers, once each has had its turn to fail. If one has, all do.
fn gather<const N: usize>(comm: &Communicator, ours: Result<[Wide; N]>) -> Result<Vec<[Wide; N]>> {
    let mut all = vec![[0; N]; comm.size()];
    // No number is negative, so one that is stands for a class.
    let sent = ours.as_ref().map_or_else(|failure| [-Wide::from(failure.code); N], |&numbers| numbers);
    either!(&comm.inner, inner => inner.allgather([sent], &mut all))?;
    match ours.map(|_| all.iter().position(|numbers| numbers[0] < 0))? {
        Some(rank) => Err(failure!(-all[rank][0] as c_int, "rank {rank} cannot make its part of the window")),
        None => Ok(all),
    }
}

impl Window {
    fn new(comm: Communicator, part: Part, session: Handle) -> Self {
        let Part { flavor, base, size, unit } = part;
        Self {
            targets: Vec::new(),
            epoch: Epoch::None,
            posted: None,
            exposure_error: None,
            touched: Vec::new(),
            calls: 0,
            is_loaded_from: flavor == WIN_FLAVOR_SHARED,
            comm: comm.into(),
            memory: None,
            lock: None,
            remotes: Vec::new(),
            empty_attachments: Vec::new(),
            attributes: Box::new(Attributes {
                base: base.at(0).cast(),
                size,
                unit: unit as c_int,
                flavor,
                model: WIN_UNIFIED,
            }),
            handler: ERRORS_ARE_FATAL,
            name: Vec::new(),
            hints: Info::default(),
            session,
        }
    }

    /// Makes our two regions. Gives where our part starts in its own, and the descriptors.
    fn register(
        &mut self,
        engine: &mut Engine<Fabric>,
        len: usize,
        alignment: usize,
    ) -> Result<(usize, [Vec<u8>; 2])> {
        let (flavor, access, mut start) = (self.attributes.flavor, Access::ACCUMULATE, 0);
        self.lock = Some(match flavor {
            WIN_FLAVOR_SHARED => engine.allocate_shared(size_of::<u64>(), Access::READ_WRITE)?,
            _ => engine.allocate(size_of::<u64>(), Access::READ_WRITE)?,
        });
        self.memory = match flavor {
            WIN_FLAVOR_DYNAMIC => Some(engine.register_dynamic(access)?),
            _ if len == 0 => None,
            WIN_FLAVOR_SHARED => Some(engine.allocate_shared(len, access)?),
            WIN_FLAVOR_ALLOCATE => Some(engine.allocate(len.saturating_add(alignment - 1), access)?),
            // SAFETY: the program lends it until it frees the window.
            _ => Some(unsafe { engine.register(Buffer::new(self.attributes.base.cast(), len), access) }?),
        };
        if let (WIN_FLAVOR_ALLOCATE, Some(region)) = (flavor, self.memory) {
            let first = engine.memory(region)?.contiguous().expect("a region is");
            start = first.align_offset(alignment);
            self.attributes.base = first.wrapping_add(start).cast();
        }
        let describe = |region: Option<_>| {
            region.map_or(Ok(Vec::new()), |region| engine.descriptor(region).map(|it| it.to_bytes()))
        };
        Ok((start, [describe(self.memory)?, describe(self.lock)?]))
    }

    /// Learns of every rank's part.
    fn exchange(&mut self, part: Part, hints: Result<Info>) -> Result<()> {
        let (comm, is_shared) = (self.comm.clone(), part.flavor == WIN_FLAVOR_SHARED);
        let wish = hints.and_then(|hints| {
            ensure!(part.size >= 0, ERR_SIZE, "the size {} is negative", part.size);
            ensure!(part.unit > 0, ERR_DISP, "the displacement unit {} is not positive", part.unit);
            let lacks_memory =
                part.flavor == WIN_FLAVOR_CREATE && part.size > 0 && part.base == Memory::BOTTOM;
            ensure!(!lacks_memory, ERR_BASE, "the base is a null pointer");
            self.take_hints(&hints);
            Ok([part.size, part.unit, hints.parse("alloc_shared_noncontig").unwrap_or(false).into()])
        });
        let wishes = gather(&comm, wish)?;

        // A shared window is one region, of rank 0's.
        let (padding, mut end) = (if wishes.iter().all(|wish| wish[2] == 1) { PAGE } else { 1 }, 0_usize);
        let follow = |&[size, ..]: &[Wide; 3]| {
            let start = end;
            end = end.saturating_add((size as usize).next_multiple_of(padding));
            start as Wide
        };
        let shared_starts = Vec::from_iter(wishes.iter().map(follow));
        let len = if !is_shared {
            part.size as usize
        } else if comm.team.me == 0 {
            end
        } else {
            0
        };
        let alignment =
            self.hints.parse("mpi_minimum_memory_alignment").filter(|it: &usize| it.is_power_of_two());
        let mut ours = Vec::new();
        let lengths = enter::<false, _>(|state, engine| {
            accumulators::define(state, engine);
            let (start, [memory, lock]) = self.register(engine, len, alignment.unwrap_or(1))?;
            ours = [&memory[..], &lock].concat();
            Ok([start, memory.len(), lock.len()].map(|number| number as Wide))
        });
        let lengths = gather(&comm, lengths)?;
        let counts = Vec::from_iter(lengths.iter().map(|[_, memory, lock]| (memory + lock) as usize));
        let mut all = vec![0_u8; counts.iter().sum()];
        either!(&comm.inner, inner => inner.allgatherv(&ours, &mut all, &counts))?;

        let mut rest = &all[..];
        let mut next = |len: Wide| match rest.split_off(..len as usize) {
            None | Some([]) => Ok(Reach::Nothing),
            Some(bytes) => {
                Descriptor::from_bytes(bytes).map(|descriptor| Reach::Described(descriptor.into()))
            }
        };
        for (rank, (&[size, unit, _], &[start, memory, lock])) in wishes.iter().zip(&lengths).enumerate() {
            self.targets.push(Target {
                mapped: null_mut(),
                size: if part.flavor == WIN_FLAVOR_DYNAMIC { Wide::MAX } else { size },
                unit,
                start: if is_shared { shared_starts[rank] } else { start },
                hold: Hold::None,
                added: 0,
                memory: next(memory)?,
                lock: next(lock)?,
                unfinished: Default::default(),
            });
        }
        if is_shared {
            let is_apart = u8::from(instance()?.engine(|engine| self.map_all(engine, padding > 1)).is_err());
            let is_apart = either!(&comm.inner, inner => inner.allreduce_value(is_apart, Max))?;
            ensure!(
                is_apart == 0,
                ERR_RMA_SHARED,
                "the ranks cannot share memory: split the communicator by MPI_COMM_TYPE_SHARED"
            );
        }
        self.targets[comm.team.me].mapped = self.attributes.base.cast();
        Ok(())
    }

    /// Finds every part of a shared window in rank 0's region.
    fn map_all(&mut self, engine: &mut Engine<Fabric>, has_gaps: bool) -> Result<()> {
        let Some(remote) = self.memory_of(engine, 0)? else { return Ok(()) };
        let first = self.targets[0].mapped;
        ensure!(!first.is_null(), ERR_RMA_SHARED, "it cannot be mapped");
        for target in &mut self.targets {
            let start = if has_gaps && target.size == 0 {
                null_mut()
            } else {
                first.wrapping_add(target.start as usize)
            };
            (target.memory, target.mapped) = (Reach::Open(remote), start);
        }
        self.attributes.base = self.targets[self.comm.team.me].mapped.cast();
        Ok(())
    }

    /// No rank may have an operation under way.
    fn release(self) -> Result<()> {
        instance()?.engine(|engine| {
            self.remotes.iter().try_for_each(|&remote| engine.close_remote(remote))?;
            Ok([self.memory, self.lock]
                .into_iter()
                .flatten()
                .try_for_each(|region| engine.deregister(region))?)
        })
    }
}

/// Gives its base.
fn create(part: Part, hints: Handle, parent: Handle, new: Ref<Handle>) -> Result<*mut u8> {
    let (old, session) = (comm(parent)?, state(|state| state.comms.get(parent).map(|entry| entry.session))?);
    ensure!(!old.is_inter(), ERR_COMM, "the communicator is an intercommunicator");
    let mut window = Window::new(old.dup()?, part, session);
    if let Err(failure) = window.exchange(part, info::hints(hints)) {
        return window.release().and(Err(failure));
    }
    let base = window.attributes.base.cast();
    new.set(state(|state| state.windows.insert(window))).map(|()| base)
}

fn free(win: Handle) -> Result<()> {
    let comm = with_window(win, |window, _| {
        ensure!(window.posted.is_none(), ERR_RMA_SYNC, "an exposure epoch is open on the window");
        window.check_no_epoch().map(|()| window.comm.clone())
    })?;
    attribute::delete_all(Kind::Window, win)?;
    complete::<false>(win, None, Depth::Remote)?;
    // Others may still hold our lock. If one has died, the window goes all the same.
    let met = either!(&comm.inner, inner => inner.barrier());
    state(|state| state.windows.remove(win))?.release().and(Ok(met?))
}

fn dynamic(window: &Window) -> Result<pml::raw::Region> {
    let region = window.memory.filter(|_| window.attributes.flavor == WIN_FLAVOR_DYNAMIC);
    region.ok_or_else(|| failure!(ERR_RMA_FLAVOR, "the window is not dynamic"))
}

export! {
    fn Win_create | Win_create_c(base: Memory, size: MPI_Aint, unit: Place, hints: MPI_Info, comm: MPI_Comm, win: Ref<MPI_Win>) on comm {
        create(Part { flavor: WIN_FLAVOR_CREATE, base, size, unit: unit.into() }, hints, comm, win).map(drop)
    }

    fn Win_allocate | Win_allocate_c(
        size: MPI_Aint, unit: Place, hints: MPI_Info, comm: MPI_Comm, base: AddressOut, win: Ref<MPI_Win>,
    ) on comm {
        let part = Part { flavor: WIN_FLAVOR_ALLOCATE, base: Memory::BOTTOM, size, unit: unit.into() };
        base.set(create(part, hints, comm, win)?.cast())
    }

    fn Win_allocate_shared | Win_allocate_shared_c(
        size: MPI_Aint, unit: Place, hints: MPI_Info, comm: MPI_Comm, base: AddressOut, win: Ref<MPI_Win>,
    ) on comm {
        let part = Part { flavor: WIN_FLAVOR_SHARED, base: Memory::BOTTOM, size, unit: unit.into() };
        base.set(create(part, hints, comm, win)?.cast())
    }

    fn Win_create_dynamic(hints: MPI_Info, comm: MPI_Comm, win: Ref<MPI_Win>) on comm {
        create(Part { flavor: WIN_FLAVOR_DYNAMIC, base: Memory::BOTTOM, size: 0, unit: 1 }, hints, comm, win).map(drop)
    }

    fn Win_attach(win: MPI_Win, base: Memory, size: MPI_Aint) on win {
        with_window(win, |window, engine| {
            let region = dynamic(window)?;
            ensure!(size >= 0, ERR_SIZE, "the size {size} is negative");
            if size == 0 {
                window.empty_attachments.push(base.address());
                return Ok(());
            }
            ensure!(base != Memory::BOTTOM, ERR_BASE, "the base is a null pointer");
            // SAFETY: the program lends it until it detaches it.
            unsafe { engine.attach_memory(region, Buffer::new(base.at(0), size as usize)) }
                .map_err(|_| failure!(ERR_RMA_ATTACH, "the memory overlaps some that is attached"))
        })
    }

    fn Win_detach(win: MPI_Win, base: Input) on win {
        with_window(win, |window, engine| {
            let region = dynamic(window)?;
            match window.empty_attachments.iter().position(|&start| start == base.address()) {
                Some(place) => Ok(_ = window.empty_attachments.swap_remove(place)),
                None => engine.detach_memory(region, base.at(0)).map_err(|_| failure!(ERR_RMA_ATTACH, "no attached memory begins there")),
            }
        })
    }

    fn Win_free(win: Ref<MPI_Win>) {
        let freed = win.get();
        let handler = state(|state| state.windows.get(freed).map(|window| window.handler))?;
        let result = free(freed).map_err(|failure| failure.handled_by(HandlerOwner::Given(freed, handler)));
        if state(|state| state.windows.find(freed).is_none()) {
            win.set(WIN_NULL)?;
        }
        result
    }
}
