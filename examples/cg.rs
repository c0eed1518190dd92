//! Conjugate gradients on a tridiagonal system, checked against a serial run. Each rank has a run of rows.
//!
//! ```sh
//! cargo build --release --bins --example cg
//! target/release/pml run -n 4 -- target/release/examples/cg
//! ```

#![forbid(unsafe_code)]

use pml::collective::Sum;
use pml::{Comm, Rank, Result};

const ROWS: usize = 1000;

/// The matrix, which has 2.1 on its diagonal and −1 beside it, times `x`.
fn multiply(comm: &Comm, x: &[f64]) -> Result<Vec<f64>> {
    let rank = comm.rank().0;
    let neighbours =
        [rank.checked_sub(1), Some(rank + 1).filter(|&next| next < comm.size())].map(|rank| rank.map(Rank));
    let mut beyond = [0.0; 2];
    comm.neighbour_alltoall([x[0], x[x.len() - 1]], &mut beyond, &neighbours, &neighbours)?;
    let padded = [&beyond[..1], x, &beyond[1..]].concat();
    Ok(padded.windows(3).map(|near| 2.1 * near[1] - near[0] - near[2]).collect())
}

fn dot(comm: &Comm, x: &[f64], y: &[f64]) -> Result<f64> {
    comm.allreduce_value(x.iter().zip(y).map(|(x, y)| x * y).sum::<f64>(), Sum)
}

/// Gives every rank the whole solution.
fn solve(comm: &Comm) -> Result<Vec<f64>> {
    let size = comm.size() as usize;
    let blocks: Vec<_> = (0..size).map(|rank| rank * ROWS / size..(rank + 1) * ROWS / size).collect();
    let mut residual: Vec<f64> = blocks[comm.rank().index()].clone().map(|row| (row % 7) as f64).collect();
    let (mut x, mut direction) = (vec![0.0; residual.len()], residual.clone());

    // All ranks get the same bits from a reduction, so all leave the loop together.
    let mut error = dot(comm, &residual, &residual)?;
    while error > 1e-20 {
        let image = multiply(comm, &direction)?;
        let step = error / dot(comm, &direction, &image)?;
        x.iter_mut().zip(&direction).for_each(|(x, direction)| *x += step * direction);
        residual.iter_mut().zip(&image).for_each(|(residual, image)| *residual -= step * image);
        let earlier = std::mem::replace(&mut error, dot(comm, &residual, &residual)?);
        direction
            .iter_mut()
            .zip(&residual)
            .for_each(|(direction, residual)| *direction = residual + error / earlier * *direction);
    }
    let mut whole = vec![0.0; ROWS];
    comm.allgatherv(&x, &mut whole, &blocks)?;
    Ok(whole)
}

fn main() -> Result<()> {
    let pml = pml::init()?;
    let world = pml.world();
    let alone = world.split(Some(world.rank().0), 0)?.expect("every rank has a color");
    for (parallel, serial) in solve(&world)?.into_iter().zip(solve(&alone)?) {
        assert!((parallel - serial).abs() < 1e-8 && serial > 1.0, "{parallel} is not {serial}");
    }
    pml.finalize()?;
    if world.is_rank(0) {
        println!("ok");
    }
    Ok(())
}
