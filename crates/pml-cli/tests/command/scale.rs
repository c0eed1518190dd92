//! Starting a huge job: a launcher that plays all its ranks but one.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::Instant;

use libtest_mimic::Trial;
use pml::Result;
use rustix::io::{FdFlags, fcntl_setfd};

use crate::fabrics::{Fabric, each_of};
use crate::limited;

const RANKS_PER_NODE: u32 = 128;

/// The real rank, which is the last.
pub(crate) fn play() -> Result<()> {
    let began = Instant::now();
    let pml = pml::init()?;
    // SAFETY: it only reads the allocator's counters.
    let heap = unsafe { libc::mallinfo2() };
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap().trim_end_matches("kB").trim();
    println!("{} {} {peak}", began.elapsed().as_millis(), heap.uordblks + heap.hblkhd);
    pml.reach(pml.world().peers()[700])?;
    pml.finalize().map(drop)
}

#[derive(Debug, Default)]
struct Start {
    /// Each `get` or `fence`, in order.
    requests: Vec<&'static str>,
    millis: u64,
    heap_bytes: u64,
    peak_kibibytes: u64,
}

/// Every other rank has published just what the real one has, but for the digest of its host.
fn launch(size: u32, config: &str) -> Start {
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    fcntl_setfd(&theirs, FdFlags::empty()).unwrap();
    let mut rank = limited(std::env::current_exe().unwrap().to_str().unwrap());
    rank.envs(
        [("PMI_FD", theirs.as_raw_fd() as u32), ("PMI_RANK", size - 1), ("PMI_SIZE", size)]
            .map(|(name, number)| (name, number.to_string())),
    );
    let rank = rank
        .env("PML_TEST_ROLE", "scale last")
        .env("PML_CONFIG", config)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    drop(theirs);

    let (full, rest) = (size / RANKS_PER_NODE, size % RANKS_PER_NODE);
    let mapping = format!("(vector,(0,{full},{RANKS_PER_NODE}),({full},{rest},1))");
    let (mut store, mut requests) =
        (HashMap::from([("PMI_process_mapping".to_owned(), mapping)]), Vec::new());
    for line in BufReader::new(ours.try_clone().unwrap()).lines().map(Result::unwrap) {
        let fields: HashMap<&str, &str> = line.split(' ').filter_map(|word| word.split_once('=')).collect();
        let of_any_rank = || fields["key"].trim_end_matches(char::is_numeric).to_owned();
        let reply = match fields["cmd"] {
            "init" => "response_to_init rc=0".into(),
            "get_my_kvsname" => "my_kvsname kvsname=huge".into(),
            "put" => {
                store.insert(of_any_rank(), fields["value"].to_owned());
                "put_result rc=0".into()
            }
            "get" => {
                // A long value has several chunks.
                requests.extend(
                    fields["key"]
                        .rsplit('-')
                        .nth(1)
                        .is_none_or(|chunk| chunk.parse() != Ok(1))
                        .then_some("get"),
                );
                let mut value = store.get(&of_any_rank()).cloned();
                let placed =
                    fields["key"].split_once("-x0-0-").and_then(|(_, rank)| rank.parse::<u32>().ok());
                if let (Some(value), Some(rank)) = (&mut value, placed.filter(|&rank| rank != size - 1)) {
                    value.replace_range(16..32, &format!("{:016x}", rank / RANKS_PER_NODE));
                }
                value.map_or("get_result rc=-1".into(), |value| format!("get_result rc=0 value={value}"))
            }
            "barrier_in" => {
                requests.push("fence");
                "barrier_out".into()
            }
            "finalize" => "finalize_ack".into(),
            other => panic!("it asks for {other}"),
        };
        writeln!(ours, "cmd={reply}").unwrap();
    }
    let output = rank.wait_with_output().unwrap();
    assert!(output.status.success());
    let figures: Vec<u64> = String::from_utf8(output.stdout)
        .unwrap()
        .split_whitespace()
        .map(|word| word.parse().unwrap())
        .collect();
    Start { requests, millis: figures[0], heap_bytes: figures[1], peak_kibibytes: figures[2] }
}

fn a_rank_of_a_hundred_thousand_starts_as_one_of_a_thousand_does(fabric: &Fabric) {
    let [small, huge] = [1000, 100_000].map(|size| launch(size, &fabric.config));
    let each = (huge.heap_bytes - small.heap_bytes) / 99_000;
    println!("{} ms, {} KiB at the peak, and {each} bytes for each peer", huge.millis, huge.peak_kibibytes);
    // The map of nodes; the notes of rank 0, the second node and ours; any objection and our address; the one peer that is used; and finalizing.
    let expected = ["get", "fence", "get", "get", "get", "fence", "get", "get", "get", "fence", "fence"];
    assert_eq!([small.requests, huge.requests], [expected; 2]);
    assert!(each <= 64 && huge.peak_kibibytes < 20 << 10);
}

pub(crate) fn trials() -> Vec<Trial> {
    each_of!(["ucx", "shm-ucx"], a_rank_of_a_hundred_thousand_starts_as_one_of_a_thousand_does).collect()
}
