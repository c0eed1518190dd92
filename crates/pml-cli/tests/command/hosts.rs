//! Jobs that span two hosts, which are namespaces on a bridge.

use std::process::Command;
use std::time::{Duration, Instant};

use libtest_mimic::Trial;
use pml::{Error, Rank, Result};

use crate::fabrics::{Fabric, each_of};
use crate::harness::{needing, tests};
use crate::{HAS_NAMESPACES, HAS_UCX, PML, config_file, expect, limited, long, pml};

/// Ranks dealt to the hosts in turn, or two to each.
const IN_TURN: &str = "PMI_RANK % 2";
const IN_PAIRS: &str = "PMI_RANK / 2";
const LINK_TIMEOUT: Duration = Duration::from_secs(4);

/// `pml run` with `options`, each rank on the host that `place` computes. The program comes next.
fn spread(options: &[&str], place: &str) -> Command {
    let mut command = limited("unshare");
    command.args(["--net", "sh", "crates/pml-cli/tests/command/two_hosts.sh", PML, "run"]).args(options);
    command.args(["--", "sh", "-c", &format!(r#"exec $ENTER $(({place})) "$@""#), "sh"]);
    command
}

fn playing(options: &[&str], place: &str, role: &str) -> Command {
    let mut command = spread(options, place);
    command.arg(std::env::current_exe().unwrap()).env("PML_TEST_ROLE", format!("hosts {role}"));
    command
}

pub(crate) fn play(role: &str) -> Result<()> {
    let pml = pml::init()?;
    let (world, rank) = (pml.world(), pml.world().rank().0);
    if role == "reach" {
        assert_eq!(pml.description().name, "ucx");
        for other in (0..world.size()).filter(|&other| other != rank) {
            let reach = pml.reach(world.peers()[other as usize])?;
            let is_shared_memory =
                reach.transport.starts_with("sysv/") || reach.transport.starts_with("posix/");
            assert_eq!(
                [reach.same_host, is_shared_memory, reach.transport != "tcp/eth0"],
                [other / 2 == rank / 2; 3],
                "{reach:?}"
            );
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

fn auto_picks_ucx_with_shared_memory_for_neighbours_and_warns_once_of_tcp() {
    let text =
        expect(&mut playing(&["-n", "4"], IN_PAIRS, "reach"), 0, &["only TCP (tcp/eth0) between hosts"]);
    assert_eq!(text.lines().count(), 1, "{text}");
    let meant = config_file("tcp-is-meant", "ucx.transports = ['self', 'sm', 'tcp']");
    assert_eq!(expect(&mut playing(&["-n", "4", "--config", &meant], IN_PAIRS, "reach"), 0, &[]), "");
}

fn a_fabric_for_one_host_is_refused_at_the_start() {
    for (config, name) in [("config/shm.toml", "shm"), ("config/portals4.toml", "portals4 (embedded)")] {
        let refusal = format!("{name} is unavailable: it reaches one host, and the job spans several");
        expect(&mut playing(&["-n", "4", "--config", config], IN_PAIRS, "reach"), 101, &[&refusal]);
    }
}

fn the_suite_passes_and_records_where_it_ran() {
    let output = spread(&["-n", "4"], IN_TURN)
        .args([PML, "check", "--between-hosts", "--json", "-"])
        .output()
        .unwrap();
    let progress = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && progress.contains(" passed, 0 failed"), "{progress}");
    assert_eq!(progress.matches("only TCP").count(), 1, "{progress}");
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["hosts"], serde_json::json!(["node0", "node1", "node0", "node1"]));
    assert_eq!((&report["fabric"], &report["pairs"][1]["transport"]), (&"ucx".into(), &"tcp/eth0".into()));
    assert!(report["library"].as_str().unwrap().starts_with("1."));
    assert!(
        report["tests"].as_array().unwrap().iter().filter(|test| test["verdict"] == "passed").count() > 100
    );
}

fn the_benchmark_names_its_hosts_and_transport() {
    let mut job = spread(&["-n", "2"], IN_TURN);
    job.args([PML, "bench", "--between-hosts", "--seconds", "1", "8 B"]);
    expect(
        &mut job,
        0,
        &["on node0 and node1", "tcp/eth0", "(embedded) is unavailable: it reaches one host"],
    );
}

fn a_pair_on_one_host_is_refused_between_hosts() {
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

fn a_cut_link_is_reported_in_time(fabric: &Fabric) {
    let roles = ["cut in mid-transfer", "cut while idle", "cut while polling", "cut before contact"];
    for role in &roles[..if long() { 4 } else { 1 }] {
        let text = expect(&mut playing(&["-n", "2", "--config", &impatient(fabric)], IN_TURN, role), 0, &[]);
        let reports: Vec<&str> = text.lines().filter(|line| line.starts_with("reported")).collect();
        assert_eq!(reports.len(), 2, "{text}");
        println!("{role}: {reports:?}");
    }
}

fn a_peer_that_is_only_busy_is_not_reported(fabric: &Fabric) {
    expect(&mut playing(&["-n", "2", "--config", &impatient(fabric)], IN_TURN, "stall"), 0, &[]);
}

pub(crate) fn trials() -> Vec<Trial> {
    let trials = tests![
        auto_picks_ucx_with_shared_memory_for_neighbours_and_warns_once_of_tcp,
        a_fabric_for_one_host_is_refused_at_the_start,
        the_suite_passes_and_records_where_it_ran,
        the_benchmark_names_its_hosts_and_transport,
        a_pair_on_one_host_is_refused_between_hosts,
    ];
    let trials = trials.into_iter().map(|trial| needing("ucx", *HAS_UCX, trial));
    let links = each_of!(
        ["ucx", "ucx-latest"],
        a_cut_link_is_reported_in_time,
        a_peer_that_is_only_busy_is_not_reported
    );
    trials.chain(links).map(|trial| needing("root", *HAS_NAMESPACES, trial)).collect()
}
