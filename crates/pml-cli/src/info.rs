//! `pml info`.

#![forbid(unsafe_code)]

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use pml::backend::Backend;
use pml::bootstrap::Placement;
use pml::{Fabric, FabricKind};

const EXAMPLES: &str = "Examples:
  pml info
  pml info --config site.toml";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    /// The configuration file, or the name of an installed one
    #[arg(long, value_name = "FILE", value_parser = crate::prefix::config_file())]
    config: Option<PathBuf>,
}

pub(crate) fn main(arguments: &Arguments) -> Result<ExitCode> {
    let (config, mut out) = (crate::config(arguments.config.as_deref())?, stdout());
    for &kind in FabricKind::ALL {
        match Fabric::open(kind, &config, Placement::first_of(1)) {
            Ok(fabric) => {
                let (about, limits) = (fabric.description(), fabric.limits());
                writeln!(out, "{}: available", about.name)?;
                writeln!(out, "  version      {}", about.version)?;
                writeln!(out, "  transports   {}", about.transports.join(", "))?;
                writeln!(
                    out,
                    "  largest      tag {}, rank {}, context {}, message {} bytes",
                    limits.max_tag, limits.max_rank, limits.max_context, limits.max_message
                )?;
                writeln!(
                    out,
                    "  one-sided    active messages of {} bytes, {} regions",
                    limits.max_active,
                    if limits.max_regions == usize::MAX {
                        "any number of".into()
                    } else {
                        limits.max_regions.to_string()
                    }
                )?;
                if !about.thresholds.is_empty() {
                    let thresholds: Vec<String> = about.thresholds.iter().map(usize::to_string).collect();
                    writeln!(out, "  protocols    change above {} bytes", thresholds.join(" and "))?;
                }
                let answer = |yes: bool| if yes { "yes" } else { "no" };
                writeln!(
                    out,
                    "  withdraws sends: {}; adds peers later: {}; guards regions: {}",
                    answer(limits.withdraws_sends),
                    answer(limits.adds_peers_later),
                    answer(limits.guards_regions)
                )?;
            }
            Err(error) => writeln!(out, "{kind}: unavailable\n  {error}")?,
        }
    }
    let chosen = crate::open_alone(&config).map(|fabric| fabric.description().name);
    writeln!(
        out,
        "\n# The configuration in effect. On one host it chooses {}.",
        chosen.as_deref().unwrap_or("nothing")
    )?;
    write!(out, "{config}")?;
    chosen?;
    Ok(ExitCode::SUCCESS)
}
