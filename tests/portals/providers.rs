//! What the backend assumes of Portals, checked on every provider. Rank 0 is the target, and rank 1
//! the initiator.

use std::collections::VecDeque;

use libtest_mimic::Trial;
use pml::Rank;
use pml::bootstrap::{Bootstrap, detect};
use portals4::*;

use crate::harness::{needing, test};
use crate::run_job;

const LIMITS: Limits = Limits { entries: 64, headers: 64, message: 1 << 20 };
const RECEIVE: Options = Options::PUT.union(Options::USE_ONCE).union(Options::REPORT_PUTS);

/// The user words of the operations that the rules do not number themselves.
const PUT: u64 = 1000;
const SEARCH: u64 = 1001;

struct Side {
    provider: Box<dyn Provider>,
    launcher: Box<dyn Bootstrap>,
    other: Process,
    /// The one in use, which at first has flow control, and one that has none.
    portal: Portal,
    dropping: Portal,
    /// Where puts start.
    offset: usize,
    events: VecDeque<Event>,
}

fn exactly(bits: u64) -> Criteria {
    Criteria { bits, ignore: 0, source: None }
}

/// Memory that outlives every entry and transfer.
fn memory(len: usize) -> &'static mut [u8] {
    vec![0; len].leak()
}

fn data(len: usize) -> &'static [u8] {
    (0..len).map(|index| (index % 251) as u8 + 1).collect::<Vec<u8>>().leak()
}

impl Side {
    fn poll(provider: &mut dyn Provider, events: &mut VecDeque<Event>) {
        provider.progress().unwrap();
        while let Some(&event) = provider.event().unwrap() {
            events.push_back(event);
        }
        std::thread::yield_now();
    }

    fn event(&mut self) -> Event {
        while self.events.is_empty() {
            Self::poll(&mut *self.provider, &mut self.events);
        }
        self.events.pop_front().unwrap()
    }

    /// One side plays `part` while the other only makes progress.
    fn turn(&mut self, rank: u32, part: impl FnOnce(&mut Self)) {
        if self.launcher.rank() == Rank(rank) {
            part(self);
        }
        self.launcher.fence(&mut || Self::poll(&mut *self.provider, &mut self.events)).unwrap();
    }

    fn target(&mut self, part: impl FnOnce(&mut Self)) {
        self.turn(0, part);
    }

    fn initiator(&mut self, part: impl FnOnce(&mut Self)) {
        self.turn(1, part);
    }

    fn try_append(
        &mut self,
        list: List,
        memory: &[u8],
        criteria: Criteria,
        (options, min_free): (Options, usize),
        user: u64,
    ) -> Result<EntryHandle> {
        let entry =
            Entry { start: memory.as_ptr().cast_mut(), len: memory.len(), criteria, options, min_free, user };
        // SAFETY: the memory is leaked, and read only after its events.
        unsafe { self.provider.append(self.portal, list, entry) }
    }

    /// Appends, and waits until the entry is linked.
    fn link(
        &mut self,
        list: List,
        memory: &[u8],
        criteria: Criteria,
        (options, min_free): (Options, usize),
        user: u64,
    ) -> EntryHandle {
        let handle = self
            .try_append(list, memory, criteria, (options | Options::REPORT_LINK, min_free), user)
            .unwrap();
        let event = self.event();
        assert_eq!((event.kind, event.user), (EventKind::Link, user));
        handle
    }

    fn link_block(&mut self, memory: &[u8], min_free: usize, user: u64) {
        self.link(
            List::Overflow,
            memory,
            Criteria::ALL,
            (Options::PUT | Options::MANAGE_LOCAL, min_free),
            user,
        );
    }

    fn start_put(&mut self, len: usize, bits: u64, header: u64, ack: bool) -> Sent {
        let put = Put {
            start: data(len).as_ptr(),
            len,
            target: self.other,
            portal: self.portal,
            bits,
            offset: self.offset,
            header,
            ack,
            user: PUT,
        };
        // SAFETY: the data is leaked.
        unsafe { self.provider.put(put) }.unwrap()
    }

    /// Puts, and returns what the ack says.
    fn put(&mut self, len: usize, bits: u64, header: u64) -> EventKind {
        assert_eq!(self.start_put(len, bits, header, true), Sent::Later);
        let event = self.event();
        assert_eq!(event.user, PUT);
        event.kind
    }

    fn search(&mut self, criteria: Criteria, search: Search) -> Event {
        self.provider.search(self.portal, criteria, search, SEARCH).unwrap();
        let event = self.event();
        assert_eq!(event.user, SEARCH);
        event
    }
}

fn a_put_lands_in_the_first_entry_that_accepts_it_and_is_truncated_to_fit(side: &mut Side) {
    let buffers = [memory(100_001), memory(100_001), memory(11)];
    side.target(|side| {
        side.link(List::Priority, &buffers[0][..100_000], exactly(0x15), (RECEIVE, 0), 0);
        side.link(
            List::Priority,
            &buffers[1][..100_000],
            Criteria { bits: 0x10, ignore: 0xf, source: Some(side.other) },
            (RECEIVE, 0),
            1,
        );
        side.link(List::Priority, &buffers[2][..10], Criteria::ALL, (RECEIVE, 0), 2);
    });
    let puts = [(1, 0x17, 100_000, 100_000), (0, 0x15, 0, 0), (2, u64::MAX, 5000, 10)];
    for (user, bits, sent, kept) in puts {
        side.initiator(|side| assert_eq!(side.put(sent, bits, !bits), EventKind::Ack(List::Priority)));
        side.target(|side| {
            let (event, buffer) = (side.event(), &buffers[user as usize]);
            assert_eq!((event.kind, event.user, event.initiator), (EventKind::Put, user, side.other));
            assert_eq!((event.bits, event.header, event.sent, event.kept), (bits, !bits, sent, kept));
            assert!(buffer[..kept] == *data(kept) && buffer[kept] == 0);
        });
    }
}

fn an_append_takes_the_oldest_unexpected_header_and_copies_nothing(side: &mut Side) {
    let (block, buffer) = (memory(4096), memory(100));
    side.target(|side| side.link_block(block, 0, 0));
    side.initiator(|side| {
        (1..=3).for_each(|n| assert_eq!(side.put(7, n % 2, n), EventKind::Ack(List::Overflow)))
    });
    side.target(|side| {
        for (bits, header) in [(1, 1), (1, 3), (0, 2)] {
            side.try_append(List::Priority, buffer, exactly(bits), (RECEIVE, 0), 9).unwrap();
            let event = side.event();
            assert_eq!(
                (event.kind, event.user, event.header, event.sent, event.kept),
                (EventKind::PutOverflow, 9, header, 7, 7)
            );
            assert_eq!(
                event.start.cast_const(),
                block[7 * (header as usize - 1)..].as_ptr(),
                "messages are packed end to end"
            );
        }
        assert!(block[..21] == data(7).repeat(3) && *buffer == [0; 100]);
    });
}

fn an_entry_of_iovecs_is_written_and_read_from_any_offset(side: &mut Side) {
    if side.provider.info().iovecs == 0 {
        // The backend then never asks for one.
        return side
            .target(|side| assert!(side.provider.info().spins_a_thread, "only Sandia's library has none"));
    }
    let (stretches, copy) = ([memory(3), memory(40_000), memory(1), memory(996)], memory(40_990));
    let iovecs =
        stretches.each_ref().map(|stretch| IoVec { start: stretch.as_ptr().cast_mut(), len: stretch.len() });
    side.target(|side| {
        let options = Options::PUT | Options::GET | Options::IOVEC | Options::REPORT_LINK;
        let start = iovecs.to_vec().leak().as_mut_ptr().cast();
        let entry = Entry { start, len: 4, criteria: Criteria::ALL, options, min_free: 0, user: 0 };
        // SAFETY: the memory and the list are leaked.
        unsafe { side.provider.append(side.portal, List::Priority, entry) }.unwrap();
        assert_eq!(side.event().kind, EventKind::Link);
    });
    side.initiator(|side| {
        assert_eq!(side.put(41_000, 0, 0), EventKind::Ack(List::Priority));
        let (start, len) = (copy.as_ptr().cast_mut(), copy.len());
        let get = Get {
            start,
            packer: None,
            len,
            target: side.other,
            portal: side.portal,
            bits: 0,
            offset: 7,
            user: 0,
        };
        // SAFETY: the memory is leaked.
        unsafe { side.provider.get(get) }.unwrap();
        assert_eq!(side.event().kept, len);
        assert!(*copy == data(41_000)[7..7 + len]);
    });
    side.target(|_| assert!(stretches.each_ref().map(|stretch| &**stretch).concat() == data(41_000)));
}

fn a_block_is_unlinked_once_less_than_its_minimum_is_free(side: &mut Side) {
    let blocks = [memory(1000), memory(1000)];
    side.target(|side| (0..2).for_each(|index| side.link_block(blocks[index], 400, index as u64)));
    // Exactly the minimum is left after the second, and one byte less after the third.
    side.initiator(|side| {
        [400, 200, 1, 400]
            .into_iter()
            .for_each(|len| assert_eq!(side.put(len, 0, 0), EventKind::Ack(List::Overflow)))
    });
    side.target(|side| {
        for place in [&blocks[0][0], &blocks[0][400], &blocks[0][600], &blocks[1][0]] {
            assert_eq!(
                side.search(Criteria::ALL, Search::Delete).start.cast_const(),
                std::ptr::from_ref(place)
            );
        }
    });
}

fn an_entry_without_memory_keeps_only_the_header(side: &mut Side) {
    side.target(|side| _ = side.link(List::Overflow, &[], Criteria::ALL, (Options::PUT, 0), 0));
    side.initiator(|side| assert_eq!(side.put(100_000, 5, 6), EventKind::Ack(List::Overflow)));
    side.target(|side| {
        let event = side.search(exactly(5), Search::Delete);
        assert_eq!(
            (event.kind, event.header, event.sent, event.kept),
            (EventKind::PutOverflow, 6, 100_000, 0)
        );
    });
}

fn a_search_has_one_answer_and_deletes_only_if_asked(side: &mut Side) {
    side.target(|side| side.link_block(memory(4096), 0, 0));
    side.initiator(|side| (1..=2).for_each(|n| _ = side.put(n, 8, n as u64)));
    side.target(|side| {
        assert_eq!(
            [Search::Only, Search::Delete].map(|search| side.search(exactly(9), search).kind),
            [EventKind::NotFound; 2]
        );
        for header in [1, 2] {
            for (search, kind) in [
                (Search::Only, EventKind::Found),
                (Search::Only, EventKind::Found),
                (Search::Delete, EventKind::PutOverflow),
            ] {
                let event = side.search(exactly(8), search);
                assert_eq!(
                    (event.kind, event.initiator, event.bits, event.header, event.sent),
                    (kind, side.other, 8, header, header as usize)
                );
            }
        }
        assert_eq!(side.search(Criteria::ALL, Search::Only).kind, EventKind::NotFound);
    });
}

fn puts_are_matched_in_order_whatever_their_length(side: &mut Side) {
    const LENGTHS: [usize; 6] = [200_000, 1, 30_000, 0, 2000, 8];
    side.target(|side| {
        (0..6).for_each(|user| {
            _ = side.link(List::Priority, memory(200_000), Criteria::ALL, (RECEIVE, 0), user)
        })
    });
    side.initiator(|side| {
        let later =
            LENGTHS.into_iter().filter(|&len| side.start_put(len, 0, 0, false) == Sent::Later).count();
        assert!((0..later).all(|_| side.event().kind == EventKind::Sent));
    });
    side.target(|side| {
        assert!((0..6).map(|_| side.event()).all(|event| event.kept == LENGTHS[event.user as usize]))
    });
}

fn a_get_reads_at_its_offset_from_an_entry_that_stays_until_unlinked(side: &mut Side) {
    let (exposed, mut handle) = (data(300_000), EntryHandle::default());
    side.target(|side| {
        handle = side.link(
            List::Priority,
            exposed,
            Criteria { source: Some(side.other), ..exactly(4) },
            (Options::GET, 0),
            0,
        )
    });
    side.initiator(|side| {
        for (offset, len) in [(0, 8), (12_345, 200_000), (299_999, 1)] {
            let buffer = memory(len);
            let get = Get {
                start: buffer.as_mut_ptr(),
                packer: None,
                len,
                target: side.other,
                portal: side.portal,
                bits: 4,
                offset,
                user: 3,
            };
            // SAFETY: the memory is leaked, and read only after the reply.
            unsafe { side.provider.get(get) }.unwrap();
            let event = side.event();
            assert_eq!((event.kind, event.user, event.kept), (EventKind::Reply, 3, len));
            assert!(*buffer == exposed[offset..][..len]);
        }
    });
    side.target(|side| {
        while side.provider.unlink(handle).unwrap() == Unlinked::InUse {
            Side::poll(&mut *side.provider, &mut side.events);
        }
    });
}

fn an_unlinked_entry_takes_no_message(side: &mut Side) {
    side.target(|side| {
        let [first, _] =
            [0, 1].map(|user| side.link(List::Priority, memory(8), exactly(0), (RECEIVE, 0), user));
        assert_eq!(side.provider.unlink(first), Ok(Unlinked::Yes));
    });
    side.initiator(|side| _ = side.put(8, 0, 0));
    side.target(|side| assert_eq!(side.event().user, 1));
}

fn running_out_of_entries_is_an_answer_and_passes(side: &mut Side) {
    side.target(|side| {
        let granted = side.provider.info().limits.entries;
        let mut append = |user| side.try_append(List::Priority, &[], exactly(0), (RECEIVE, 0), user);
        let handles: Vec<EntryHandle> = (0..100_000)
            .map_while(|user| append(user).inspect_err(|error| assert_eq!(*error, Error::NoSpace)).ok())
            .collect();
        assert!((granted..100_000).contains(&handles.len()), "{} entries of {granted}", handles.len());
        assert_eq!(side.provider.unlink(handles[0]), Ok(Unlinked::Yes));
        side.try_append(List::Priority, &[], exactly(0), (RECEIVE, 0), 0).unwrap();
    });
}

fn a_message_that_nothing_accepts_disables_the_portal_and_both_sides_hear(side: &mut Side) {
    side.initiator(|side| assert_eq!(side.put(8, 0, 0), EventKind::Failed(Failure::Disabled)));
    side.target(|side| assert_eq!(side.event().kind, EventKind::Failed(Failure::Disabled)));
}

fn without_flow_control_a_refusal_harms_only_its_initiator_and_a_put_lands_at_its_offset(side: &mut Side) {
    let (region, closed) = (memory(100_000), memory(8));
    side.portal = side.dropping;
    side.target(|side| {
        side.link(List::Priority, region, exactly(1), (Options::PUT, 0), 0);
        side.link(List::Priority, closed, exactly(2), (Options::GET, 0), 1);
    });
    side.initiator(|side| {
        assert_eq!(side.put(8, 3, 0), EventKind::Failed(Failure::Dropped));
        assert_eq!(side.put(8, 2, 0), EventKind::Failed(Failure::Violation));
        for (offset, len) in [(1, 8), (1001, 50_000)] {
            side.offset = offset;
            assert_eq!(side.put(len, 1, 0), EventKind::Ack(List::Priority));
        }
    });
    side.target(|_| {
        assert!(*region == [&[0], data(8), &[0; 992], data(50_000), &[0; 48_999]].concat());
        assert_eq!(closed, [0; 8]);
    });
}

fn an_overflowing_event_queue_is_reported(side: &mut Side) {
    side.target(|side| {
        (0..5000)
            .for_each(|_| side.provider.search(side.portal, Criteria::ALL, Search::Only, SEARCH).unwrap());
        let mut take = || side.provider.progress().and_then(|_| side.provider.event().map(drop));
        assert_eq!((0..10_000).find_map(|_| take().err()), Some(Error::EventsDropped));
        side.provider.close();
        side.provider = Box::new(Embedded::open(LIMITS, 1).unwrap());
    });
}

macro_rules! rules {
    ($($rule:ident,)*) => { &[$((stringify!($rule), $rule),)*] };
}

type Rule = (&'static str, fn(&mut Side));

const RULES: &[Rule] = rules![
    a_put_lands_in_the_first_entry_that_accepts_it_and_is_truncated_to_fit,
    an_append_takes_the_oldest_unexpected_header_and_copies_nothing,
    a_block_is_unlinked_once_less_than_its_minimum_is_free,
    an_entry_without_memory_keeps_only_the_header,
    a_search_has_one_answer_and_deletes_only_if_asked,
    puts_are_matched_in_order_whatever_their_length,
    a_get_reads_at_its_offset_from_an_entry_that_stays_until_unlinked,
    an_unlinked_entry_takes_no_message,
    an_entry_of_iovecs_is_written_and_read_from_any_offset,
    running_out_of_entries_is_an_answer_and_passes,
    a_message_that_nothing_accepts_disables_the_portal_and_both_sides_hear,
    without_flow_control_a_refusal_harms_only_its_initiator_and_a_put_lands_at_its_offset,
    an_overflowing_event_queue_is_reported,
];

fn open(name: &str) -> Result<Box<dyn Provider>> {
    match name {
        "embedded" => Ok(Box::new(Embedded::open(LIMITS, 2)?)),
        #[cfg(feature = "portals4-system")]
        "physical" | "logical" => Ok(Box::new(System::open(LIMITS, None, Some(name == "logical"))?)),
        _ => Err(Error::Unavailable(name.into())),
    }
}

pub(crate) fn play(provider: &str, rule: &str) {
    let (mut launcher, mut provider) = (detect().unwrap(), open(provider).unwrap());
    let portals = provider.open_portals(Portal(5), &[Unmatched::Disable, Unmatched::Drop], 100).unwrap();
    launcher.put("address", &provider.address()).unwrap();
    launcher.fence(&mut || ()).unwrap();
    let addresses = [0, 1].map(|rank| launcher.get(Rank(rank), "address").unwrap());
    let other =
        provider.add_processes(&[&addresses[0], &addresses[1]]).unwrap()[1 - launcher.rank().0 as usize];

    let mut side = Side {
        provider,
        launcher,
        other,
        portal: portals[0],
        dropping: portals[1],
        offset: 0,
        events: VecDeque::new(),
    };
    side.target(|_| ());
    RULES.iter().find(|(name, _)| *name == rule).unwrap().1(&mut side);
    assert!(side.events.is_empty(), "events that nothing explains: {:?}", side.events);
    side.provider.close();
    side.launcher.finish().unwrap();
}

pub(crate) fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for (provider, what) in [("embedded", ""), ("logical", "portals4"), ("physical", "physical addressing")] {
        let present = open(provider).is_ok();
        let trial = |&(rule, _): &Rule| {
            test(format!("providers::{provider}::{rule}"), move || run_job(2, &format!("{provider} {rule}")))
        };
        trials.extend(RULES.iter().map(|rule| needing(what, present, trial(rule))));
    }
    trials
}
