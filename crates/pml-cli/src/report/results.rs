//! The benchmark's JSON, which `docs/commands.md` describes.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::limits::{Intake, LONGEST_NAME, NOT_RESULTS};

const FORMAT: &str = "pml-bench/1";

#[derive(Serialize, Deserialize)]
pub(crate) struct Results {
    format: String,
    pub(super) runs: Vec<Run>,
}

/// One job. Nothing in it is paired with anything in another.
#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Run {
    pub(crate) version: String,
    pub(crate) started: String,
    /// By rank.
    pub(crate) machines: Vec<Machine>,
    pub(crate) series: Vec<Series>,
    #[serde(default)]
    pub(crate) notes: Vec<String>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Machine {
    pub(super) host: String,
    pub(super) processor: String,
    pub(super) cores: usize,
    pub(super) kernel: String,
}

/// One column.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Series {
    pub(crate) name: String,
    pub(crate) library: String,
    pub(crate) transport: String,
    pub(crate) config: String,
    /// The place in the run of a series whose rounds alternated with this one's, and that ratios are to.
    pub(crate) against: Option<usize>,
    /// Why it was measured apart from the run's other fabrics.
    pub(crate) unpaired: Option<String>,
    pub(crate) figures: Vec<Figure>,
    /// The rows that it was too slow for.
    pub(crate) skipped: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Figure {
    pub(crate) measure: String,
    #[serde(flatten)]
    pub(crate) scale: Scale,
    pub(crate) unit: String,
    /// By round.
    pub(crate) samples: Vec<f64>,
}

/// What a measure is plotted against.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Scale {
    Bytes(u64),
    Depth(u64),
}

impl Scale {
    pub(super) fn number(self) -> u64 {
        let (Self::Bytes(number) | Self::Depth(number)) = self;
        number
    }
}

impl fmt::Display for Scale {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Depth(depth) => write!(f, "{depth} deep"),
            Self::Bytes(bytes @ 1..) if bytes % (1 << 20) == 0 => write!(f, "{} MiB", bytes >> 20),
            Self::Bytes(bytes @ 1..) if bytes % (1 << 10) == 0 => write!(f, "{} KiB", bytes >> 10),
            Self::Bytes(bytes) => write!(f, "{bytes} B"),
        }
    }
}

impl Machine {
    pub(crate) fn this(host: String) -> Result<Self> {
        let cpuinfo = std::fs::read_to_string("/proc/cpuinfo")?;
        let values = |key: &'static str| {
            let fields = cpuinfo.lines().filter_map(|line| line.split_once(':'));
            fields.filter(move |(name, _)| name.trim() == key).map(|(_, value)| value.trim())
        };
        Ok(Self {
            host,
            // AArch64 has only the second.
            processor: values("model name").chain(values("CPU part")).next().unwrap_or("unknown").into(),
            cores: values("processor").count(),
            kernel: std::fs::read_to_string("/proc/sys/kernel/osrelease")?.trim().into(),
        })
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {} cores, Linux {}", self.processor, self.cores, self.kernel)
    }
}

impl Run {
    pub(super) fn hosts(&self) -> Vec<&str> {
        self.machines.iter().map(|machine| machine.host.as_str()).collect()
    }

    /// These stand in many lines of an output.
    fn check_names(&self) -> Result<()> {
        let check = |what: &str, name: &str| {
            ensure!(
                name.len() <= LONGEST_NAME,
                "{what} has {} bytes, and may have at most {LONGEST_NAME}",
                name.len()
            );
            Ok(())
        };
        check("a job's list of hosts", &self.hosts().join(" "))?;
        for Series { name, library, transport, unpaired, figures, .. } in &self.series {
            let headings = [name, library, transport].into_iter().chain(unpaired);
            headings.into_iter().try_for_each(|heading| check("a series' name or description", heading))?;
            let mut labels = figures.iter().flat_map(|figure| [&figure.measure, &figure.unit]);
            labels.try_for_each(|label| check("a figure's measure or unit", label))?;
        }
        Ok(())
    }
}

impl Results {
    pub(crate) fn of(runs: Vec<Run>) -> Self {
        Self { format: FORMAT.into(), runs }
    }

    pub(super) fn read(path: &Path, intake: &mut Intake) -> Result<Self> {
        #[derive(Deserialize)]
        struct Label {
            format: String,
        }
        let text = &intake.read(path)?;
        let Label { format } = serde_json::from_str(text).context(NOT_RESULTS)?;
        ensure!(format == FORMAT, "its format is {format:?}, and this version reads {FORMAT:?}");
        let results: Self = serde_json::from_str(text)?;
        ensure!(results.runs.iter().any(|run| !run.series.is_empty()), "it has no series");
        for run in &results.runs {
            run.check_names()?;
            for Series { name, against, figures, .. } in &run.series {
                ensure!(
                    against.is_none_or(|place| place < run.series.len()),
                    "{name:?} is against no series"
                );
                for Figure { measure, samples, .. } in figures {
                    let are_sound =
                        !samples.is_empty() && samples.iter().all(|sample| (0.0..1e15).contains(sample));
                    ensure!(are_sound, "{name:?} has no samples of {measure:?}, or one that is out of range");
                }
            }
        }
        Ok(results)
    }
}
