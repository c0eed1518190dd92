//! Passes a token round a ring, with each rank adding its own number.
//!
//! ```sh
//! cargo build --release --bins --example ring
//! target/release/pml run -n 4 -- target/release/examples/ring
//! ```

#![forbid(unsafe_code)]

use pml::Rank;

const LAPS: u64 = 100;
const TOKEN: u32 = 0;

fn main() -> pml::Result<()> {
    let pml = pml::init()?;
    let world = pml.world();
    let (Rank(rank), size) = (world.rank(), world.size());
    let (left, right) = ((rank + size - 1) % size, (rank + 1) % size);

    let mut token = [0_u64];
    for _ in 0..LAPS {
        let status = if rank == 0 {
            // Both at once, so that a ring of one works too.
            let outgoing = token;
            world.sendrecv((&outgoing, right, TOKEN), (&mut token, left, TOKEN))?
        } else {
            let status = world.recv(&mut token, left, TOKEN)?;
            world.send(&[token[0] + u64::from(rank)], right, TOKEN)?;
            status
        };
        assert_eq!(status.source(), Some(Rank(left)));
    }

    assert_eq!(pml.finalize()?.total(), 0, "every message was received");
    if rank == 0 {
        assert_eq!(token[0], LAPS * (0..u64::from(size)).sum::<u64>());
        println!("ok");
    }
    Ok(())
}
