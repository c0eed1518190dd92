//! The manual's table of what crosses the network, counted from the schedules.

use pml_collectives::{Blocks, Call, Elements, Hosts, Operation, Schedule, Step, Thresholds};

use crate::scale::{bytes, check_manual};

const HOSTS: u32 = 16;
const EACH: u32 = 16;

/// All ranks' messages to other hosts, and their bytes.
fn crossings(names: &[u32], hosts: Option<&Hosts>, operation: Operation<'_>) -> (usize, usize) {
    let (mut schedule, mut counts) = (Schedule::default(), (0, 0));
    for rank in 0..HOSTS * EACH {
        schedule.plan(
            &Call { rank, size: HOSTS * EACH, in_place: false, operation },
            hosts,
            &Thresholds::default(),
        );
        for step in schedule.steps() {
            if let Step::Send { dest, data } = *step
                && names[dest as usize] != names[rank as usize]
            {
                counts = (counts.0 + 1, counts.1 + data.len);
            }
        }
    }
    counts
}

#[test]
fn the_manual_has_what_crosses_the_network() {
    let (root, elements, even) = (0, Elements { size: 8, commute: true }, Blocks::Even);
    let rows = [
        ("Barrier", 0, Operation::Barrier),
        ("Broadcast", 8, Operation::Broadcast { root, len: 8 }),
        ("Broadcast", 1 << 20, Operation::Broadcast { root, len: 1 << 20 }),
        ("Reduce", 8, Operation::Reduce { root, len: 8, elements }),
        ("Allreduce", 8, Operation::Allreduce { len: 8, elements }),
        ("Allreduce", 1 << 20, Operation::Allreduce { len: 1 << 20, elements }),
        ("Allgather", 8, Operation::Allgather { len: 8, blocks: even(8) }),
        ("Allgather", 8 << 10, Operation::Allgather { len: 8 << 10, blocks: even(8 << 10) }),
        ("Alltoall", 8, Operation::Alltoall { sent: even(8), received: even(8) }),
    ];
    let mut table = String::new();
    for (name, len, operation) in rows {
        table += &format!("| {name} | {} |", bytes(len));
        for place in [|rank| rank / EACH, |rank| rank % HOSTS] as [fn(u32) -> u32; 2] {
            let names = Vec::from_iter((0..HOSTS * EACH).map(place));
            let [flat, ours] =
                [None, Hosts::of(&names)].map(|hosts| crossings(&names, hosts.as_ref(), operation));
            assert!(ours.0 <= flat.0 && ours.1 <= flat.1, "{name} of {len}: {ours:?} against {flat:?}");
            table.extend([ours, flat].map(|(count, len)| format!(" {count}, {} |", bytes(len))));
        }
        table += "\n";
    }
    check_manual(&table);
}
