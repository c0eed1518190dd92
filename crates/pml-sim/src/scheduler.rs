//! Running the ranks as coroutines, in the order of a virtual clock.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use fastrand::Rng;
use pml_core::backend::VirtualTime;
use pml_core::bootstrap::Job;

use crate::bootstrap::{Launcher, Store};
use crate::conditions::{Conditions, choose_config};
use crate::fabric::Owner;
use crate::network::Network;
use crate::nic::Nic;
use crate::{Fabric, Process};

/// A job that has not ended by then has hung.
const TIME_LIMIT: Duration = Duration::from_secs(100);
const STACK: usize = 1 << 20;

/// Everything outside the ranks' own memory.
pub(crate) struct World {
    pub(crate) network: Network,
    pub(crate) nics: Vec<Nic>,
    pub(crate) store: Store,
    pub(crate) fabrics: Vec<Owner>,
    tasks: Vec<Task>,
    /// The rank that is running.
    current: usize,
}

#[derive(Clone, Copy)]
struct Task {
    yielder: *const Yielder<(), ()>,
    runs_at: Duration,
    /// Whether anything that the network brings it ends its pause.
    is_listening: bool,
    /// How many steps it has left to live.
    steps_left: u64,
    has_ended: bool,
}

thread_local!(static WORLD: RefCell<Option<World>> = const { RefCell::new(None) });

pub(crate) fn world<R>(action: impl FnOnce(&mut World) -> R) -> R {
    WORLD.with_borrow_mut(|world| action(world.as_mut().expect("a simulation is running")))
}

/// The virtual time since the job began.
pub fn now() -> Duration {
    world(|world| world.network.now)
}

/// A generator for a rank's own choices, which the seed decides too.
pub fn random() -> Rng {
    world(|world| world.network.random.fork())
}

/// Has the calling rank killed at one of its next `steps` steps. It runs no destructor.
pub fn die_within(steps: u64) {
    world(|world| world.tasks[world.current].steps_left = world.network.random.u64(..steps));
}

/// Lets the other ranks run until `time` has passed or, if this one `is_listening`, the network has something for it.
pub(crate) fn pause(time: Duration, is_listening: bool) {
    let yielder = world(|world| {
        let task = &mut world.tasks[world.current];
        (task.runs_at, task.is_listening) = (world.network.now.saturating_add(time), is_listening);
        task.yielder
    });
    // SAFETY: it is the running coroutine's, and lives on that coroutine's stack.
    unsafe { &*yielder }.suspend(());
}

/// Any call takes a little time, and now and then its rank loses the core.
pub(crate) fn step() {
    let time = world(|World { network, .. }| {
        let longest =
            if network.random.u8(..16) == 0 { network.conditions.preemption } else { Duration::ZERO };
        network.delay(longest + Duration::from_nanos(300))
    });
    pause(time, false);
}

pub(crate) struct Time;

impl VirtualTime for Time {
    fn now(&self) -> Duration {
        now()
    }

    fn sleep(&self, time: Duration) {
        if time.is_zero() { step() } else { pause(time, false) }
    }
}

impl World {
    /// Moves the clock on to the next rank that can run. `None` when all have ended.
    fn choose_next(&mut self) -> Option<usize> {
        let wakes_at = |(rank, task): (usize, &Task)| {
            let input = self.network.next_input(rank).filter(|_| task.is_listening);
            (input.unwrap_or(Duration::MAX).min(task.runs_at), rank)
        };
        let living = || self.tasks.iter().enumerate().filter(|(_, task)| !task.has_ended);
        let (time, rank) = living().map(wakes_at).min()?;
        let hung = || living().map(|(rank, _)| rank).collect::<Vec<usize>>();
        assert!(time < TIME_LIMIT, "ranks {:?} hang, under {:?}", hung(), self.network.conditions);
        (self.network.now, self.current) = (self.network.now.max(time), rank);
        Some(rank)
    }

    /// Counts a step of `rank`, and says whether it lives to take it.
    fn survives(&mut self, rank: usize) -> bool {
        let steps_left = self.tasks[rank].steps_left.checked_sub(1);
        self.tasks[rank].steps_left = steps_left.unwrap_or(0);
        if steps_left.is_none() {
            self.network.lose_some_from(rank);
            self.end(rank);
        }
        steps_left.is_some()
    }

    fn end(&mut self, rank: usize) {
        self.tasks[rank].has_ended = true;
        self.network.close(rank);
        self.store.leave_out(rank);
    }
}

/// The ranks' coroutines. One that has not ended is dropped as a killed process is: without unwinding.
struct Ranks<T>(Vec<Coroutine<(), (), T>>);

impl<T> Drop for Ranks<T> {
    fn drop(&mut self) {
        // SAFETY: this only leaks. Nothing outside a rank points into its stack but its own `Nic`, which goes too.
        self.0.iter_mut().for_each(|coroutine| unsafe { coroutine.force_reset() });
        WORLD.take();
    }
}

/// Runs `program` on `ranks` ranks, and gives each one's result. A rank that was killed has none.
///
/// # Panics
///
/// If a rank does, or if the job hangs.
pub fn run<T: 'static>(seed: u64, ranks: usize, program: impl Fn(Process) -> T + 'static) -> Vec<Option<T>> {
    let (mut random, program) = (Rng::with_seed(seed), Rc::new(program));
    let (conditions, config) = (Conditions::choose(&mut random), choose_config(&mut random));
    let task = Task {
        yielder: std::ptr::null(),
        runs_at: Duration::ZERO,
        is_listening: false,
        steps_left: u64::MAX,
        has_ended: false,
    };
    WORLD.set(Some(World {
        network: Network::new(ranks, conditions, random),
        nics: (0..ranks).map(|rank| Nic::new(rank, ranks)).collect(),
        store: Store::new(ranks),
        fabrics: Vec::new(),
        tasks: vec![task; ranks],
        current: 0,
    }));
    let spawn = |rank: usize| {
        let (program, config) = (program.clone(), config.clone());
        Coroutine::with_stack(DefaultStack::new(STACK).expect("there is memory"), move |yielder, ()| {
            world(|world| world.tasks[rank].yielder = yielder);
            let job = Job::join(Box::new(Launcher(rank))).expect("nobody has died yet");
            program(Process { fabric: Fabric::open(rank, job.placement()), job, config })
        })
    };
    let mut coroutines = Ranks((0..ranks).map(spawn).collect());
    let mut results: Vec<Option<T>> = (0..ranks).map(|_| None).collect();
    while let Some(rank) = world(World::choose_next) {
        if world(|world| world.survives(rank))
            && let CoroutineResult::Return(result) = coroutines.0[rank].resume(())
        {
            results[rank] = Some(result);
            world(|world| world.end(rank));
        }
    }
    results
}
