//! Jobs that span several hosts, which are namespaces on a bridge.

use std::process::Command;
use std::time::{Duration, Instant};

use libtest_mimic::Trial;
use pml::one_sided::{Access, Descriptor};
use pml::{Error, Rank, Result};

use crate::fabrics::{Fabric, each_of};
use crate::harness::{needing, tests};
use crate::{HAS_NAMESPACES, HAS_UCX, PML, config_file, expect, limited, long, pml};

/// Ranks dealt to the hosts in turn, or two to each.
const IN_TURN: &str = "PMI_RANK % 2";
const IN_PAIRS: &str = "PMI_RANK / 2";
pub(crate) const SCRIPT: &str = "crates/pml-cli/tests/command/hosts.sh";
const LINK_TIMEOUT: Duration = Duration::from_secs(4);

/// `pml run` with `options`, each rank on the host that `place` computes. The program comes next.
fn spread(options: &[&str], place: &str) -> Command {
    let mut command = limited("unshare");
    command.args(["--net", "sh", SCRIPT, PML, "run"]).args(options);
    command.args(["--", "sh", "-c", &format!(r#"exec $ENTER $(({place})) "$@""#), "sh"]);
    command
}

fn playing(options: &[&str], place: &str, role: &str) -> Command {
    let mut command = spread(options, place);
    command.arg(std::env::current_exe().unwrap()).env("PML_TEST_ROLE", format!("hosts {role}"));
    command
}

/// Each rank writes to the region of the next, and then sends to it.
fn play_mixed() -> Result<()> {
    let is_last = std::env::var("PMI_RANK").unwrap() == "2";
    let pml = pml::open(&if is_last { "neighbours = 'network'" } else { "" }.parse()?)?;
    let (world, rank) = (pml.world(), pml.world().rank().0);
    let (region, [left, right]) =
        (pml.allocate(4, Access::WRITE)?, [rank + 2, rank + 1].map(|rank| rank % 3));
    world.send(&region.descriptor().to_bytes(), left, 0)?;
    // SAFETY: the region lasts until the end.
    let remote = unsafe { pml.open_remote(&Descriptor::from_bytes(&world.recv_vec(1 << 16, right, 0)?.1)?)? };
    remote.put(0, vec![rank])?.wait()?;
    remote.flush()?.wait()?;
    world.sendrecv((&[0_u8], right, 1), (&mut [0_u8], pml::Source::Any, 1))?;
    let mut written = [9_u32];
    region.read(0, &mut written)?;
    assert_eq!(written, [left]);
    println!("{rank} on {}", pml.description().name);
    pml.finalize().map(drop)
}

pub(crate) fn play(role: &str) -> Result<()> {
    if role == "mixed" {
        return play_mixed();
    }
    let pml = pml::init()?;
    let (world, rank) = (pml.world(), pml.world().rank().0);
    if role == "reach" {
        let is_paired = pml.description().name == "shm + ucx";
        for other in (0..world.size()).filter(|&other| other != rank) {
            let reach = pml.reach(world.peers()[other as usize])?;
            let is_shared_memory = match is_paired {
                true => reach.transport == "shared memory",
                false => reach.transport.starts_with("sysv/") || reach.transport.starts_with("posix/"),
            };
            assert_eq!(
                [reach.same_host, is_shared_memory, reach.transport != "tcp/eth0"],
                [other / 2 == rank / 2; 3],
                "{reach:?}"
            );
        }
        if rank == 0 {
            println!("on {}", pml.description().name);
        }
        world.barrier()?;
        return pml.finalize().map(drop);
    }

    let (other, mut buffer) = (rank ^ 1, vec![0_u8; 1 << 20]);
    if role != "cut before contact" {
        world.barrier()?;
    }
    if role == "stall" {
        // Its peer's socket stays full for longer than a link has to answer, and that is no cut.
        if rank == 1 {
            std::thread::sleep(LINK_TIMEOUT * 3 / 2);
        }
        for _ in 0..10_000 {
            if rank == 0 {
                world.send(&buffer[..2000], 1, 0)
            } else {
                world.recv(&mut buffer, 0, 0).map(drop)
            }?;
        }
        return pml.finalize().map(drop);
    }
    if role == "mend" {
        if rank == 0 {
            let script = format!("$CUT && sleep {} && $MEND", LINK_TIMEOUT.as_secs() + 2);
            assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
        }
        world.barrier()?;
        return pml.finalize().map(drop);
    }
    let cut = std::thread::spawn(move || {
        std::thread::sleep(Duration::from_millis(300));
        assert!(rank == 1 || Command::new("sh").args(["-c", "$CUT"]).status().unwrap().success());
        Instant::now()
    });
    let error = match role {
        "cut in mid-transfer" => loop {
            let step =
                if rank == 0 { world.send(&buffer, 1, 0) } else { world.recv(&mut buffer, 0, 0).map(drop) };
            if let Err(error) = step {
                break error;
            }
        },
        "cut before contact" => {
            std::thread::sleep(Duration::from_millis(600));
            world.recv(&mut buffer, other, 0).unwrap_err()
        }
        "cut while polling" => loop {
            if let Err(error) = world.iprobe(other, 0) {
                break error;
            }
        },
        _ => world.probe(pml::Source::Any, 0).unwrap_err(),
    };
    let waited = cut.join().unwrap().elapsed();
    assert_eq!(error, Error::RankDied(Rank(other)));
    println!("reported after {waited:.1?}");
    assert!(waited < LINK_TIMEOUT + Duration::from_secs(1));
    pml.finalize().map(drop)
}

fn auto_pairs_ucx_with_shared_memory_and_warns_once_of_tcp() {
    let warning = "only TCP (tcp/eth0) between hosts";
    let text = expect(&mut playing(&["-n", "6"], IN_PAIRS, "reach"), 0, &[warning, "on shm + ucx"]);
    assert_eq!(text.lines().count(), 2, "{text}");
    let surviving = config_file("surviving", "ucx.survive_deaths = true");
    expect(&mut playing(&["-n", "4", "--config", &surviving], IN_PAIRS, "reach"), 0, &["on shm + ucx"]);
    for setting in ["neighbours = 'network'", "backend = 'ucx'"] {
        let meant =
            config_file("tcp-is-meant", &format!("{setting}\nucx.transports = ['self', 'sm', 'tcp']"));
        assert_eq!(
            expect(&mut playing(&["-n", "4", "--config", &meant], IN_PAIRS, "reach"), 0, &[]),
            "on ucx\n"
        );
    }
}

/// As ranks of another job may have.
fn a_pair_talks_to_a_rank_that_has_only_the_network() {
    expect(&mut playing(&["-n", "3"], IN_PAIRS, "mixed"), 0, &["0 on shm + ucx", "2 on ucx"]);
}

fn a_fabric_for_one_host_is_refused_at_the_start() {
    for (config, name) in [("config/shm.toml", "shm"), ("config/portals4.toml", "portals4 (embedded)")] {
        let refusal = format!("{name} is unavailable: it reaches one host, and the job spans several");
        expect(&mut playing(&["-n", "4", "--config", config], IN_PAIRS, "reach"), 101, &[&refusal]);
    }
}

/// Two ranks on each of three hosts. The first even rank and the next are neighbours, and the others are not.
fn the_suite_passes_and_records_where_it_ran() {
    let mut check = spread(&["-n", "6"], "PMI_RANK < 2 ? 0 : 1 + PMI_RANK % 2");
    let output = check.args([PML, "check", "--json", "-"]).output().unwrap();
    let progress = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && progress.contains(" passed, 0 failed"), "{progress}");
    assert_eq!(progress.matches("only TCP").count(), 1, "{progress}");
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["hosts"], serde_json::json!(["node0", "node0", "node1", "node2", "node1", "node2"]));
    let transports = [0, 1].map(|pair| &report["pairs"][pair]["transport"]);
    assert_eq!(
        (&report["fabric"], transports),
        (&"shm + ucx".into(), [&"shared memory".into(), &"tcp/eth0".into()])
    );
    assert!(report["library"].as_str().unwrap().starts_with("1."));
    assert!(
        report["tests"].as_array().unwrap().iter().filter(|test| test["verdict"] == "passed").count() > 100
    );
}

fn the_benchmark_names_its_hosts_and_transport() {
    let mut job = spread(&["-n", "2"], IN_TURN);
    job.args([PML, "bench", "--all", "--between-hosts", "--seconds", "1", "8 B"]);
    expect(
        &mut job,
        0,
        &["on node0 and node1", "tcp/eth0", "(embedded) is unavailable: it reaches one host"],
    );
}

fn a_pair_on_one_host_is_refused_between_hosts() {
    expect(
        spread(&["-n", "4"], IN_TURN).args([PML, "check", "--between-hosts", "lifecycle"]),
        0,
        &["5 passed"],
    );
    for (command, ranks) in [("check", "4"), ("bench", "2")] {
        expect(
            spread(&["-n", ranks], IN_PAIRS).args([PML, command, "--between-hosts"]),
            1,
            &["ranks 0 and 1 are both on node0"],
        );
        expect(&mut pml(&[command, "--between-hosts"]), 1, &["would all run on this host"]);
    }
}

fn impatient(fabric: &Fabric) -> String {
    let text = std::fs::read_to_string(crate::repository().join(&fabric.config)).unwrap();
    config_file("impatient", &format!("{text}\nucx.link_timeout_seconds = {}", LINK_TIMEOUT.as_secs()))
}

fn atomics_work_in_peer_error_mode(fabric: &Fabric) {
    let check = ["check", "--config", &fabric.config, "each_atomic"];
    expect(spread(&["-n", "2"], IN_TURN).arg(PML).args(check), 0, &["1 passed"]);
    let surviving = std::fs::read_to_string(impatient(fabric)).unwrap() + "\nucx.survive_deaths = true";
    expect(
        &mut pml(&["check", "--config", &config_file("surviving", &surviving), "each_atomic"]),
        0,
        &["1 passed"],
    );
}

fn a_cut_link_is_reported_in_time(fabric: &Fabric) {
    let roles = ["cut in mid-transfer", "cut while idle", "cut while polling", "cut before contact"];
    for role in &roles[..if long() { 4 } else { 1 }] {
        let text = expect(&mut playing(&["-n", "2", "--config", &impatient(fabric)], IN_TURN, role), 0, &[]);
        let reports: Vec<&str> = text.lines().filter(|line| line.starts_with("reported")).collect();
        assert_eq!(reports.len(), 2, "{text}");
        println!("{role}: {reports:?}");
    }
}

/// In peer error mode a link that is down for this long is reported, as the test above shows.
fn without_peer_error_mode_a_link_may_come_back() {
    let settings =
        format!("ucx.peer_error_mode = false\nucx.link_timeout_seconds = {}", LINK_TIMEOUT.as_secs());
    expect(
        &mut playing(&["-n", "2", "--config", &config_file("patient", &settings)], IN_TURN, "mend"),
        0,
        &[],
    );
}

fn a_peer_that_is_only_busy_is_not_reported(fabric: &Fabric) {
    expect(&mut playing(&["-n", "2", "--config", &impatient(fabric)], IN_TURN, "stall"), 0, &[]);
}

pub(crate) fn trials() -> Vec<Trial> {
    let trials = tests![
        auto_pairs_ucx_with_shared_memory_and_warns_once_of_tcp,
        a_pair_talks_to_a_rank_that_has_only_the_network,
        a_fabric_for_one_host_is_refused_at_the_start,
        without_peer_error_mode_a_link_may_come_back,
        the_suite_passes_and_records_where_it_ran,
        the_benchmark_names_its_hosts_and_transport,
        a_pair_on_one_host_is_refused_between_hosts,
    ];
    let trials = trials.into_iter().map(|trial| needing("ucx", *HAS_UCX, trial));
    let links = each_of!(
        ["ucx", "ucx-latest"],
        atomics_work_in_peer_error_mode,
        a_cut_link_is_reported_in_time,
        a_peer_that_is_only_busy_is_not_reported
    );
    trials.chain(links).map(|trial| needing("root", *HAS_NAMESPACES, trial)).collect()
}
