//! The conformance suite on a provider that takes every liberty with events that real ones take.
//!
//! A short put's event overtakes a long one's, an ack comes after the receiver's answer, links and
//! searches are answered late, and an entry stays in use after its last reply.

use backend_portals4::{Portals4, Portals4Config, Sizing};
use libtest_mimic::Trial;
use pml::CoreConfig;
use pml::bootstrap::{Job, detect};
use pml_conformance::internal::Case;
use portals4::*;

use crate::harness::test;
use crate::run_job;

/// Few enough of everything that the backlog and the staged protocol are busy too.
const CONFIG: &str = "entries = 200\ncredits = 32\noverflow_size = '256 KiB'\noverflow_block = '32 KiB'\nmax_transfer = '48 KiB'\nwindow = 16";

struct Disordered {
    inner: Embedded,
    acks: bool,
    random: fastrand::Rng,
    /// Events that can be taken, in any order, and those that are held for a later turn.
    ready: Vec<Event>,
    late: Vec<Event>,
    current: Event,
    exposures: Vec<EntryHandle>,
}

// SAFETY: it only delays and reorders what the embedded provider reports.
unsafe impl Provider for Disordered {
    fn info(&self) -> Info {
        Info { acks_are_free: self.acks, ..self.inner.info() }
    }

    fn address(&self) -> Vec<u8> {
        self.inner.address()
    }

    fn add_processes(&mut self, addresses: &[&[u8]]) -> Result<Vec<Process>> {
        self.inner.add_processes(addresses)
    }

    fn open_portals(&mut self, first: Portal, portals: &[Unmatched], events: usize) -> Result<Vec<Portal>> {
        self.inner.open_portals(first, portals, events)
    }

    unsafe fn append(&mut self, portal: Portal, list: List, entry: Entry) -> Result<EntryHandle> {
        // SAFETY: the caller's promise.
        let handle = unsafe { self.inner.append(portal, list, entry)? };
        self.exposures.extend(entry.options.contains(Options::GET).then_some(handle));
        Ok(handle)
    }

    fn unlink(&mut self, entry: EntryHandle) -> Result<Unlinked> {
        match self.exposures.iter().position(|&exposure| exposure == entry) {
            Some(index) => {
                self.exposures.swap_remove(index);
                Ok(Unlinked::InUse)
            }
            None => self.inner.unlink(entry),
        }
    }

    fn search(&mut self, portal: Portal, criteria: Criteria, search: Search, user: u64) -> Result<()> {
        self.inner.search(portal, criteria, search, user)
    }

    unsafe fn put(&mut self, put: Put) -> Result<Sent> {
        // SAFETY: the caller's promise.
        if unsafe { self.inner.put(put)? } == Sent::Now {
            if put.len <= 64 {
                return Ok(Sent::Now);
            }
            self.late.push(Event { kind: EventKind::Sent, user: put.user, ..Event::default() });
        }
        Ok(Sent::Later)
    }

    unsafe fn get(&mut self, get: Get) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.inner.get(get) }
    }

    unsafe fn atomic(&mut self, atomic: portals4::Atomic) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.inner.atomic(atomic) }
    }

    fn progress(&mut self) -> Result<bool> {
        let held = !self.late.is_empty();
        self.ready.extend(self.late.extract_if(.., |_| self.random.u8(..3) == 0));
        Ok(self.inner.progress()? || held)
    }

    fn event(&mut self) -> Result<Option<&Event>> {
        while let Some(&event) = self.inner.event()? {
            // An entry's handle is reused only once its consumption is in the queue.
            let consumed = matches!(event.kind, EventKind::Put | EventKind::PutOverflow);
            if consumed { &mut self.ready } else { &mut self.late }.push(event);
        }
        let index = (!self.ready.is_empty()).then(|| self.random.usize(..self.ready.len()));
        Ok(index.map(|index| {
            self.current = self.ready.swap_remove(index);
            &self.current
        }))
    }

    fn arm(&mut self) -> Armed {
        if self.ready.is_empty() && self.late.is_empty() { self.inner.arm() } else { Armed::Busy }
    }

    fn close(&mut self) {
        self.inner.close();
    }
}

pub(crate) fn play(name: &str) {
    let (job, config) =
        (Job::join(detect().unwrap()).unwrap(), toml::from_str::<Portals4Config>(CONFIG).unwrap());
    let ranks = job.size() as usize;
    let provider = Disordered {
        inner: Embedded::open(Sizing::desired_limits(&config, ranks, 1 << 16), ranks).unwrap(),
        // Half the cases run as on a library whose acks cannot be used.
        acks: name.len().is_multiple_of(2),
        random: fastrand::Rng::with_seed(job.rank().0.into()),
        ready: Vec::new(),
        late: Vec::new(),
        current: Event::default(),
        exposures: Vec::new(),
    };
    let case = Case::named(name).unwrap();
    case.run(
        Portals4::on(provider, &config, ranks).unwrap(),
        job,
        &CoreConfig::default(),
        &pml_conformance::Options::default(),
    )
    .unwrap();
}

pub(crate) fn trials() -> Vec<Trial> {
    let names = Case::<Portals4<Disordered>>::matching("")
        .unwrap()
        .into_iter()
        .filter(|case| !case.is_long())
        .map(|case| case.name());
    names
        .map(|name| test(format!("disorder::{name}"), move || run_job(3, &format!("disorder {name}"))))
        .collect()
}
