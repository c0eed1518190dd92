//! Messages that say what they should hold.

/// `len` bytes that differ with `seed`, and at every offset.
pub(crate) fn payload(seed: u64, len: usize) -> Vec<u8> {
    let mut period = [0; 509];
    fastrand::Rng::with_seed(seed).fill(&mut period[..len.min(509)]);
    let mut bytes = period.repeat(len / 509 + 1);
    bytes.truncate(len);
    bytes
}

/// A figure in KiB from this process's status, such as `VmRSS`, in bytes.
pub(crate) fn memory(name: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap();
    line.trim().trim_end_matches(" kB").parse::<usize>().unwrap() << 10
}
