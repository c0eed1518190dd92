//! Reading the configuration.

#![forbid(unsafe_code)]

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use pml_core::{CoreConfig, Error, Result};
use serde::de::IntoDeserializer;
use serde::de::value::{Error as ValueError, StrDeserializer};
use serde::{Deserialize, Serialize};

use crate::fabric::{FabricKind, Portals4Config, ProviderChoice, ShmConfig, UcxConfig};

/// No configuration is anywhere near this long.
const LONGEST_FILE: u64 = 1 << 20;

pml_core::choices! {
    #[derive(Default)]
    pub(crate) enum BackendChoice {
        #[default]
        Auto = "auto",
        Ucx = "ucx",
        Portals4 = "portals4",
        Shm = "shm",
    }
}

pml_core::choices! {
    #[derive(Default)]
    pub(crate) enum NeighboursChoice {
        #[default]
        Auto = "auto",
        Shm = "shm",
        Network = "network",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    pub(crate) backend: BackendChoice,
    pub(crate) neighbours: NeighboursChoice,
    pub(crate) core: CoreConfig,
    pub(crate) ucx: UcxConfig,
    pub(crate) portals4: Portals4Config,
    pub(crate) shm: ShmConfig,
}

/// Which fabric to use, and how. `docs/configuration.md` lists every key.
///
/// One that is built in code ignores the environment. It displays as the TOML in effect.
///
/// ```
/// let config: pml::Config = "backend = 'portals4'\nportals4.short_limit = '4 KiB'".parse()?;
/// assert!(config.to_string().contains("short_limit = 4096"));
/// # Ok::<(), pml::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Config {
    pub(crate) settings: Settings,
    /// The file's name and text, for errors that only the fabric can find.
    #[cfg_attr(not(any(feature = "portals4", feature = "ucx")), expect(dead_code))]
    origin: Option<(String, String)>,
}

impl Config {
    /// The file that `PML_CONFIG` names, or the defaults, with `PML_BACKEND` on top.
    pub fn from_env() -> Result<Self> {
        let file = std::env::var_os("PML_CONFIG").filter(|path| !path.is_empty());
        let config = file.map_or_else(|| Ok(Self::default()), Self::from_file)?;
        match std::env::var_os("PML_BACKEND").filter(|name| !name.is_empty()) {
            Some(name) => config
                .with_backend(&name.to_string_lossy())
                .map_err(|error| Error::Config(format!("PML_BACKEND: {error}"))),
            None => Ok(config),
        }
    }

    /// Reads a TOML file of at most 1 MiB. A pipe is refused, since every rank must read the same.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let name = path.as_ref().display().to_string();
        if path.as_ref().metadata().is_ok_and(|file| !file.is_file()) {
            return Err(Error::Config(format!("{name} is not a regular file, which every rank could read")));
        }
        let text = std::fs::File::open(path)
            .and_then(|file| std::io::read_to_string(std::io::Read::take(file, LONGEST_FILE + 1)));
        match text {
            Ok(text) if text.len() as u64 <= LONGEST_FILE => Self::parse(name, text),
            Ok(_) => {
                Err(Error::Config(format!("{name} is over 1 MiB, which is too long for a configuration")))
            }
            Err(error) => Err(Error::Config(format!("cannot read {name}: {error}"))),
        }
    }

    /// Allows this one fabric and no other.
    #[must_use]
    pub fn with_fabric(mut self, kind: FabricKind) -> Self {
        let (backend, provider) = match kind {
            FabricKind::EmbeddedPortals => (BackendChoice::Portals4, ProviderChoice::Embedded),
            FabricKind::SystemPortals => (BackendChoice::Portals4, ProviderChoice::System),
            FabricKind::Ucx => (BackendChoice::Ucx, self.settings.portals4.provider),
            FabricKind::Shm => (BackendChoice::Shm, self.settings.portals4.provider),
        };
        self.settings.backend = backend;
        self.settings.portals4.provider = provider;
        self
    }

    fn with_backend(mut self, name: &str) -> Result<Self> {
        let name: StrDeserializer<'_, ValueError> = name.into_deserializer();
        self.settings.backend =
            BackendChoice::deserialize(name).map_err(|error| Error::Config(error.to_string()))?;
        Ok(self)
    }

    /// The same, with another `[core]` table. That is how an embedder imposes
    /// [its context ids](CoreConfig::with_reserved_contexts) on its user's file.
    #[must_use]
    pub fn with_core(mut self, core: CoreConfig) -> Self {
        self.settings.core = core;
        self
    }

    /// The `[core]` table, which [`Pml::start`](pml_core::Pml::start) and the raw engine take.
    pub fn core(&self) -> &CoreConfig {
        &self.settings.core
    }

    /// The settings, as the fabrics get them. A file that leaves the fabric to `auto`, and asks the embedded provider for
    /// more room for peers or forbids it single copies, gets the same of `shm`.
    pub(crate) fn in_effect(&self) -> Settings {
        #[cfg_attr(not(any(all(feature = "shm", feature = "portals4"), feature = "ucx")), expect(unused_mut))]
        let mut settings = self.settings.clone();
        #[cfg(feature = "ucx")]
        if self.core().has_progress_thread() {
            settings.ucx.wakeups = true;
        }
        #[cfg(all(feature = "shm", feature = "portals4"))]
        if let Settings { backend: BackendChoice::Auto, portals4, shm, .. } = &mut settings {
            if portals4.spare_peers > Portals4Config::default().spare_peers {
                shm.spare_peers = shm.spare_peers.max(portals4.spare_peers);
            }
            shm.direct_copies &= portals4.direct_copies;
        }
        settings
    }

    /// Whether it names no fabric. To name a provider is to name Portals.
    pub(crate) fn is_open(&self) -> bool {
        (self.settings.backend, self.settings.portals4.provider)
            == (BackendChoice::Auto, ProviderChoice::Auto)
    }

    /// Whether UCX may come to be used, and to copy between neighbours. A file that leaves the fabric to `auto` can forbid that.
    #[cfg(feature = "ucx")]
    pub(crate) fn lets_ucx_copy(&self) -> bool {
        #[cfg(feature = "shm")]
        let is_forbidden = !self.in_effect().shm.direct_copies;
        #[cfg(not(feature = "shm"))]
        let is_forbidden = false;
        self.settings.backend == BackendChoice::Ucx || (self.is_open() && !is_forbidden)
    }

    /// Whether it has `neighbours = "shm"`, and so is meant for a pair of fabrics.
    #[doc(hidden)]
    pub fn names_a_pair(&self) -> bool {
        self.settings.neighbours == NeighboursChoice::Shm && self.settings.backend != BackendChoice::Shm
    }

    fn parse(name: String, text: String) -> Result<Self> {
        match toml::from_str(&text) {
            Ok(settings) => Ok(Self { settings, origin: Some((name, text)) }),
            Err(error) => {
                Err(Error::Config(locate(&name, &text, error.span().map(|span| span.start), error.message())))
            }
        }
    }

    /// Adds the file and line of a setting in `table` to an error about it: the setting at `path` or,
    /// if that is empty, the first whose key the error mentions.
    #[cfg(any(feature = "portals4", feature = "ucx"))]
    pub(crate) fn locate(&self, table: &str, path: &[String], error: Error) -> Error {
        let (Error::Config(problem) | Error::Unavailable(problem), Some((name, text))) =
            (&error, &self.origin)
        else {
            return error;
        };
        let Ok(root) = toml::de::DeTable::parse(text) else { return error };
        let Some(table) = root.get_ref().get(table) else { return error };
        let setting = if path.is_empty() {
            let advice: Vec<&str> =
                problem.rsplit("see ").next().unwrap_or_default().split([' ', ',']).collect();
            advice.into_iter().find_map(|word| table.get_ref().get(word))
        } else {
            path.iter().try_fold(table, |table, key| table.get_ref().get(key.as_str()))
        };
        let Some(setting) = setting else { return error };
        let located = locate(name, text, Some(setting.span().start), problem);
        if matches!(error, Error::Config(_)) { Error::Config(located) } else { Error::Unavailable(located) }
    }
}

fn locate(name: &str, text: &str, offset: Option<usize>, problem: &str) -> String {
    let Some(before) = offset.and_then(|offset| text.get(..offset)) else {
        return format!("{name}: {problem}");
    };
    let index = before.matches('\n').count();
    // What is to blame may be invisible, such as a no-break space.
    let visible = |c: char| match c != ' ' && (c.is_control() || c.is_whitespace()) {
        true => c.escape_default().to_string(),
        false => c.to_string(),
    };
    let line = text.lines().nth(index).unwrap_or_default().trim_ascii();
    let line: String = line.chars().take(100).map(visible).collect();
    format!("{name}, line {} (`{line}`): {problem}", index + 1)
}

impl FromStr for Config {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse("the configuration".into(), text.into())
    }
}

impl PartialEq for Config {
    fn eq(&self, other: &Self) -> bool {
        self.in_effect() == other.in_effect()
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&toml::to_string(&self.in_effect()).map_err(|_| fmt::Error)?)
    }
}
