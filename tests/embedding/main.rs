//! What an embedder brings, in real processes, through the waker thread that embedders test with.

mod programs;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use pml::bootstrap::{Bootstrap, Solo, detect};
use pml::one_sided::{Access, Descriptor};
use pml::raw::Address;
use pml::testing::on_ranks;
use pml::{Config, Context, Error, FabricKind, Pml, Rank, Result, Shared};

const LIMIT: Duration = Duration::from_secs(60);

fn config(kind: FabricKind) -> Config {
    "ucx.devices = ['lo']\ncore.reserved_contexts = 1".parse::<Config>().unwrap().with_fabric(kind)
}

/// A test for each fabric. UCX's is ignored unless asked for, as `scripts/test` does.
macro_rules! on_each_fabric {
    ($($body:ident),* $(,)?) => {$(
        mod $body {
            #[test]
            fn shm() {
                super::$body(pml::FabricKind::Shm);
            }

            #[test]
            fn portals4() {
                super::$body(pml::FabricKind::EmbeddedPortals);
            }

            #[test]
            #[ignore = "needs UCX: pass --include-ignored"]
            fn ucx() {
                super::$body(pml::FabricKind::Ucx);
            }
        }
    )*};
}

on_each_fabric! {
    an_instance_opens_after_another_has_ended,
    each_thread_has_an_instance_of_its_own,
    an_embedders_bootstrap_starts_threads_as_ranks,
    two_jobs_join_by_exchanging_addresses,
    tasks_share_an_instance_on_tokio,
    a_future_is_hardly_polled_where_the_fabric_can_wake_it,
    a_waker_that_panics_does_not_end_a_borrow_early,
    an_instance_that_ends_in_mid_transfer_is_done_with_its_buffers,
}

fn pass_round<S: pml::Sharing>(world: &pml::Comm<pml::Fabric, S>, value: u32) -> Result<()> {
    let (me, size, mut theirs) = (world.rank().0, world.size(), vec![0; 50_000]);
    let (left, right) = ((me + size - 1) % size, (me + 1) % size);
    world.sendrecv((&vec![value + me; 50_000], right, 0), (&mut theirs, left, 0))?;
    assert!(theirs == [value + left; 50_000]);
    Ok(())
}

fn an_instance_opens_after_another_has_ended(kind: FabricKind) {
    on_ranks(3, LIMIT, || {
        let mut survivors = Vec::new();
        for life in 0..4 {
            let pml = pml::open(&config(kind))?;
            pass_round(&pml.world(), life)?;
            survivors.push((pml.world(), pml.world().irecv(vec![life], 0, 1)?));
            pml.finalize()?;
        }
        for (life, (world, request)) in (0..).zip(survivors) {
            assert_eq!(world.barrier(), Err(Error::Finalized));
            assert_eq!(
                request.wait().map(|(status, buffer)| (status.is_cancelled(), buffer))?,
                (true, vec![life])
            );
        }
        Ok(())
    });
}

fn each_thread_has_an_instance_of_its_own(kind: FabricKind) {
    on_ranks(2, LIMIT, || {
        let parent: Pml<_, Shared> = pml::open_with(&config(kind), detect()?)?;
        let refusal = thread::spawn(|| detect().err()).join().unwrap().unwrap();
        assert!(refusal.to_string().contains("into_bootstrap"), "{refusal}");

        let mut threads = Vec::new();
        for number in 0..3 {
            let bootstrap = parent.world().dup()?.into_bootstrap();
            threads.push(thread::spawn(move || {
                let own: Pml = pml::open_with(&config(kind), bootstrap)?;
                (0..20).try_for_each(|_| pass_round(&own.world(), 100 * number))?;
                own.finalize()
            }));
        }
        threads.into_iter().try_for_each(|thread| thread.join().unwrap().map(drop))?;
        assert!(parent.counters()["sent.bytes"] < 1 << 20, "the threads' messages went through their parent");
        parent.finalize().map(drop)
    });
}

type Values = HashMap<(u32, String), Vec<u8>>;

/// A runtime's own key-value store.
struct Board {
    rank: u32,
    values: Arc<Mutex<Values>>,
    arrivals: Arc<Mutex<u32>>,
    fences: u32,
}

const THREAD_RANKS: u32 = 3;

impl Bootstrap for Board {
    fn rank(&self) -> Rank {
        Rank(self.rank)
    }

    fn size(&self) -> u32 {
        THREAD_RANKS
    }

    fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        self.values.lock().unwrap().insert((self.rank, key.into()), value.into());
        Ok(())
    }

    fn get(&mut self, rank: Rank, key: &str) -> Result<Vec<u8>> {
        Ok(self.values.lock().unwrap()[&(rank.0, key.into())].clone())
    }

    fn fence(&mut self, progress: &mut dyn FnMut()) -> Result<()> {
        self.fences += 1;
        *self.arrivals.lock().unwrap() += 1;
        while *self.arrivals.lock().unwrap() < self.fences * THREAD_RANKS {
            progress();
            thread::yield_now();
        }
        Ok(())
    }

    fn abort(&mut self, code: i32) -> ! {
        std::process::exit(code)
    }
}

fn an_embedders_bootstrap_starts_threads_as_ranks(kind: FabricKind) {
    on_ranks(1, LIMIT, || {
        let (values, arrivals) = (Arc::default(), Arc::default());
        let start = |rank| {
            let board =
                Board { rank, values: Arc::clone(&values), arrivals: Arc::clone(&arrivals), fences: 0 };
            thread::spawn(move || {
                let pml: Pml = pml::open_with(&config(kind), Box::new(board))?;
                pass_round(&pml.world(), 7).and_then(|()| pml.finalize())
            })
        };
        let threads: Vec<_> = (0..THREAD_RANKS).map(start).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap().map(drop))
    });
}

/// Two launchers start two ranks each, and they meet through files.
fn two_jobs_join_by_exchanging_addresses(kind: FabricKind) {
    let Some(folder) = std::env::var_os("JOIN_FOLDER").map(std::path::PathBuf::from) else {
        let (folder, test) = (tempfile::tempdir().unwrap(), thread::current().name().unwrap().to_owned());
        let start = |job: &str| {
            let mut command = std::process::Command::new(std::env::current_exe().unwrap());
            command.args([&test, "--exact", "--include-ignored"]).env("JOIN_FOLDER", folder.path());
            command.env("JOIN_JOB", job).stdout(std::process::Stdio::piped()).spawn().unwrap()
        };
        for output in ["0", "1"].map(start).map(|job| job.wait_with_output().unwrap()) {
            let text = String::from_utf8_lossy(&output.stdout);
            assert!(output.status.success() && text.contains("1 passed"), "{text}");
        }
        return;
    };
    on_ranks(2, LIMIT, || {
        let pml = pml::open(&config(kind))?;
        let me = 2 * std::env::var("JOIN_JOB").unwrap().parse::<u32>().unwrap() + pml.world().rank().0;
        let file = |rank: u32| folder.join(rank.to_string());
        std::fs::write(file(me + 100), pml.address().as_bytes()).unwrap();
        std::fs::rename(file(me + 100), file(me)).unwrap();
        let read = |rank| loop {
            match std::fs::read(file(rank)) {
                Ok(bytes) => break Address::from_bytes(bytes),
                Err(_) => thread::sleep(Duration::from_millis(1)),
            }
        };
        let members = [0, 1, 2, 3].map(read);
        // One is late, so that it is sent to before it knows its sender.
        thread::sleep(Duration::from_millis(if me == 2 { 50 } else { 0 }));

        for life in 0..3 {
            let both = pml.connect(Context(1), &members)?;
            assert_eq!((both.rank(), both.size()), (Rank(me), 4));
            pass_round(&both, life).and_then(|()| both.barrier())?;
            // More than a peer has credits for, and each is answered.
            let answers = Arc::new(Mutex::new(0));
            let count = answers.clone();
            pml.set_handler(0, |instance, message| {
                instance.send_active(message.source, 1, &[], message.payload).unwrap()
            });
            pml.set_handler(1, move |_, _| *count.lock().unwrap() += 1);
            (0..50)
                .try_for_each(|_| pml.send_active(both.peers()[me as usize ^ 2], 0, &[], &[0_u8; 60_000]))?;
            assert_eq!((both.disconnect()?.total(), *answers.lock().unwrap()), (0, 50));
        }
        pass_round(&pml.world(), 9)?;
        pml.finalize().map(drop)
    });
}

fn tasks_share_an_instance_on_tokio(kind: FabricKind) {
    on_ranks(2, LIMIT, || {
        let pml: Pml<_, Shared> = pml::open_with(&config(kind), detect()?)?;
        let (me, runtime) = (
            pml.world().rank().0,
            tokio::runtime::Builder::new_multi_thread().worker_threads(3).enable_time().build().unwrap(),
        );
        let task = |tag: u32| {
            let world = pml.world();
            runtime.spawn(async move {
                for round in 0..20 {
                    let mut reply = world.irecv(vec![0_u32; 3000], 1 - me, tag)?;
                    // The timer wins now and then, and the request is none the worse.
                    let early = tokio::select! {
                        done = &mut reply => Some(done?),
                        () = tokio::time::sleep(Duration::from_millis(u64::from(tag % 3))) => None,
                    };
                    world.isend(vec![tag + round; 3000], 1 - me, tag)?.await?;
                    let (_, message) = if let Some(done) = early { done } else { reply.await? };
                    assert!(message == [tag + round; 3000]);
                }
                Result::<()>::Ok(())
            })
        };
        let tasks: Vec<_> = (0..50).map(task).collect();
        tasks.into_iter().try_for_each(|task| runtime.block_on(task).unwrap())?;
        assert_eq!(pml.finalize()?.total(), 0);
        Ok(())
    });
}

fn a_future_is_hardly_polled_where_the_fabric_can_wake_it(kind: FabricKind) {
    on_ranks(2, LIMIT, || {
        let pml =
            pml::open(&"ucx.devices = ['lo']\nucx.wakeups = true".parse::<Config>()?.with_fabric(kind))?;
        let (world, mut polls) = (pml.world(), 0);
        world.barrier()?;
        if world.rank() == Rank(0) {
            thread::sleep(Duration::from_millis(500));
            world.send(&[1_u8], 1, 0)?;
        } else {
            let mut recv = world.irecv([0_u8], 0, 0)?;
            let counted = std::future::poll_fn(|context| {
                polls += 1;
                std::pin::Pin::new(&mut recv).poll(context)
            });
            assert_eq!(futures_lite::future::block_on(counted)?.1, [1]);
            assert!(polls < 100, "it was polled {polls} times");
        }
        pml.finalize().map(drop)
    });
}

fn a_waker_that_panics_does_not_end_a_borrow_early(kind: FabricKind) {
    struct Panicking;

    impl std::task::Wake for Panicking {
        fn wake(self: Arc<Self>) {
            if thread::current().name() != Some("pml-waker") {
                std::panic::resume_unwind(Box::new(()));
            }
        }
    }

    on_ranks(1, LIMIT, || {
        let (pml, waker) = (pml::open(&config(kind))?, Arc::new(Panicking).into());
        let (world, mut borrowed) = (pml.world(), [[0_u8]; 2]);
        let mut future = world.irecv([0_u8], 0, 1)?;
        let mut taker = world.irecv(vec![0_u8; 1 << 20], 0, 2)?;
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            world.scope(|scope| {
                let mut context = std::task::Context::from_waker(&waker);
                assert!(std::pin::Pin::new(&mut future).poll(&mut context).is_pending());
                assert!(std::pin::Pin::new(&mut taker).poll(&mut context).is_pending());
                borrowed.iter_mut().try_for_each(|buffer| scope.irecv(buffer, 0, 0).map(drop))?;
                // Both futures fall due while the scope cleans up.
                scope.isend([1_u8], 0, 1)?;
                scope.isend_as(pml::Mode::Synchronous, vec![1_u8; 1 << 20], 0, 2)?;
                Err::<(), _>(Error::Closed)
            })
        }));
        assert_eq!(outcome.ok(), Some(Err(Error::Closed)));
        assert_eq!(pml.counters()["pending.sends"], 0);
        assert_eq!((future.wait()?.1, taker.wait()?.1[0], borrowed), ([1], 1, [[0]; 2]));
        pml.finalize().map(drop)
    });
}

/// With this scheme it is UCX's sender that writes to the receiver's memory.
fn an_instance_that_ends_in_mid_transfer_is_done_with_its_buffers(kind: FabricKind) {
    on_ranks(2, LIMIT, || {
        let config = "ucx.devices = ['lo']\nucx.options.RNDV_SCHEME = 'put_zcopy'".parse::<Config>()?;
        let config = config.with_fabric(kind);
        let side: Pml<_, Shared> = pml::open_with(&config, detect()?)?;
        // The launcher would count this one's end as a failure.
        let pml: Pml = pml::open_with(&config, side.world().dup()?.into_bootstrap())?;
        let (world, mut memory) = (pml.world(), vec![0_u8; 4 << 20]);
        pass_round(&world, 0)?;
        if world.rank() == Rank(0) {
            let send = world.isend(vec![1_u8; memory.len()], 1, 0)?;
            thread::sleep(Duration::from_millis(300));
            drop(send.wait_timeout(Duration::from_millis(300)));
        } else {
            world.probe(0, 0)?;
            let (queue, buffer) = (world.queue(), pml::raw::Buffer::new(memory.as_mut_ptr(), memory.len()));
            // SAFETY: the memory outlives the instance, and the engine is not replaced.
            unsafe {
                pml.with_engine(|engine| {
                    let request = engine.irecv(queue, buffer, Rank(0).into(), 0.into())?;
                    engine.wait_timeout(request, Duration::from_millis(20))
                })?;
            }
        }
        drop((world, pml));
        memory.fill(2);
        side.world().barrier()?;
        assert!(memory.iter().all(|&byte| byte == 2));
        side.finalize().map(drop)
    });
}

#[test]
fn a_region_that_is_never_idle_can_be_deregistered() {
    on_ranks(3, LIMIT, || {
        let pml = pml::open(&config(FabricKind::EmbeddedPortals))?;
        let (world, len) = (pml.world(), 4 << 20);
        if world.rank() == Rank(0) {
            let region = pml.allocate(len, Access::READ)?;
            (1..3).try_for_each(|rank| world.send(&region.descriptor().to_bytes(), rank, 0))?;
            (1..3).try_for_each(|rank| world.recv(&mut [0_u8; 0], rank, 0).map(drop))?;
            region.deregister()?;
        } else {
            // SAFETY: Portals guards its regions.
            let remote = unsafe { pml.open_remote(&Descriptor::from_bytes(&world.recv_vec(999, 0, 0)?.1)?)? };
            let mut gets = (0..4).map(|_| remote.get(0, vec![0_u8; len])).collect::<Result<Vec<_>, _>>()?;
            world.send(b"", 0, 0)?;
            let refusal = loop {
                match gets.remove(0).wait() {
                    Ok((_, buffer)) => gets.push(remote.get(0, buffer)?),
                    Err(failed) => break failed.error,
                }
            };
            assert_eq!(refusal, Error::Refused);
        }
        pml.finalize().map(drop)
    });
}

#[test]
fn a_stalled_wait_logs_what_it_is_waiting_for_once() {
    #[derive(Clone, Default)]
    struct Log(Arc<Mutex<Vec<u8>>>);

    impl std::io::Write for Log {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.lock().unwrap().write(bytes)
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }

    on_ranks(1, LIMIT, || {
        let (log, config) = (Log::default(), "core.stall_millis = 20".parse::<Config>()?);
        let writer = log.clone();
        tracing::subscriber::set_global_default(
            tracing_subscriber::fmt().with_writer(move || writer.clone()).finish(),
        )
        .unwrap();
        let pml: Pml = pml::open_with(&config, Box::new(Solo::default()))?;
        pml.world().send(&[0_u8; 3], 0, 5)?;
        assert!(pml.world().irecv(vec![0_u8; 3], 0, 6)?.wait_timeout(Duration::from_millis(1500)).is_err());

        let text = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
        for line in
            ["receive: up to 3 bytes from rank 0 with tag 6", "unexpected: 3 bytes from rank 0 with tag 5"]
        {
            assert_eq!(text.matches(line).count(), 1, "{text}");
        }

        let (world, seen) = (pml.world(), log.clone());
        pml.set_hook(move || {
            let line = "a probe on context 0 for a message from any rank with tag 9 has lasted";
            let named = String::from_utf8_lossy(&std::mem::take(&mut *seen.0.lock().unwrap())).contains(line);
            pml::Activity::when(named && world.send(&[0_u8], 0, 9).is_ok())
        });
        assert_eq!(pml.world().probe(pml::Source::Any, 9)?.bytes(), 1);
        Ok(())
    });
}

#[test]
fn the_helper_runs_each_call_once_on_every_rank() {
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR"));
    let mark = |ranks: u32, rank: u32| folder.join(format!("played-{rank}-of-{ranks}"));
    for ranks in [1, 3] {
        on_ranks(ranks as usize, LIMIT, || {
            let pml = pml::open(&config(FabricKind::EmbeddedPortals))?;
            std::fs::write(mark(pml.world().size(), pml.world().rank().0), []).unwrap();
            pml.finalize().map(drop)
        });
    }
    [(1, 0), (3, 0), (3, 1), (3, 2)]
        .into_iter()
        .for_each(|(ranks, rank)| std::fs::remove_file(mark(ranks, rank)).unwrap());
}

#[test]
#[should_panic(expected = "rank 1 failed")]
fn the_helper_fails_its_test_when_one_rank_panics() {
    on_ranks(2, LIMIT, || {
        let pml = pml::open(&config(FabricKind::EmbeddedPortals))?;
        assert_eq!(pml.world().rank(), Rank(0));
        pml.world().barrier()
    });
}
