//! Tests that need something which a machine may lack.

use libtest_mimic::Trial;

/// A test that passes unless it panics.
pub(crate) fn test(name: impl Into<String>, body: impl FnOnce() + Send + 'static) -> Trial {
    Trial::test(name, || {
        body();
        Ok(())
    })
}

/// Lists `trial` as ignored, with the reason, unless `what` is present. Whatever is named in
/// `PML_TEST_REQUIRE` must be present, so its tests run, and fail, without it.
pub(crate) fn needing(what: &str, present: bool, trial: Trial) -> Trial {
    let required =
        std::env::var("PML_TEST_REQUIRE").is_ok_and(|list| list.split(',').any(|name| name == what));
    if present || required { trial } else { trial.with_kind(format!("needs {what}")).with_ignored_flag(true) }
}

/// A trial for each function, named after it and its module.
macro_rules! tests {
    ($($body:ident),* $(,)?) => {
        vec![$(crate::harness::test(format!("{}::{}", module_path!().rsplit("::").next().unwrap(), stringify!($body)), $body)),*]
    };
}

pub(crate) use tests;
