//! The configurations that jobs are tested on.

use libtest_mimic::Trial;

use crate::harness::{needing, test};
use crate::{HAS_PORTALS, HAS_UCX, config_file};

pub(crate) struct Fabric {
    pub(crate) name: String,
    pub(crate) config: String,
    /// The sizes that the suite runs at.
    pub(crate) ranks: &'static [u32],
    /// What it needs, and whether that is here.
    pub(crate) needs: (&'static str, bool),
}

pub(crate) fn fabrics() -> Vec<Fabric> {
    let fabric =
        |name: &str, config: String, ranks, needs| Fabric { name: name.into(), config, ranks, needs };
    let file =
        |path: &str, needs| fabric(path.rsplit('/').next().unwrap(), format!("{path}.toml"), &[2, 5], needs);
    let variant = |name: &str, text: &str, needs| fabric(name, config_file(name, text), &[3], needs);
    let portals = |name: &str, setting: &str| {
        variant(name, &format!("[portals4]\nprovider = 'embedded'\n{setting}"), ("", true))
    };

    let shm = |name: &str, settings: &str| variant(name, &format!("backend = 'shm'\n{settings}"), ("", true));
    // Waits that sleep at once find a lost wake-up as a hang or a crawl.
    let sleepy = "[core]\nspin_micros = 0\nyield_micros = 0\nrequests_initial = 1\nrequests_growth = 1";

    let latest = std::env::var("PML_TEST_UCX_LATEST").ok();
    let on_latest = format!("backend = 'ucx'\nucx.library = {:?}\n", latest.as_deref().unwrap_or_default());
    let (ucx, ucx_latest) = (("ucx", *HAS_UCX), ("ucx-latest", latest.is_some()));
    let library = ("portals4", *HAS_PORTALS);
    let system = |name: &str, settings: &str| {
        variant(name, &format!("[portals4]\nprovider = 'system'\n{settings}"), library)
    };
    let pair = |name: &str, network: &str, needs| {
        variant(name, &format!("neighbours = 'shm'\ncore.ranks_per_host = 2\n{network}"), needs)
    };
    vec![
        file("config/shm", ("", true)),
        fabric("shm-alone", "config/shm.toml".into(), &[1], ("", true)),
        shm("shm-rendezvous", "shm.eager_limit = 40"),
        shm("shm-rings", "shm.eager_limit = 1024\nshm.direct_copies = false\nshm.spare_peers = 0"),
        shm("shm-sleepy", sleepy),
        file("config/portals4", ("", true)),
        file("tests/configs/portals4-tiny", ("", true)),
        file("config/ucx", ucx),
        file("config/ucx-tcp", ucx),
        fabric("portals4-alone", "config/portals4.toml".into(), &[1], ("", true)),
        portals("portals4-eager", "long_protocol = 'eager'"),
        portals("portals4-staged", "long_protocol = 'staged'"),
        portals("portals4-software", "matching = 'software'"),
        portals("portals4-no-short", "short_limit = 0\nfirst_portal = 200\ndirect_copies = false"),
        portals("portals4-sleepy", sleepy),
        fabric("shm-ucx", "config/shm-ucx.toml".into(), &[4], ucx),
        // At three ranks, the first two are neighbours.
        pair("shm-ucx-tcp", "backend = 'ucx'\nucx.transports = ['tcp']\nucx.wakeups = true", ucx),
        pair("shm-embedded", "backend = 'portals4'\nportals4.provider = 'embedded'", ("", true)),
        fabric("shm-portals4", "config/shm-portals4.toml".into(), &[4], library),
        file("config/portals4-system", library),
        system(
            "portals4-system-logical",
            "addressing = 'logical'\nlong_protocol = 'eager'\nfirst_portal = 20\ninterfaces = [0]",
        ),
        system(
            "portals4-system-scarce",
            "entries = 36\nheaders = 48\nspare_peers = 0\noverflow_size = '64 KiB'\noverflow_block = '16 KiB'\nmax_transfer = '64 KiB'",
        ),
        variant("ucx-wakeups", "backend = 'ucx'\nucx.wakeups = true\ncore.yield_micros = 50", ucx),
        variant("ucx-latest", &on_latest, ucx_latest),
        variant("ucx-latest-tcp", &format!("{on_latest}ucx.transports = ['tcp']"), ucx_latest),
    ]
}

pub(crate) fn on_each(names: &[&str], name: &str, body: fn(&Fabric)) -> Vec<Trial> {
    let chosen: Vec<Fabric> = fabrics().into_iter().filter(|fabric| names.contains(&&*fabric.name)).collect();
    assert_eq!(chosen.len(), names.len(), "{names:?}");
    let trial = |fabric: Fabric| {
        needing(
            fabric.needs.0,
            fabric.needs.1,
            test(format!("{name}::{}", fabric.name), move || body(&fabric)),
        )
    };
    chosen.into_iter().map(trial).collect()
}

/// A trial for each function on each of the named fabrics.
macro_rules! each_of {
    ($names:expr, $($body:ident),+ $(,)?) => {
        [$(crate::fabrics::on_each(&$names, &format!("{}::{}", module_path!().rsplit("::").next().unwrap(), stringify!($body)), $body)),+]
            .into_iter()
            .flatten()
    };
}

pub(crate) use each_of;
