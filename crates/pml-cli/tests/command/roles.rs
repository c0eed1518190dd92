//! The programs that the tests run as ranks.

use std::time::Duration;

use pml::{Rank, RequestSet, Result};

pub(crate) fn play(role: &str) -> Result<()> {
    let pml = pml::init().unwrap_or_else(|error| {
        eprintln!("init failed: {error}");
        std::process::exit(3)
    });
    let world = pml.world();
    let last = world.rank() == Rank(world.size() - 1);
    match role {
        "hello" => println!("hello from {} on {}", world.rank(), pml.description().name),
        "forget to finalize" if last => return Ok(()),
        "abort" if last => pml.abort(42),
        "forget to finalize" | "abort" => drop(world.recv(&mut [0_u8], 0, 0)?),
        "linger" => {
            world.barrier()?;
            println!("{}", std::process::id());
            std::thread::sleep(Duration::from_secs(60));
        }
        "all to all" => {
            for len in [1, 20_000] {
                let mut sends = (0..world.size())
                    .map(|to| world.isend(vec![world.rank().0; len], to, 0))
                    .collect::<Result<Vec<_>, _>>()?;
                let mut buffer = vec![0_u32; len];
                for from in 0..world.size() {
                    world.recv(&mut buffer, from, 0)?;
                    assert!(buffer == vec![from; len]);
                }
                assert!(sends.wait_all().iter().all(Result::is_ok));
            }
            println!("done");
        }
        other => panic!("no role {other}"),
    }
    pml.finalize().map(drop)
}
