//! The `[ucx]` table.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use pml_core::Error;
use pml_core::bootstrap::Placement;
use pml_core::setting::count;
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// The UCX backend's settings. `docs/configuration.md` describes each.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, expecting = "the table [ucx]")]
pub struct UcxConfig {
    pub(crate) library: PathBuf,
    transports: Vec<String>,
    devices: Vec<String>,
    /// Whether an idle wait sleeps until UCX wakes it.
    pub wakeups: bool,
    survive_deaths: bool,
    pub(crate) peer_error_mode: bool,
    #[serde(deserialize_with = "count::<_, 4, 86_400>")]
    link_timeout_seconds: usize,
    options: BTreeMap<String, Value>,
}

impl Default for UcxConfig {
    fn default() -> Self {
        Self {
            library: "libucp.so.0".into(),
            transports: Vec::new(),
            devices: Vec::new(),
            wakeups: false,
            survive_deaths: false,
            peer_error_mode: true,
            link_timeout_seconds: 60,
            options: BTreeMap::new(),
        }
    }
}

/// A setting that overrides the site's `UCX_*` variable.
pub(crate) struct Override {
    /// Where it stands in `[ucx]`.
    pub(crate) key: Vec<String>,
    pub(crate) name: String,
    pub(crate) value: String,
}

impl UcxConfig {
    /// Whether `transports` asks for TCP by name.
    pub fn names_tcp(&self) -> bool {
        self.transports.iter().any(|name| name.eq_ignore_ascii_case("tcp"))
    }

    /// Whether an instance in this job is to survive its neighbours.
    pub fn survives_deaths(&self, placement: Placement) -> bool {
        self.survive_deaths || placement.keeps_going
    }

    pub(crate) fn for_keepalives(&self) -> Self {
        let options = [("KEEPALIVE_INTERVAL".into(), Value("inf".into()))].into();
        Self { transports: vec!["tcp".into()], wakeups: false, options, ..self.clone() }
    }

    /// Options that the other settings imply. The site's variables and `options` override them.
    pub(crate) fn presets(&self, survives: bool) -> Vec<(&'static str, String)> {
        let seconds = |share: usize| format!("{}s", self.link_timeout_seconds / share);
        // The nth repeat of a SYN is given up on after 2ⁿ⁺¹ - 1 seconds. UCX parses n as 64 bits
        // into a field of 32, so the high half lands in TX_MAX_BUFS, and must say "unlimited".
        let repeats = (u64::MAX << 32 | u64::from(self.link_timeout_seconds.ilog2() - 1)).to_string();
        let mut presets = vec![
            ("KEEPALIVE_INTERVAL", seconds(2)),
            ("TCP_KEEPIDLE", seconds(4)),
            ("TCP_KEEPINTVL", seconds(4)),
            ("TCP_KEEPCNT", "2".into()),
            ("TCP_SYN_CNT", repeats),
        ];
        if !(self.peer_error_mode || survives) {
            // TCP's keepalive would report a cut link all the same.
            presets = vec![("TCP_KEEPIDLE", "inf".into())];
        }
        // Nothing ends a receive whose sender died between two eager fragments, so there must be just one.
        presets.extend(survives.then(|| ("RNDV_THRESH", "8000".into())));
        // UCX aborts if a peer dies just after a blocking `connect` to it.
        presets.extend(survives.then(|| ("TCP_CONN_NB", "y".into())));
        // TCP would replace `cma` on one side only, once a neighbour has turned undumpable, and that crashes UCX 1.22.
        presets.extend((!survives).then(|| ("TCP_PUT_ENABLE", "n".into())));
        // This protocol registers a send's buffer only when the receiver answers, too late to send a read-only one again.
        let has_adapter = std::path::Path::new("/dev/infiniband").exists();
        presets.extend(has_adapter.then(|| ("PROTOS", "^rndv/am/zcopy".into())));
        presets.retain(|(name, _)| std::env::var_os(format!("UCX_{name}")).is_none());
        presets
    }

    pub(crate) fn overrides(&self) -> Vec<Override> {
        let lists = [("transports", "TLS", &self.transports), ("devices", "NET_DEVICES", &self.devices)];
        let lists = lists.into_iter().filter(|(_, _, list)| !list.is_empty());
        let lists = lists.map(|(key, name, list)| Override {
            key: vec![key.into()],
            name: name.into(),
            value: list.join(","),
        });
        let options = self.options.iter().map(|(key, Value(value))| {
            let name = key.to_ascii_uppercase();
            Override {
                key: vec!["options".into(), key.clone()],
                name: name.trim_start_matches("UCX_").into(),
                value: value.clone(),
            }
        });
        lists.chain(options).collect()
    }
}

/// Why UCX could not be opened, and which setting is to blame, if one is.
#[derive(Debug)]
pub struct OpenError {
    /// What went wrong.
    pub error: Error,
    /// The setting's path within `[ucx]`, or nothing.
    pub key: Vec<String>,
}

impl From<Error> for OpenError {
    fn from(error: Error) -> Self {
        Self { error, key: Vec::new() }
    }
}

/// An option's value, in UCX's words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
struct Value(String);

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Scalar).map(Self)
    }
}

struct Scalar;

impl Visitor<'_> for Scalar {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a number, true or false")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<String, E> {
        Ok(text.into())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_bool<E: de::Error>(self, yes: bool) -> Result<String, E> {
        Ok(if yes { "y" } else { "n" }.into())
    }
}
