//! Counts the instructions of one 8-byte irecv + send + wait to self on the raw tier, with
//! callgrind, and fails if a fabric is over its budget. Given our MPI library, it counts the same
//! through that.
//!
//! ```sh
//! cargo bench --bench instructions                      # every fabric present
//! PML_CONFIG=ucx-1.22.toml cargo bench --bench instructions -- target/release/libmpi_abi.so
//! ```

#[expect(dead_code)]
#[path = "../crates/pml-mpi/src/abi.rs"]
mod abi;

use std::error::Error;
use std::ffi::c_int;
use std::hint::black_box;
use std::process::{Command, ExitCode};

use abi::Handle;
use pml::backend::Backend;
use pml::bootstrap::Placement;
use pml::raw::{Buffer, Engine, Queue};
use pml::{Config, Fabric, FabricKind, Mode, Rank, Result, Tag};

const ROUNDS: u64 = 20_000;
/// On the raw tier, and through the C library. Each leaves some room for another compiler or `memcpy`.
const BUDGETS: [(FabricKind, u64, u64); 2] =
    [(FabricKind::EmbeddedPortals, 410, 515), (FabricKind::Ucx, 620, 715)];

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

struct Mpi {
    irecv: unsafe extern "C" fn(*mut u8, c_int, Handle, c_int, c_int, Handle, *mut Handle) -> c_int,
    send: unsafe extern "C" fn(*const u8, c_int, Handle, c_int, c_int, Handle) -> c_int,
    wait: unsafe extern "C" fn(*mut Handle, *mut abi::Status) -> c_int,
}

impl Mpi {
    /// An error would end the process.
    #[inline(always)]
    fn round(&self, data: &[u8; 8], buffer: &mut [u8; 8]) {
        const BYTE: Handle = Handle(0x247);
        let mut request = abi::REQUEST_NULL;
        // SAFETY: these are the standard's signatures, and both have finished by the end.
        unsafe {
            (self.irecv)(buffer.as_mut_ptr(), 8, BYTE, 0, 1, abi::COMM_WORLD, &mut request);
            (self.send)(data.as_ptr(), 8, BYTE, 0, 1, abi::COMM_WORLD);
            (self.wait)(&mut request, std::ptr::null_mut());
        }
    }

    #[inline(never)]
    fn counted_rounds(&self, data: &[u8; 8], buffer: &mut [u8; 8]) {
        (0..ROUNDS).for_each(|_| self.round(data, buffer));
    }
}

fn play_mpi(path: &str) -> Result<(), libloading::Error> {
    let (data, mut buffer) = (*b"8 bytes!", [0; 8]);
    // SAFETY: these are the standard's signatures, and the library stays loaded.
    unsafe {
        let library = Box::leak(Box::new(libloading::Library::new(path)?));
        let mpi = Mpi {
            irecv: *library.get(b"MPI_Irecv")?,
            send: *library.get(b"MPI_Send")?,
            wait: *library.get(b"MPI_Wait")?,
        };
        library.get::<unsafe extern "C" fn(usize, usize) -> c_int>(b"MPI_Init")?(0, 0);
        mpi.round(&[0; 8], &mut buffer);
        mpi.counted_rounds(&data, &mut buffer);
        library.get::<unsafe extern "C" fn() -> c_int>(b"MPI_Finalize")?();
    }
    assert_eq!(buffer, data);
    Ok(())
}

/// Runs this program again, to play on one fabric, through `library` if there is one.
fn count(index: usize, library: Option<&str>) -> std::io::Result<u64> {
    let layer = if library.is_some() { "mpi" } else { "raw" };
    let kept =
        std::env::var_os("CALLGRIND_OUT").map(|prefix| format!("{}.{layer}.{index}", prefix.display()));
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
        .args(library)
        .env("PML_BACKEND", if BUDGETS[index].0 == FabricKind::Ucx { "ucx" } else { "portals4" })
        .env("PML_BENCH_PLAY", index.to_string())
        .status()?;
    let total = std::fs::read_to_string(profile)?
        .lines()
        .find_map(|line| line.strip_prefix("totals: ")?.parse::<u64>().ok());
    let total = total
        .filter(|&total| status.success() && total > 0)
        .ok_or_else(|| std::io::Error::other("callgrind counted nothing"))?;
    Ok(total.div_ceil(ROUNDS))
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let library = std::env::args().skip(1).find(|argument| argument != "--bench");
    if let Ok(index) = std::env::var("PML_BENCH_PLAY") {
        match library {
            Some(library) => play_mpi(&library)?,
            None => play(BUDGETS[index.parse::<usize>()?].0)?,
        }
        return Ok(ExitCode::SUCCESS);
    }
    let mut within = true;
    for (index, (kind, budget, mpi_budget)) in BUDGETS.into_iter().enumerate() {
        match Fabric::open(kind, &Config::from_env()?, Placement::first_of(1)) {
            Ok(fabric) => {
                let raw = count(index, None)?;
                println!("{kind} {}: {raw} instructions (budget {budget})", fabric.description().version);
                within &= raw <= budget;
                if let Some(library) = &library {
                    let through = count(index, Some(library))?;
                    println!("  through MPI: {through} (budget {mpi_budget})");
                    within &= through <= mpi_budget;
                }
            }
            Err(error) => println!("{kind}: skipped: {error}"),
        }
    }
    Ok(if within { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
