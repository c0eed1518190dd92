//! Leaving out the shared-memory transports that fail where people run.
//!
//! `posix` opens a peer's memory through `/proc`, which user namespaces and undumpable processes forbid. It
//! also counts against the file-size limit, and a kill can leave its files in `/dev/shm`. `sysv` is the same
//! transport with none of that.

#![forbid(unsafe_code)]

/// UCX's names for several shared-memory transports, and their members.
const ALIASES: [(&str, &[&str]); 3] =
    [("mm", &["posix", "sysv", "xpmem"]), ("sm", SHARED_MEMORY), ("shm", SHARED_MEMORY)];
const SHARED_MEMORY: &[&str] = &["posix", "sysv", "xpmem", "knem", "cma"];

/// UCX's `TLS` list without `posix`, if it has `sysv`, and without `cma` unless that `works`.
pub(crate) fn narrowed(list: &str, cma_works: bool) -> String {
    let (denies, list) = match list {
        "all" => (true, ""),
        _ => list.strip_prefix('^').map_or((false, list), |denied| (true, denied)),
    };
    let members =
        |name| ALIASES.iter().find(|(alias, _)| *alias == name).map_or(vec![name], |(_, all)| all.to_vec());
    let mut names: Vec<&str> = list.split(',').filter(|name| !name.is_empty()).flat_map(members).collect();
    let has_sysv = names.contains(&"sysv") != denies;
    let unwanted: Vec<&str> =
        has_sysv.then_some("posix").into_iter().chain((!cma_works).then_some("cma")).collect();
    names.retain(|name| !unwanted.contains(name));
    match denies {
        true => format!("^{}", [names, unwanted].concat().join(",")),
        false => names.join(","),
    }
}

/// Whether a complaint of UCX's only misses transports that [`narrowed`] may have named.
pub(crate) fn is_about_ours(complaint: &str) -> bool {
    let missed = complaint.strip_prefix("transport").and_then(|rest| rest.split_once(" not available"));
    missed.is_some_and(|(names, _)| {
        names.split('\'').skip(1).step_by(2).all(|name| SHARED_MEMORY.contains(&name))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn posix_goes_only_where_sysv_stays() {
        for (list, with_cma, without) in [
            ("all", "^posix", "^posix,cma"),
            ("^tcp", "^tcp,posix", "^tcp,posix,cma"),
            ("^sysv", "^sysv", "^sysv,cma"),
            ("self,sm,rc", "self,sysv,xpmem,knem,cma,rc", "self,sysv,xpmem,knem,rc"),
            ("posix,cma", "posix,cma", "posix"),
            ("tcp", "tcp", "tcp"),
        ] {
            assert_eq!([true, false].map(|works| narrowed(list, works)), [with_cma, without]);
        }
    }

    #[test]
    fn a_missing_transport_that_the_user_named_is_still_reported() {
        let complaint = |names: &str| format!("{names} not available, please use one or more of: 'tcp'");
        assert!(is_about_ours(&complaint("transports 'xpmem','knem' are")));
        assert!(!is_about_ours(&complaint("transports 'knem','rc' are")));
        assert!(!is_about_ours(&complaint("network device 'cma' is")));
    }
}
