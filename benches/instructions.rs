//! Counts the instructions of one 8-byte irecv + send + wait to self on the raw tier, with
//! callgrind, and fails if a fabric is over its budget.
//!
//! ```sh
//! cargo bench --bench instructions                      # every fabric present
//! PML_CONFIG=ucx-1.22.toml cargo bench --bench instructions
//! ```

use std::hint::black_box;
use std::process::{Command, ExitCode};

use pml::backend::Backend;
use pml::bootstrap::Placement;
use pml::raw::{Buffer, Engine, Queue};
use pml::{Config, Fabric, FabricKind, Mode, Rank, Result, Tag};

const ROUNDS: u64 = 20_000;
const BUDGETS: [(FabricKind, u64); 2] = [(FabricKind::EmbeddedPortals, 450), (FabricKind::Ucx, 620)];

/// callgrind counts inside this function alone. Every round reads its
/// arguments afresh, so that none of their checks can be hoisted out of the loop.
#[inline(never)]
fn counted_rounds(engine: &mut Engine<Fabric>, arguments: &Arguments) -> Result<()> {
    for _ in 0..ROUNDS {
        let &Arguments { world, rank, tag, data, buffer } = black_box(arguments);
        // SAFETY: both have finished by the end of the round.
        unsafe {
            let request = engine.irecv(world, buffer, rank.into(), tag.into())?;
            engine.send(world, data, rank.into(), tag, Mode::Standard)?;
            engine.wait(request)?;
        }
    }
    Ok(())
}

struct Arguments {
    world: Queue,
    rank: Rank,
    tag: Tag,
    data: Buffer,
    buffer: Buffer,
}

fn play(kind: FabricKind) -> Result<()> {
    let pml = pml::open(&Config::from_env()?.with_fabric(kind))?;
    let (world, data, mut buffer) = (pml.world().queue(), *b"8 bytes!", [0; 8]);
    let arguments = Arguments {
        world,
        rank: Rank(0),
        tag: Tag(1),
        data: data[..].into(),
        buffer: (&mut buffer[..]).into(),
    };
    // Connects, and grows what has to grow.
    pml.world().sendrecv((&[0_u8; 8], 0, 1), (&mut [0_u8; 8], 0, 1))?;
    // SAFETY: the engine is not replaced.
    unsafe { pml.with_engine(|engine| counted_rounds(engine, &arguments))? };
    assert_eq!(buffer, data);
    pml.finalize().map(drop)
}

fn count(index: usize) -> std::io::Result<u64> {
    let kept = std::env::var_os("CALLGRIND_OUT").map(|prefix| format!("{}.{index}", prefix.display()));
    let scratch = tempfile::NamedTempFile::new()?;
    let profile = kept.unwrap_or_else(|| scratch.path().display().to_string());
    let status = Command::new("valgrind")
        .args([
            "-q",
            "--tool=callgrind",
            "--toggle-collect=*counted_rounds*",
            &format!("--callgrind-out-file={profile}"),
        ])
        .arg(std::env::current_exe()?)
        .args(["--play", &index.to_string()])
        .status()?;
    let total = std::fs::read_to_string(profile)?
        .lines()
        .find_map(|line| line.strip_prefix("totals: ")?.parse::<u64>().ok());
    let total = total
        .filter(|&total| status.success() && total > 0)
        .ok_or_else(|| std::io::Error::other("callgrind counted nothing"))?;
    Ok(total.div_ceil(ROUNDS))
}

fn main() -> std::result::Result<ExitCode, Box<dyn std::error::Error>> {
    if let Some(index) = std::env::args().skip_while(|argument| argument != "--play").nth(1) {
        play(BUDGETS[index.parse::<usize>()?].0)?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut within = true;
    for (index, (kind, budget)) in BUDGETS.into_iter().enumerate() {
        match Fabric::open(kind, &Config::from_env()?, Placement::first_of(1)) {
            Ok(fabric) => {
                let count = count(index)?;
                println!("{kind} {}: {count} instructions (budget {budget})", fabric.description().version);
                within &= count <= budget;
            }
            Err(error) => println!("{kind}: skipped: {error}"),
        }
    }
    Ok(if within { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
