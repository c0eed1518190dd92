//! A farm on tokio: rank 0 hands out ranges, and the others answer with the primes in them. Nobody
//! knows how long an answer will be, so rank 0 probes first.
//!
//! ```sh
//! cargo build --release --bins --example task_farm
//! target/release/pml run -n 4 -- target/release/examples/task_farm
//! ```

#![forbid(unsafe_code)]

use pml::{Comm, Source, Tag, TagFilter, UninitVec};

const WORK: Tag = Tag(0);
const STOP: Tag = Tag(1);
const LIMIT: u32 = 300_000;
/// No answer can be longer, whatever a worker claims.
const MOST_PRIMES: usize = 100_000;

fn primes(range: std::ops::Range<u32>) -> Vec<u32> {
    range.filter(|&n| n > 1 && (2..=n.isqrt()).all(|divisor| !n.is_multiple_of(divisor))).collect()
}

async fn farm(world: &Comm) -> pml::Result<Vec<u32>> {
    // Ever longer ranges, so that the answers cross the fabrics' thresholds.
    let ends = |start: u32| (start < LIMIT).then(|| [start, LIMIT.min(start + 1 + start / 4)]);
    let mut tasks = std::iter::successors(ends(0), |&[_, end]| ends(end));
    let (mut idle, mut busy, mut found): (Vec<u32>, u32, Vec<u32>) =
        ((1..world.size()).collect(), 0, Vec::new());
    loop {
        for worker in idle.drain(..) {
            let task = tasks.next();
            busy += u32::from(task.is_some());
            world.isend(task.unwrap_or_default(), worker, task.map_or(STOP, |_| WORK))?.await?;
        }
        if busy == 0 {
            // With no workers, all the tasks are still here.
            found.extend(tasks.flat_map(|[start, end]| primes(start..end)));
            return Ok(found);
        }
        let answer = world.mprobe_async(Source::Any, WORK).await?;
        let (status, UninitVec(answer)) = answer.irecv_vec::<u32>(MOST_PRIMES)?.await?;
        found.extend(answer);
        idle.extend(status.source().map(|worker| worker.0));
        busy -= 1;
    }
}

async fn work(world: &Comm) -> pml::Result<()> {
    loop {
        let (status, [start, end]) = world.irecv([0_u32; 2], 0, TagFilter::Any)?.await?;
        if status.tag() == Some(STOP) {
            return Ok(());
        }
        world.isend(primes(start..end), 0, WORK)?.await?;
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> pml::Result<()> {
    let pml = pml::init()?;
    let world = pml.world();
    if world.rank().0 == 0 {
        let mut found = farm(&world).await?;
        found.sort_unstable();
        assert!(found == primes(0..LIMIT));
        println!("ok");
    } else {
        work(&world).await?;
    }
    assert_eq!(pml.finalize()?.total(), 0, "every message was received");
    Ok(())
}
