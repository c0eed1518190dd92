//! The slots and the credit counters, driven as the engine and a backend drive them.

use super::*;
use crate::bits::Pattern;
use crate::{Context, Limits, Mode, Rank, Tuning};

const LEN: usize = 8;
/// How many messages of that length an allowance has room for: over the fast path's share.
const FITS: usize = 4096;
const PEERS: [Peer; 2] = [Peer(0), Peer(1)];
const QUEUE: u32 = 3;

/// With two peers, whose ranks on `QUEUE` are the other way round.
fn slots() -> Slots {
    let config = CoreConfig { requests_initial: 2, requests_growth: 3, ..CoreConfig::default() };
    let mut slots = Slots::new(&config.with_allowance(FITS * Limits::charge(LEN)), 0);
    slots.credits.add_peers(PEERS.len());
    PEERS.iter().for_each(|&peer| slots.credits.grant(peer, (FITS * Limits::charge(LEN)) as u64));
    slots.requests.open_queue(QUEUE);
    slots.credits.set_members(QUEUE, [PEERS[1], PEERS[0]].into());
    slots
}

fn bits(rank: u32) -> MatchBits {
    MatchBits::of(Context(1)).with_source(Rank(rank))
}

fn post_recv(slots: &mut Slots, source: Option<u32>) -> Request {
    let pattern = source.map_or(Pattern::all_of(Context(1)), |rank| Pattern { bits: bits(rank), ignore: 0 });
    let account = slots.credits.named(QUEUE, pattern);
    slots
        .requests
        .take_with(Kind::Recv, State::Pending, QUEUE, |slot| slot.describe_recv(pattern, LEN, account))
}

fn post_send(slots: &mut Slots, account: Account) -> Request {
    slots.requests.pending_sends += 1;
    slots.requests.take_with(Kind::Send, State::Pending, QUEUE, |slot| {
        slot.describe_send(bits(0), account, LEN, Mode::Ready)
    })
}

/// Sends until the allowance is spent, and takes the last charge back. Gives how many fitted, and how many of those
/// took the slow path.
fn spend_all(credits: &mut Credits) -> (usize, usize) {
    let (mut sent, mut slow) = (0, 0);
    while sent <= 2 * FITS {
        // SAFETY: the peer has been added.
        if !unsafe { credits.try_charge(PEERS[1], LEN) } {
            if !credits.charge(PEERS[1], LEN) {
                break;
            }
            slow += 1;
        }
        sent += 1;
    }
    credits.refund(Account::new(PEERS[1], false), LEN);
    (sent, slow)
}

#[test]
fn a_slot_stays_within_a_cache_line() {
    assert_eq!(size_of::<Slot>(), 40);
}

#[test]
fn the_freelist_starts_and_grows_as_configured_and_reuses_slots() {
    let mut requests = slots().requests;
    let first = [requests.take_done(Status::EMPTY), requests.take_done(Status::EMPTY)];
    assert_eq!(requests.all().len(), 2);
    let more = [(); 3].map(|()| requests.take_done(Status::EMPTY).index());
    assert_eq!((more, requests.all().len()), ([2, 3, 4], 5));

    assert_eq!(requests.try_complete_fast(first[0]), Some(Status::EMPTY));
    assert_eq!(requests.select(|_| true).len(), 4);
    let second = requests.take_done(Status::NULL);
    assert_eq!((second.token(), Request::from_bits(second.to_bits())), (first[0].token(), second));
    assert!(requests.live(first[0]).is_none() && requests.live(second).is_some());
    assert_eq!(requests.try_complete_fast(first[0]), None);
    assert_eq!(requests.select(|slot| slot.status == Status::NULL), [second]);
}

#[test]
fn a_handle_that_was_given_up_is_stale_while_its_operation_goes_on() {
    let mut slots = slots();
    let recv = post_recv(&mut slots, Some(0));
    assert!(slots.requests.is_pending(recv) && slots.requests.try_complete_fast(recv).is_none());
    slots.requests.disown(recv.token());
    assert!(!slots.requests.is_pending(recv) && slots.requests.live(recv).is_none());
    let engines = slots.requests.pending(recv.token()).unwrap();
    slots.finish(recv.token(), Outcome::Cancelled);
    assert!(!slots.requests.is_pending(engines) && slots.requests.pending(recv.token()).is_none());
    slots.requests.release(recv.token());
    assert!(slots.requests.live(slots.requests.handle(recv.token())).is_none(), "a free slot has no handle");
}

#[test]
fn only_a_receive_that_plainly_succeeds_completes_on_the_fast_path() {
    for (source, len, has_extra) in
        [(Some(0), LEN, false), (Some(0), LEN + 1, false), (Some(0), 1, true), (None, 1, false)]
    {
        let (mut slots, envelope) = (slots(), Envelope::new(bits(0), len));
        let [glanced, polled] = [(); 2].map(|()| post_recv(&mut slots, source));
        [glanced, polled].iter().for_each(|recv| slots.requests.slot(recv.token()).has_extra = has_extra);
        let status = (len <= LEN && !has_extra).then_some(Status::of(envelope));
        slots.name_sender(glanced.token(), envelope.bits);
        // SAFETY: it is pending.
        let quick = unsafe { slots.complete_received(glanced.token(), envelope) };
        assert_eq!((quick, slots.requests.is_pending(glanced)), (status, quick.is_none()));

        slots.finish(polled.token(), Outcome::Received(envelope));
        assert_eq!(slots.requests.slot(polled.token()).result().is_ok(), len <= LEN);
        assert_eq!(slots.requests.try_complete_fast(polled), status);
        assert_eq!(slots.deferred, Vec::from_iter(has_extra.then_some(Deferred::Completion(polled.token()))));
        assert_eq!(slots.requests.bytes_received, (len * (1 + usize::from(quick.is_some()))) as u64);
    }
}

#[test]
fn a_closed_queue_is_unused_once_its_last_request_has_finished() {
    let (mut slots, envelope) = (slots(), Envelope::new(bits(0), LEN));
    let [first, last] = [(); 2].map(|()| post_recv(&mut slots, Some(0)).token());
    assert!(!slots.requests.drop_reference(QUEUE));
    // SAFETY: both are pending.
    assert!(unsafe {
        slots.complete_received(first, envelope).is_some()
            && slots.complete_received(last, envelope).is_none()
    });
    slots.finish(last, Outcome::Cancelled);
    assert_eq!(slots.deferred, [Deferred::Completion(last), Deferred::UnusedQueue(QUEUE)]);
    assert_eq!((slots.requests.references(QUEUE), slots.requests.changes), (0, 2));
}

#[test]
fn exactly_the_allowance_can_be_spent_and_nearly_all_on_the_fast_path() {
    let mut credits = slots().credits;
    assert_eq!(
        (credits.allowance(PEERS[1]), spend_all(&mut credits)),
        (FITS * Limits::charge(LEN), (FITS, 4))
    );
    assert!(credits.adjust(PEERS[1], 10 * Limits::charge(LEN) as i64));
    assert_eq!(spend_all(&mut credits), (10, 0));
    // A peer cannot return more than it has granted.
    credits.adjust(PEERS[1], i64::MAX);
    assert_eq!(spend_all(&mut credits).0, FITS);
}

#[test]
fn credit_returns_are_looked_for_from_a_quarter_of_the_allowance_on() {
    let mut credits = slots().credits;
    let first =
        (1..=FITS).find(|_| credits.may_have_returns(PEERS[1], LEN) || !credits.charge(PEERS[1], LEN));
    assert_eq!(first, Some(FITS / 4));
}

#[test]
fn a_credit_return_is_due_for_each_quarter_however_it_is_received() {
    for (source, glances) in [(Some(0), true), (Some(0), false), (None, true), (None, false)] {
        let (mut slots, envelope) = (slots(), Envelope::new(bits(0), LEN));
        for count in 1..=FITS / 4 + 1 {
            assert_eq!((slots.deferred.len(), slots.credits.take_consumed(PEERS[1])), (0, None));
            let token = post_recv(&mut slots, source).token();
            glances.then(|| slots.name_sender(token, envelope.bits));
            // SAFETY: it is pending.
            let is_complete = glances && unsafe { slots.complete_received(token, envelope) }.is_some();
            assert_eq!(is_complete, glances && count <= FITS / 4);
            (!is_complete).then(|| slots.finish(token, Outcome::Received(envelope)));
        }
        assert_eq!(
            (&slots.deferred[..], &slots.credits.returns_due[..]),
            (&[Deferred::CreditReturns][..], &PEERS[1..])
        );
        let consumed = [(); 2].map(|()| slots.credits.take_consumed(PEERS[1]));
        assert_eq!(consumed, [Some(((FITS / 4 + 1) * Limits::charge(LEN)) as i64), None]);
    }
}

#[test]
fn a_notice_is_not_refunded_since_it_costs_no_credits() {
    let (mut credits, account) = (slots().credits, Account::new(PEERS[1], true));
    spend_all(&mut credits);
    credits.refund(account, LEN);
    assert_eq!(spend_all(&mut credits).0, 0);
}

#[test]
fn a_send_that_does_not_arrive_is_refunded_and_names_its_cause() {
    let (mut slots, account) = (slots(), Account::new(PEERS[1], false));
    spend_all(&mut slots.credits);
    for (outcome, error, refunds) in [
        (Outcome::Done, None, 0),
        (Outcome::Cancelled, None, 1),
        (Outcome::Failed(Error::Closed.into()), Some(Error::Closed), 1),
        (Outcome::Severed(None), Some(Error::PeerDied(PEERS[1])), 1),
    ] {
        let token = post_send(&mut slots, account).token();
        assert_eq!(slots.requests.slot(token).described_mode(), Mode::Ready);
        slots.finish(token, outcome);
        assert_eq!((slots.requests.pending_sends, spend_all(&mut slots.credits).0), (0, refunds));
        assert_eq!(
            (slots.deferred.drain(..).count(), slots.requests.release(token)),
            (refunds, error.map(Box::new))
        );
    }
    assert_eq!(slots.dead_peers, [PEERS[1]]);
}

#[test]
fn a_wildcard_that_is_severed_names_the_sender_that_it_had_matched() {
    let mut slots = slots();
    let token = post_recv(&mut slots, None).token();
    slots.finish(token, Outcome::Severed(Some(bits(1))));
    assert_eq!(
        (slots.requests.error(token).as_deref(), &slots.dead_peers[..]),
        (Some(&Error::PeerDied(PEERS[0])), &PEERS[..1])
    );
}

#[test]
fn the_inbox_keeps_copies_in_the_order_of_their_arrival() {
    let mut inbox = slots().inbox;
    [[1; 16], [2; 16]].iter().for_each(|bytes| inbox.push(bytes));
    assert!(
        inbox
            .arrivals
            .iter()
            .map(|fragment| fragment.bytes())
            .eq([[1; 16], [2; 16]].iter().map(|bytes| &bytes[..]))
    );
}
