//! Configuration files, good and bad.

use libtest_mimic::Trial;
use pml::{Config, Error, FabricKind};

use crate::harness::tests;

fn shipped(name: &str) -> String {
    format!("{}/config/{name}.toml", env!("CARGO_MANIFEST_DIR"))
}

pub(crate) fn from_bytes(bytes: &[u8]) -> pml::Result<Config> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("réglages du site.toml");
    std::fs::write(&path, bytes).unwrap();
    Config::from_file(path)
}

fn the_shipped_file_has_every_key_at_its_default() {
    let keys = |text: &str| {
        text.lines()
            .filter(|line| !line.starts_with('#'))
            .filter_map(|line| Some(line.split_once(" = ")?.0.to_owned()))
            .collect::<Vec<_>>()
    };
    assert_eq!(Config::from_file(shipped("pml")).unwrap(), Config::default());
    assert_eq!(keys(&std::fs::read_to_string(shipped("pml")).unwrap()), keys(&Config::default().to_string()));
}

fn each_shipped_file_allows_the_fabric_of_its_name() {
    for (name, kind) in [
        ("shm", FabricKind::Shm),
        ("ucx", FabricKind::Ucx),
        ("ucx-tcp", FabricKind::Ucx),
        ("portals4", FabricKind::EmbeddedPortals),
        ("portals4-system", FabricKind::SystemPortals),
    ] {
        assert_eq!(FabricKind::allowed_by(&Config::from_file(shipped(name)).unwrap()), [kind]);
    }
}

fn naming_a_provider_rules_out_any_fallback() {
    assert_eq!(
        FabricKind::allowed_by(&"portals4.provider = 'system'".parse().unwrap()),
        [FabricKind::SystemPortals]
    );
}

fn what_is_displayed_reads_back_the_same() {
    let config: Config =
        "backend = 'ucx'\n[ucx.options]\nRNDV_THRESH = 4096\nx = true\n[portals4]\nshort_limit = '1k'"
            .parse()
            .unwrap();
    assert_eq!(config.to_string().parse::<Config>().unwrap(), config);
}

fn under_auto_shared_memory_has_what_the_embedded_provider_was_given() {
    let shm =
        |text: &str| text.parse::<Config>().unwrap().to_string().split_once("[shm]").unwrap().1.to_owned();
    let limits = "spare_peers = 100\ndirect_copies = false";
    assert_eq!(shm(&format!("[portals4]\n{limits}")), shm(&format!("[shm]\n{limits}")));
    assert_eq!(shm(&format!("backend = 'shm'\n[portals4]\n{limits}")), shm(""));
}

fn a_file_as_people_save_it_gives_the_clean_ones_result() {
    let clean = from_bytes(b"backend = \"ucx\"\n[portals4]\nshort_limit = 65536\n").unwrap();
    assert_ne!(clean, Config::default());
    for size in ["64 KiB", "64k", "64 KB", "64kib", " 65536 ", "65 536", "64\u{a0}KiB", "0.0625 MiB"] {
        let text = format!("\u{feff}backend = \"UCX\"\r\n\r\n[portals4]\r\nshort_limit = \"{size}\"");
        assert_eq!(from_bytes(text.as_bytes()).as_ref(), Ok(&clean), "{size}");
    }
}

fn a_bad_setting_is_refused_with_file_line_and_what_is_allowed() {
    for (text, line, allowed) in [
        ("\nbakend = 'ucx'", 2, "`backend`, `neighbours`, `core`, `ucx`, `portals4`"),
        ("backend = 'verbs'", 1, r#""auto", "ucx", "portals4""#),
        ("backend = 3", 1, r#""auto", "ucx", "portals4""#),
        ("[core]\n\nrequests_initial = 0", 3, "from 1 to 16777216"),
        ("[core]\nrequests_growth = 'many'", 2, "a whole number"),
        ("[core]\nspin_micros = -1", 2, "from 0 to"),
        ("[portals4]\nshort_limit = '64 furlongs'", 2, "like \"64 KiB\""),
        ("[portals4]\nshort_limit = '1 TiB'", 2, "from 0 to 1048576 bytes"),
        ("[portals4]\nshort_limit = 1.5", 2, "like \"64 KiB\""),
        ("[portals4]\nshort_limit = '4.096'", 2, "like \"64 KiB\""),
        ("[portals4]\nshort_limit = '1,5 KiB'", 2, "like \"64 KiB\""),
        ("[portals4]\nshort = 1", 2, "`short_limit`"),
        ("[portals4]\nprovider = 'bxi'", 2, r#""embedded", "system""#),
        ("[shm]\neager_limit = 8", 2, "from 40 to 65536 bytes"),
        ("[ucx]\ntransports = 'tcp'", 2, "a sequence"),
        ("[ucx.options]\nTLS = ['tcp']", 2, "text, a number"),
        ("backend =\u{a0}'ucx'", 1, r"backend =\u{a0}'ucx'"),
        ("backend = 'ucx'\r[ucx]", 1, r"'ucx'\r[ucx]"),
        ("core = 1", 1, "the table [core]"),
        ("[ucx", 1, "]"),
    ] {
        let Err(Error::Config(message)) = from_bytes(text.as_bytes()) else {
            panic!("{text:?} was accepted")
        };
        assert!(
            message.contains(&format!("réglages du site.toml, line {line} ")) && message.contains(allowed),
            "{message}"
        );
    }
}

fn a_file_that_cannot_be_read_is_named_with_the_cause() {
    let message = |result: pml::Result<Config>| result.unwrap_err().to_string();
    assert!(message(Config::from_file("/no/such.toml")).contains("/no/such.toml: No such file"));
    assert!(message(from_bytes(&vec![b'#'; 2 << 20])).contains("over 1 MiB"));
    assert!(message(from_bytes(b"\xff\xfeb\0a\0")).contains("UTF-8"));
}

fn a_named_fabric_that_is_missing_is_an_error_and_auto_passes_it_over() {
    let missing = "ucx.library = '/no/libucp.so'\nbackend = ";
    let error = pml::open(&format!("{missing}'ucx'").parse().unwrap()).err().unwrap();
    assert!(error.to_string().contains("/no/libucp.so"), "{error}");
    let pml = pml::open(&format!("{missing}'auto'").parse().unwrap()).unwrap();
    assert_eq!((pml.description().name.as_str(), pml.world().size()), ("shm", 1));
    pml.finalize().unwrap();
}

fn an_embedder_can_reserve_contexts_whatever_the_file_says() {
    let connect = |config: Config| {
        let pml = pml::open(&config).unwrap();
        let joined = pml.connect(pml::Context(3), &[pml.address()]).map(drop);
        pml.finalize().and(joined)
    };
    let users: Config = "core.reserved_contexts = 1".parse().unwrap();
    assert_eq!(connect(users.clone()), Err(Error::ContextNotReserved(pml::Context(3))));
    assert_eq!(connect(users.clone().with_core(users.core().clone().with_reserved_contexts(3))), Ok(()));
}

fn a_job_that_cannot_fit_portals_is_refused_with_the_numbers() {
    for (setting, numbers) in
        [("headers = 8", "need 9 unexpected headers, and there are 8"), ("entries = 10", "and there are 10")]
    {
        let error =
            pml::open(&format!("backend = 'portals4'\nportals4.{setting}").parse().unwrap()).err().unwrap();
        assert!(
            matches!(&error, Error::Config(message) if message.contains(numbers) && message.contains("line 2")),
            "{error}"
        );
    }
}

pub(crate) fn trials() -> Vec<Trial> {
    tests![
        the_shipped_file_has_every_key_at_its_default,
        each_shipped_file_allows_the_fabric_of_its_name,
        naming_a_provider_rules_out_any_fallback,
        what_is_displayed_reads_back_the_same,
        under_auto_shared_memory_has_what_the_embedded_provider_was_given,
        a_file_as_people_save_it_gives_the_clean_ones_result,
        a_bad_setting_is_refused_with_file_line_and_what_is_allowed,
        a_file_that_cannot_be_read_is_named_with_the_cause,
        a_named_fabric_that_is_missing_is_an_error_and_auto_passes_it_over,
        an_embedder_can_reserve_contexts_whatever_the_file_says,
        a_job_that_cannot_fit_portals_is_refused_with_the_numbers,
    ]
}
