//! `pml bench`: two ranks open every fabric at once, and measure them in alternating rounds.

#![expect(unsafe_code, reason = "it times the raw tier and the bare fabrics")]

mod bare;
mod layer;
mod loops;
mod one_sided;
mod rounds;
mod rows;
mod threads;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use pml::backend::Backend;
use pml::bootstrap::{Job, Solo, detect};
use pml::{Config, Error, Fabric, FabricKind, Rank};
use pml_bootstrap::launch::Plan;

use self::layer::Layer;
use self::rounds::{Contestant, Entry, ROUNDS, Referee};
use self::rows::{Measure, Row, Style};
use self::threads::Threads;
use crate::final_barrier::FinalBarrier;
use crate::report::{Machine, Outputs, Results, Run, Series};
use crate::survey::{Survey, refuse_neighbours};

const EXAMPLES: &str = "Examples:
  pml bench
  pml bench 'latency, 8 B' --seconds 2
  pml bench --full --config a.toml --config b.toml --json both.json --html both.html";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    /// Measure only the rows whose name contains this, such as "latency, 8 B"
    filter: Option<String>,
    /// A configuration to measure; give several to compare them [default: every fabric present]
    #[arg(long, value_name = "FILE", value_parser = crate::prefix::config_file())]
    config: Vec<PathBuf>,
    /// Measure every size from 0 B to 16 MiB, and queues up to 30,000 deep
    #[arg(long)]
    full: bool,
    /// About how long to measure, in all [default: 20, or 90 and the deep queues' time with --full]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=3600))]
    seconds: Option<u32>,
    /// Refuse to run unless a launcher has put the two ranks on different hosts
    #[arg(long)]
    between_hosts: bool,
    #[command(flatten)]
    outputs: Outputs,
}

/// A fabric to measure.
struct Entrant {
    /// The file's name, if it came from one.
    file: Option<String>,
    config: Config,
    spins_a_thread: bool,
}

pub(crate) fn main(arguments: &Arguments) -> Result<ExitCode> {
    let mut rows = rows::rows(arguments.full);
    let filter = arguments.filter.as_deref().unwrap_or_default();
    rows.retain(|row| row.to_string().contains(filter));
    ensure!(
        !rows.is_empty(),
        "no row's name contains {filter:?}{}",
        if arguments.full { "" } else { "; --full has more" }
    );

    let mut launched = pml_bootstrap::is_launched().then(|| Job::join(detect()?)).transpose()?;
    if arguments.between_hosts {
        refuse_neighbours(launched.as_mut())?;
    }
    let Some(mut job) = launched else {
        // One message about a bad file, and not one from each rank.
        entrants(arguments, &mut Job::join(Box::new(Solo::default()))?)?;
        arguments.outputs.check(&arguments.config)?;
        return crate::run::supervise(Plan::of(2), crate::as_rank()?);
    };
    ensure!(job.size() == 2, "the benchmark takes 2 ranks, and the launcher started {}", job.size());
    let leads = job.rank() == Rank(0);
    if leads {
        arguments.outputs.check(&arguments.config)?;
    }
    let started = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let (entrants, mut notes) = entrants(arguments, &mut job)?;
    let machines = job.exchange(&serde_json::to_vec(&Machine::this(job.host())?)?)?;
    let machines =
        machines.iter().map(|machine| serde_json::from_slice(machine)).collect::<Result<_, _>>()?;

    // A library's spinning thread would slow whatever is open beside it, and does not stop.
    let (apart, together): (Vec<Entrant>, Vec<Entrant>) =
        entrants.into_iter().partition(|entrant| entrant.spins_a_thread);
    let mut groups: Vec<Vec<Entrant>> = apart.into_iter().map(|entrant| vec![entrant]).collect();
    groups.splice(..0, (!together.is_empty()).then_some(together));
    let referee = referee(arguments, &rows, &groups, leads)?;
    let (mut series, with_bare) = (Vec::new(), !bare::share_a_core(&mut job)?);
    notes.extend(
        (!with_bare).then(|| "the ranks share a core, so the bare fabrics, which spin, are left out".into()),
    );
    groups
        .iter()
        .try_for_each(|group| measure_together(group, &rows, with_bare, &referee, &mut job, &mut series))?;
    referee.bar.finish_and_clear();
    job.finish()?;

    if leads {
        let version = env!("CARGO_PKG_VERSION").into();
        arguments.outputs.publish(&Results::of(vec![Run { version, started, machines, series, notes }]))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn referee(arguments: &Arguments, rows: &[Row], groups: &[Vec<Entrant>], leads: bool) -> Result<Referee> {
    let seconds = arguments.seconds.unwrap_or(if arguments.full { 90 } else { 20 });
    // The bare fabrics, the warm-ups and the checks take about as long again as the layer's turns.
    let turns = 2 * ROUNDS * rows.len() * groups.iter().map(Vec::len).sum::<usize>();
    let steps = ((1 + ROUNDS) * rows.len() * groups.len()) as u64;
    let bar = if leads { ProgressBar::new(steps) } else { ProgressBar::hidden() };
    Ok(Referee {
        // In a longer turn the machine would change between the two sides of a ratio.
        turn: (Duration::from_secs(seconds.into()) / turns as u32).min(Duration::from_millis(20)),
        patience: Duration::from_millis(if arguments.full { 5000 } else { 100 }),
        bar: bar.with_style(ProgressStyle::with_template("{bar:40} {msg}")?),
    })
}

/// Adds a column for each entrant and for what it runs on. Ratios are to the first, and a bare fabric's to its layer.
fn measure_together(
    group: &[Entrant],
    rows: &[Row],
    with_bare: bool,
    referee: &Referee,
    job: &mut Job,
    series: &mut Vec<Series>,
) -> Result<()> {
    let (first, is_apart) = (series.len(), group[0].spins_a_thread);
    let (mut layers, mut bares) = (Vec::new(), Vec::new());
    for Entrant { file, config, .. } in group {
        let pml = pml::open(config).with_context(|| file.clone().unwrap_or_default())?;
        let (survey, place) = (Survey::of(&pml, job)?, series.len());
        series.push(Series {
            name: file.as_ref().map_or(survey.fabric.clone(), |file| format!("{}, {file}", survey.fabric)),
            library: survey.library,
            transport: survey.pairs[0].transport.clone(),
            config: config.to_string(),
            against: (place > first).then_some(first),
            unpaired: is_apart.then(|| "it spins a thread".into()),
            ..Series::default()
        });
        if with_bare && let Some((name, bare)) = bare::beneath(&pml, config, job)? {
            bares.push((series.len(), bare));
            let Series { library, unpaired, .. } = series[place].clone();
            series.push(Series {
                name: name.into(),
                library,
                against: Some(place),
                unpaired,
                ..Series::default()
            });
        }
        layers.push((place, Layer(pml)));
    }
    if with_bare
        && !is_apart
        && let Some((name, floor)) = bare::floor(job)?
    {
        bares.push((series.len(), floor));
        series.push(Series { name: name.into(), against: Some(first), ..Series::default() });
    }

    let (shared_rows, rows): (Vec<Row>, Vec<Row>) =
        rows.iter().partition(|row| matches!(row.measure, Measure::Threads(_)));
    let mut final_barrier = FinalBarrier::of(layers.iter().map(|(_, Layer(pml))| pml.world()))?;
    let mut entries: Vec<Entry> =
        layers.iter_mut().map(|(place, layer)| (*place, layer as &mut dyn Contestant)).collect();
    entries.extend(bares.iter_mut().map(|(place, bare)| (*place, &mut **bare as &mut dyn Contestant)));
    // Touches every page of the fabrics' rings, which a short turn would otherwise be timing.
    let lap = Row { measure: Measure::Latency(Style::Standard), size: 8 << 10 };
    for (_, contestant) in entries.iter_mut().filter(|(_, contestant)| !is_apart && contestant.takes(lap)) {
        contestant.run(lap, 512, 0)?;
        final_barrier.pass()?;
    }
    referee.alternate(&rows, &mut entries, series, &mut || final_barrier.pass())?;
    final_barrier.finish()?;

    let mut shared = Vec::new();
    for ((place, Layer(pml)), entrant) in layers.into_iter().zip(group) {
        pml.finalize()?;
        if !shared_rows.is_empty() {
            shared.push((place, Threads(pml::open_with(&entrant.config, detect()?)?)));
        }
    }
    let mut final_barrier = FinalBarrier::of(shared.iter().map(|(_, Threads(pml))| pml.world()))?;
    let mut entries: Vec<Entry> =
        shared.iter_mut().map(|(place, threads)| (*place, threads as &mut dyn Contestant)).collect();
    referee.alternate(&shared_rows, &mut entries, series, &mut || final_barrier.pass())?;
    final_barrier.finish()?;
    shared.into_iter().try_for_each(|(_, Threads(pml))| Ok(pml.finalize().map(drop)?))
}

/// What to measure, and a line about each fabric that is absent.
fn entrants(arguments: &Arguments, job: &mut Job) -> Result<(Vec<Entrant>, Vec<String>)> {
    let (mut entrants, mut absent) = (Vec::new(), Vec::new());
    for path in &arguments.config {
        let is_ambiguous =
            arguments.config.iter().any(|other| other != path && other.file_name() == path.file_name());
        let name = path.file_name().filter(|_| !is_ambiguous).unwrap_or(path.as_os_str());
        let (file, config) = (name.to_string_lossy().into_owned(), Config::from_file(path)?);
        let spins_a_thread =
            Fabric::agree(&config, job).with_context(|| file.clone())?.description().spins_a_thread;
        entrants.push(Entrant { file: Some(file), config, spins_a_thread });
    }
    if entrants.is_empty() {
        let config = Config::from_env()?;
        let mut kinds = FabricKind::allowed_by(&config);
        // Ratios are to the first, and that of UCX to Portals is the one to keep in view.
        kinds.sort_by_key(|&kind| kind == FabricKind::Shm);
        for kind in kinds {
            let config = config.clone().with_fabric(kind);
            match Fabric::agree(&config, job).map(|fabric| fabric.description().spins_a_thread) {
                Ok(spins_a_thread) => entrants.push(Entrant { file: None, config, spins_a_thread }),
                Err(Error::Unavailable(why)) => absent.push(why),
                Err(error) => return Err(error.into()),
            }
        }
    }
    ensure!(!entrants.is_empty(), "{}", absent.join("; "));
    Ok((entrants, absent))
}
