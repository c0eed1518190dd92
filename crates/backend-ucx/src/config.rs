//! The `[ucx]` table.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use pml_core::Error;
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// The UCX backend's settings. `config/pml.toml` describes each.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, expecting = "the table [ucx]")]
pub struct UcxConfig {
    pub(crate) library: PathBuf,
    transports: Vec<String>,
    devices: Vec<String>,
    pub(crate) wakeups: bool,
    options: BTreeMap<String, Value>,
}

impl Default for UcxConfig {
    fn default() -> Self {
        Self {
            library: "libucp.so.0".into(),
            transports: Vec::new(),
            devices: Vec::new(),
            wakeups: false,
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
