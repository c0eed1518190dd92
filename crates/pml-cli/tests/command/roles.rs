//! The programs that the tests run as ranks.

use std::path::PathBuf;
use std::time::Duration;

use pml::{Mode, Rank, RequestSet, Result};

/// Every rank must hear of a failure that is the last one's alone, and of one that all have.
fn play_objections() -> Result<()> {
    let pml = pml::init()?;
    let is_last = pml.world().rank().0 + 1 == pml.world().size();
    let attempt = |text: &str| pml::open(&text.parse().unwrap()).map(drop).unwrap_err().to_string();
    let disagreement = attempt(if is_last { "backend = 'ucx'" } else { "backend = 'shm'" });
    let missing = "backend = 'ucx'\nucx.library = 'nowhere.so'";
    let (general, own) = (attempt(missing), attempt(if is_last { missing } else { "backend = 'ucx'" }));
    assert!(
        disagreement.contains("rank 0 asks for shm")
            && general.contains("nowhere.so")
            && !general.contains("on rank")
    );
    assert!(own.contains(&format!("on rank {}", pml.world().size() - 1)), "{own}");
    if pml.world().barrier().is_ok() && is_last {
        println!("all have heard");
    }
    pml.finalize().map(drop)
}

pub(crate) fn play(role: &str) -> Result<()> {
    if role == "objections" {
        return play_objections();
    }
    let pml = pml::init().unwrap_or_else(|error| {
        eprintln!("init failed: {error}");
        std::process::exit(3)
    });
    let world = pml.world();
    let last = world.rank() == Rank(world.size() - 1);
    match role {
        "hello" => println!("hello from {} on {}", world.rank(), pml.description().name),
        "dawdle" if last => std::thread::sleep(Duration::from_secs(5)),
        "dawdle" => {}
        "forget to finalize" if last => return Ok(()),
        "abort" if last => pml.abort(42),
        "abort in a print" => {
            extern "C" fn give_up(_: libc::c_int) {
                pml::bootstrap::abort(42);
            }
            // SAFETY: the handler is safe in any state, which is what is tested.
            unsafe { libc::signal(libc::SIGXFSZ, give_up as *const () as usize) };
            // The write itself raises the signal.
            println!("past the file-size limit");
        }
        "forget to finalize" | "abort" => drop(world.recv(&mut [0_u8], 0, 0)?),
        "linger" => {
            world.barrier()?;
            println!("{}", std::process::id());
            std::thread::sleep(Duration::from_secs(60));
        }
        // Whoever finishes first then waits for the other without calling in, as if in another library.
        "exchange and leave" => {
            let folder = PathBuf::from(std::env::var_os("PML_TEST_FOLDER").unwrap());
            for (len, mode) in [8, 1000, 100_000]
                .into_iter()
                .flat_map(|len| [(len, Mode::Standard), (len, Mode::Synchronous)])
            {
                let mut buffer = vec![0_u8; len];
                if last {
                    world.send_as(mode, &buffer, 0, 0)
                } else {
                    world.recv(&mut buffer, 1, 0).map(drop)
                }?;
                let flag = |side: bool| folder.join(format!("{len}-{mode:?}-{side}"));
                std::fs::write(flag(last), []).unwrap();
                while !flag(!last).exists() {
                    std::thread::sleep(Duration::from_millis(1));
                }
            }
        }
        // Long enough for a library to send its first packets again, several times.
        "answer late" if last => {
            std::thread::sleep(Duration::from_millis(500));
            for expected in 0..3_u8 {
                let mut byte = [9];
                world.recv(&mut byte, 0, 0)?;
                assert_eq!(byte, [expected]);
            }
        }
        "answer late" => (0..3_u8).try_for_each(|byte| world.send_as(Mode::Synchronous, &[byte], 1, 0))?,
        // Rank 0 stays away until rank 1 has probed, received and sent to it without blocking.
        "send and leave" => {
            let flag = PathBuf::from(std::env::var_os("PML_TEST_FOLDER").unwrap()).join("done");
            let send = if last { None } else { Some(world.isend(vec![0_u8; 100_000], 1, 0)?) };
            if last {
                world.probe(0, 0)?;
                let recv = world.irecv(vec![0_u8; 100_000], 0, 0)?;
                let mut sends =
                    (0..5000).map(|_| world.isend(vec![0_u8], 0, 1)).collect::<Result<Vec<_>, _>>()?;
                std::fs::write(&flag, []).unwrap();
                recv.wait()?;
                assert!(sends.wait_all().iter().all(Result::is_ok));
            }
            while !flag.exists() {
                std::thread::sleep(Duration::from_millis(1));
            }
            if let Some(send) = send {
                send.wait()?;
                (0..5000).try_for_each(|_| world.recv(&mut [0_u8], 1, 1).map(drop))?;
            }
        }
        "fail in mid-transfer" => {
            let request = if last {
                world.irecv(vec![0_u8; 8 << 20], 0, 0)
            } else {
                world.isend(vec![0_u8; 8 << 20], 1, 0)
            }?;
            if last {
                world.probe(0, 1)?;
                world.send(&[0_u8], 0, 1)?;
                std::thread::sleep(Duration::from_secs(1000));
            }
            world.sendrecv((&[0_u8], 1, 1), (&mut [0_u8], 1, 1))?;
            drop(request);
            return Err(pml::Error::Closed);
        }
        other => panic!("no role {other}"),
    }
    assert_eq!(pml.finalize()?.total(), 0);
    Ok(())
}
