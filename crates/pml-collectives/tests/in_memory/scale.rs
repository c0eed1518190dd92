//! The manual's table of rounds and bytes at 100,000 ranks, counted from the schedules.

use pml_collectives::{Blocks, Call, Elements, Operation, Schedule, Step, Thresholds};

const SIZE: u32 = 100_000;

pub(crate) fn bytes(count: usize) -> String {
    let power = count.max(1).ilog2() / 10;
    let digits = format!("{:.1}", count as f64 / 1024_f64.powi(power as i32));
    format!("{} {}", digits.trim_end_matches(".0"), ["B", "KiB", "MiB", "GiB"][power as usize])
}

/// Of the ranks that have most to do: the root, its first child, both of a pair, one in the middle and the last.
fn row(name: &str, len: usize, operation: Operation<'_>) -> String {
    let (mut most, mut schedule) = ([0; 4], Schedule::default());
    for rank in [0, 1, 2, SIZE / 2, 65_536, SIZE - 1] {
        schedule.plan(&Call { rank, size: SIZE, in_place: false, operation }, None, &Thresholds::default());
        let mut counts = [0, 0, 0, schedule.scratch()];
        for step in schedule.steps() {
            match step {
                Step::Wait => counts[0] += 1,
                Step::Send { data, .. } => counts[1] += data.len,
                Step::Recv { into, .. } => counts[2] += into.len,
                _ => {}
            }
        }
        most = std::array::from_fn(|index| most[index].max(counts[index]));
    }
    let [sent, received, scratch] = [most[1], most[2], most[3]].map(bytes);
    format!("| {name} | {} | {} | {sent} | {received} | {scratch} |\n", bytes(len), most[0])
}

#[test]
fn the_manual_has_what_the_schedules_take() {
    let (root, elements) = (0, Elements { size: 8, commute: true });
    let mut table = row("Barrier", 0, Operation::Barrier);
    let mut add = |name, lens: [usize; 2], operation: &dyn Fn(usize) -> Operation<'static>| {
        table.extend(lens.map(|len| row(name, len, operation(len))));
    };
    let (vectors, blocks) = ([8, 16 << 20], [8, 8 << 10]);
    add("Broadcast", vectors, &|len| Operation::Broadcast { root, len });
    add("Reduce", vectors, &|len| Operation::Reduce { root, len, elements });
    add("Allreduce", vectors, &|len| Operation::Allreduce { len, elements });
    add("Scan", vectors, &|len| Operation::Scan { len, elements });
    add("Gather", blocks, &|len| Operation::Gather { root, len, blocks: Blocks::Even(len) });
    add("Scatter", blocks, &|len| Operation::Scatter { root, len, blocks: Blocks::Even(len) });
    add("Allgather", blocks, &|len| Operation::Allgather { len, blocks: Blocks::Even(len) });
    add("Alltoall", blocks, &|len| Operation::Alltoall {
        sent: Blocks::Even(len),
        received: Blocks::Even(len),
    });
    add("Reduce-scatter", blocks, &|len| Operation::ReduceScatter { blocks: Blocks::Even(len), elements });
    check_manual(&table);
}

pub(crate) fn check_manual(table: &str) {
    let manual =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/collectives.md")).unwrap();
    assert!(manual.contains(table), "docs/collectives.md should have:\n{table}");
}
