//! The manual's table of what credits reserve is what the code computes.

use backend_portals4::{Portals4Config, Sizing};
use libtest_mimic::Trial;
use portals4::{Embedded, Info, Provider};

use crate::harness::tests;

fn the_manual_has_the_memory_that_credits_reserve() {
    let (config, manual) = (Portals4Config::default(), include_str!("../../docs/portals4.md"));
    for (ranks, written) in [(2, "2"), (1000, "1,000"), (100_000, "100,000")] {
        let limits = Sizing::desired_limits(&config, ranks, 1 << 14);
        let generous =
            Info { unaided_put: usize::MAX, window: 1024, ..Embedded::open(limits, 1).unwrap().info() };
        let sizing = Sizing::new(&config, ranks, &generous).unwrap();
        let mebibytes = sizing.overflow_bytes() as f64 / f64::from(1 << 20);
        let row = format!(
            "| {written} | {} | {} B | {} | {mebibytes:.1} MiB | {} |",
            sizing.credits(),
            sizing.short_limit(),
            sizing.headers(),
            sizing.events()
        );
        assert!(manual.contains(&row), "docs/portals4.md should have the row {row}");
    }
}

pub(crate) fn trials() -> Vec<Trial> {
    tests![the_manual_has_the_memory_that_credits_reserve]
}
