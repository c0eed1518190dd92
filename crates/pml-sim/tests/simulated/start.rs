//! Ranks that fail to start.

use fastrand::Rng;
use pml_core::{Error, Tuning};
use pml_sim::for_seeds;

use crate::{job, ranks};

#[test]
fn if_any_rank_fails_all_do_and_with_the_same_error() {
    for_seeds(300, |seed| {
        let size = ranks(seed, 2) + seed as usize % 7;
        let mut random = Rng::with_seed(seed);
        let odd: Vec<u32> = (0..random.u8(1..3)).map(|_| random.u32(1..size as u32)).collect();
        let errors = job(seed, size, move |process| {
            let is_odd = odd.contains(&process.job.rank().0);
            Ok(process
                .start(|config| if is_odd { config.with_long_from(999) } else { config })
                .map(drop)
                .unwrap_err())
        });
        assert!(
            matches!(errors[0], Error::Disagreement(_)) && errors == vec![errors[0].clone(); size],
            "{errors:?}"
        );
    });
}
