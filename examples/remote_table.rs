//! A table of counters spread over the ranks, written by active messages and read by gets.
//!
//! ```sh
//! cargo build --release --bins --examples
//! target/release/pml run -n 4 -- target/release/examples/remote_table
//! ```

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use pml::one_sided::{Access, Descriptor, Remote};
use pml::{RequestSet, Result};

/// Each rank's part of the table, and how many additions each rank makes.
const SLOTS: usize = 1000;
const ADDITIONS: u64 = 2000;

/// The handlers' ids.
const ADD: u8 = 0;
const FINISHED: u8 = 1;

/// Which slot of the whole table `rank` adds to at each step, and how much.
fn additions(rank: u32, ranks: u32) -> impl Iterator<Item = (usize, u64)> {
    let mut random = fastrand::Rng::with_seed(rank.into());
    (0..ADDITIONS).map(move |_| (random.usize(..SLOTS * ranks as usize), random.u64(..1000)))
}

fn main() -> Result<()> {
    let pml = pml::init()?;
    let world = pml.world();
    let (me, ranks) = (world.rank().0, world.size());

    // Peers may only read our part. To change it they ask our handler, which makes each addition atomic.
    let part = pml.allocate(SLOTS * size_of::<u64>(), Access::READ)?;
    let (region, finished) = (part.id(), Arc::new(AtomicU32::new(0)));
    pml.set_handler(ADD, move |instance, message| {
        let offset: usize = bytemuck::pod_read_unaligned(message.header);
        let (amount, mut value): (u64, _) = (bytemuck::pod_read_unaligned(message.payload), [0_u64]);
        instance.read(region, offset, &mut value).expect("the slot is ours");
        instance.write(region, offset, &[value[0] + amount]).expect("the slot is ours");
    });
    let count = Arc::clone(&finished);
    pml.set_handler(FINISHED, move |_, _| _ = count.fetch_add(1, Ordering::Relaxed));

    for (slot, amount) in additions(me, ranks) {
        let offset = slot % SLOTS * size_of::<u64>();
        pml.send_active(world.peers()[slot / SLOTS], ADD, &offset.to_ne_bytes(), &[amount])?;
    }
    // Handlers see a sender's messages in order, so this one comes after its additions.
    world.peers().iter().try_for_each(|&peer| pml.send_active(peer, FINISHED, &[], b""))?;
    pml.wait_until(|| finished.load(Ordering::Relaxed) == ranks)?;

    // A descriptor that is sent only now also says that its part is complete.
    let sends = (0..ranks).map(|rank| world.isend(part.descriptor().to_bytes(), rank, 0));
    let mut sends = sends.collect::<Result<Vec<_>, _>>()?;
    let open = |rank: u32| {
        let descriptor = Descriptor::from_bytes(&world.recv_vec(4096, rank, 0)?.1)?;
        // SAFETY: its owner made it, and keeps the region until the barrier below.
        unsafe { pml.open_remote(&descriptor) }
    };
    let parts: Vec<Remote> = (0..ranks).map(open).collect::<Result<_>>()?;
    let mut gets = parts.iter().map(|part| part.get(0, vec![0_u64; SLOTS])).collect::<Result<Vec<_>, _>>()?;
    let mut table = Vec::new();
    for get in gets.wait_all() {
        table.extend(get?.1);
    }
    sends.wait_all().into_iter().try_for_each(|send| send.map(drop))?;
    world.barrier()?;

    let mut expected = vec![0; table.len()];
    (0..ranks).flat_map(|rank| additions(rank, ranks)).for_each(|(slot, amount)| expected[slot] += amount);
    assert!(table == expected, "rank {me} read a table that differs from its own copy");
    pml.finalize()?;
    if me == 0 {
        println!("ok");
    }
    Ok(())
}
