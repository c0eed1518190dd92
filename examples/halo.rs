//! Jacobi iteration on a grid that is cut into blocks, checked against a serial run.
//!
//! Each rank makes its eight requests once. The sends read rows and columns straight from its block,
//! which they share; the receives own the contiguous halos.
//!
//! ```sh
//! cargo build --release --bins --example halo
//! target/release/pml run -n 4 -- target/release/examples/halo
//! ```

#![forbid(unsafe_code)]

use std::sync::Arc;

use pml::{Comm, Dest, Persistent, RequestSet, Source, Strided};

/// The side of one rank's block.
const N: usize = 48;
const STEPS: usize = 60;

/// North, south, west and east: the step to that neighbour, and the first index and the stride of
/// the edge that faces it. A side's opposite is its index with the low bit flipped.
const SIDES: [((isize, isize), usize, usize); 4] =
    [((-1, 0), 0, 1), ((1, 0), N * (N - 1), 1), ((0, -1), 0, N), ((0, 1), N - 1, N)];

fn initial(row: usize, column: usize) -> f64 {
    ((row * 31 + column * 17) % 101) as f64
}

/// One step over a grid of `width`. `outside` gives the value beyond a side, at a place along it.
fn relax(old: &[f64], new: &mut [f64], width: usize, outside: impl Fn(usize, usize) -> f64) {
    let height = old.len() / width;
    for (index, cell) in new.iter_mut().enumerate() {
        let (row, column) = (index / width, index % width);
        let north = if row > 0 { old[index - width] } else { outside(0, column) };
        let south = if row + 1 < height { old[index + width] } else { outside(1, column) };
        let west = if column > 0 { old[index - 1] } else { outside(2, row) };
        let east = if column + 1 < width { old[index + 1] } else { outside(3, row) };
        *cell = (north + south + west + east) / 4.0;
    }
}

/// The blocks, as rows and columns of ranks.
#[derive(Clone, Copy)]
struct Tiling(usize, usize);

impl Tiling {
    fn of(ranks: usize) -> Self {
        let rows = (1..=ranks.isqrt()).rfind(|&rows| ranks.is_multiple_of(rows)).unwrap_or(1);
        Self(rows, ranks / rows)
    }

    fn neighbour(self, rank: usize, (down, right): (isize, isize)) -> Option<u32> {
        let row = (rank / self.1).checked_add_signed(down).filter(|&row| row < self.0)?;
        let column = (rank % self.1).checked_add_signed(right).filter(|&column| column < self.1)?;
        Some((row * self.1 + column) as u32)
    }

    /// The row and column, in the whole grid, of a block's cell.
    fn place(self, rank: usize, index: usize) -> (usize, usize) {
        (rank / self.1 * N + index / N, rank % self.1 * N + index % N)
    }
}

fn in_parallel(world: &Comm, tiling: Tiling) -> pml::Result<Arc<[f64]>> {
    let rank = world.rank().0 as usize;
    let mut block: Arc<[f64]> =
        (0..N * N).map(|index| tiling.place(rank, index)).map(|(row, column)| initial(row, column)).collect();
    let mut next: Arc<[f64]> = vec![0.0; N * N].into();

    let (mut edges, mut halos) = (Vec::new(), Vec::new());
    for (side, (step, first, stride)) in (0..).zip(SIDES) {
        // Beyond the grid is the null process, so those halos stay zero.
        let neighbour = tiling.neighbour(rank, step);
        let edge = Strided { data: block.clone(), first, count: N, block: 1, stride };
        edges.push(world.send_init(edge, neighbour.map_or(Dest::Null, Dest::from), side)?);
        halos.push(world.recv_init([0.0; N], neighbour.map_or(Source::Null, Source::from), side ^ 1)?);
    }

    for _ in 0..STEPS {
        Persistent::start_all(&mut halos)?;
        Persistent::start_all(&mut edges)?;
        halos[..].wait_all().into_iter().chain(edges[..].wait_all()).try_for_each(|done| done.map(drop))?;

        let outside = halos.iter().map(Persistent::buffer).collect::<pml::Result<Vec<_>>>()?;
        let cells = Arc::get_mut(&mut next).expect("the sends have let go of it");
        relax(&block, cells, N, |side, along| outside[side][along]);
        std::mem::swap(&mut block, &mut next);
        for edge in &mut edges {
            edge.buffer_mut()?.data = block.clone();
        }
    }
    Ok(block)
}

fn in_series(Tiling(rows, columns): Tiling) -> Vec<f64> {
    let width = columns * N;
    let mut grid: Vec<f64> =
        (0..rows * N * width).map(|index| initial(index / width, index % width)).collect();
    for _ in 0..STEPS {
        relax(&grid.clone(), &mut grid, width, |_, _| 0.0);
    }
    grid
}

fn main() -> pml::Result<()> {
    let pml = pml::init()?;
    let world = pml.world();
    let (rank, tiling) = (world.rank().0 as usize, Tiling::of(world.size() as usize));

    let (block, whole) = (in_parallel(&world, tiling)?, in_series(tiling));
    for (index, &cell) in block.iter().enumerate() {
        let (row, column) = tiling.place(rank, index);
        assert_eq!(cell, whole[row * tiling.1 * N + column], "at row {row}, column {column}");
    }

    assert_eq!(pml.finalize()?.total(), 0, "every message was received");
    if rank == 0 {
        println!("ok");
    }
    Ok(())
}
