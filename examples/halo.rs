//! Jacobi iteration on a grid that is cut into blocks, checked against a serial run.
//!
//! A block lies in one array with its ghost cells. Messages go straight from its edges into the neighbours' ghosts, while
//! the rank computes the cells that need none of those.
//!
//! ```sh
//! cargo build --release --bins --example halo
//! target/release/pml run -n 4 -- target/release/examples/halo
//! ```

#![forbid(unsafe_code)]

use pml::{Comm, Rank, Result, Subarray, SubarrayMut};

/// The side of one rank's block.
const N: usize = 48;
const STEPS: usize = 60;

/// A block with a ghost cell on every side. Its corner is at `origin` in the whole grid.
fn initial([height, width]: [usize; 2], origin: [usize; 2]) -> Vec<f64> {
    let cell = |row, column| match (1..=height).contains(&row) && (1..=width).contains(&column) {
        true => (((origin[0] + row) * 31 + (origin[1] + column) * 17) % 101) as f64,
        false => 0.0,
    };
    (0..height + 2).flat_map(|row| (0..width + 2).map(move |column| cell(row, column))).collect()
}

/// Computes those of the cells inside the rim of `old` that are `wanted`.
fn relax(
    old: Subarray<'_, f64, 2>,
    new: &mut SubarrayMut<'_, f64, 2>,
    wanted: impl Fn(usize, usize) -> bool,
) {
    let [height, width] = old.shape();
    for (i, j) in
        (1..height - 1).flat_map(|i| (1..width - 1).map(move |j| (i, j))).filter(|&(i, j)| wanted(i, j))
    {
        new[[i, j]] = (old[[i - 1, j]] + old[[i + 1, j]] + old[[i, j - 1]] + old[[i, j + 1]]) / 4.0;
    }
}

/// The neighbours are to the north, south, west and east. Beyond the grid is the null process, so those ghosts stay zero.
fn step(world: &Comm, neighbours: [Option<Rank>; 4], old: &mut [f64], new: &mut [f64]) -> Result<()> {
    let (shape, inside) = ([N + 2; 2], || 1..N + 1);
    let [ours, ghosts @ ..] = SubarrayMut::new(old, shape)?.into_parts([
        [inside(), inside()],
        [0..1, inside()],
        [N + 1..N + 2, inside()],
        [inside(), 0..1],
        [inside(), N + 1..N + 2],
    ])?;
    let (ours, edges) =
        (ours.into_shared(), [[0..1, 0..N], [N - 1..N, 0..N], [0..N, 0..1], [0..N, N - 1..N]]);
    let [mut next] = SubarrayMut::new(new, shape)?.into_parts([[inside(), inside()]])?;
    world.scope(|scope| {
        // A side's opposite is its number with the low bit flipped.
        for (side, (neighbour, (ghost, edge))) in
            (0..).zip(neighbours.into_iter().zip(ghosts.into_iter().zip(edges)))
        {
            scope.irecv(ghost, neighbour, side ^ 1)?;
            scope.isend(ours.part(edge)?, neighbour, side)?;
        }
        relax(ours, &mut next, |_, _| true);
        Ok(())
    })?;
    relax(Subarray::new(old, shape)?, &mut SubarrayMut::new(new, shape)?, |i, j| {
        i.min(j) == 1 || i.max(j) == N
    });
    Ok(())
}

fn iterate(mut old: Vec<f64>, step: impl Fn(&mut [f64], &mut [f64]) -> Result<()>) -> Result<Vec<f64>> {
    let mut new = old.clone();
    for _ in 0..STEPS {
        step(&mut old, &mut new)?;
        std::mem::swap(&mut old, &mut new);
    }
    Ok(old)
}

fn main() -> Result<()> {
    let pml = pml::init()?;
    let world = pml.world();
    let (rank, size) = (world.rank().index(), world.size() as usize);
    let rows = (1..=size.isqrt()).rfind(|&rows| size.is_multiple_of(rows)).unwrap_or(1);
    let (columns, row, column) = (size / rows, rank / (size / rows), rank % (size / rows));
    let at = |row: usize, column: usize| {
        (row < rows && column < columns).then(|| Rank::at(row * columns + column))
    };
    let neighbours = [
        at(row.wrapping_sub(1), column),
        at(row + 1, column),
        at(row, column.wrapping_sub(1)),
        at(row, column + 1),
    ];
    let block =
        iterate(initial([N, N], [row * N, column * N]), |old, new| step(&world, neighbours, old, new))?;

    let shape = [rows * N + 2, columns * N + 2];
    let whole = iterate(initial([rows * N, columns * N], [0, 0]), |old, new| {
        relax(Subarray::new(old, shape)?, &mut SubarrayMut::new(new, shape)?, |_, _| true);
        Ok(())
    })?;
    for (i, j) in (1..=N).flat_map(|i| (1..=N).map(move |j| (i, j))) {
        assert_eq!(block[i * (N + 2) + j], whole[(row * N + i) * shape[1] + column * N + j], "at {i}, {j}");
    }
    pml.finalize()?;
    if world.is_rank(0) {
        println!("ok");
    }
    Ok(())
}
