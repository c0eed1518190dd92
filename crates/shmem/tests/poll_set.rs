//! Which rings are polled.

use shmem::{Connection, Frame, INLINE_KIND, PollSet, Segment};

const SENDERS: usize = 40;

fn push(connection: &mut Connection) {
    // SAFETY: the frame has no data.
    assert!(unsafe { connection.producer.push_inline(Frame { kind: INLINE_KIND, ..Frame::default() }, &0) });
}

/// One poll. Gives how many frames it found.
fn poll(rings: &mut PollSet<()>) -> usize {
    if rings.is_stale() {
        rings.update(&mut drop);
    }
    let with_input = rings.polled().iter_mut().filter(|ring| ring.consumer.has_input());
    // SAFETY: it has input.
    with_input.map(|ring| ring.consumer.consume(unsafe { ring.consumer.peek() })).count()
}

/// Every sender has spoken once, and has been silent for long since.
fn gone_quiet() -> (PollSet<()>, Vec<Connection>) {
    let mut rings = PollSet::new(Segment::create(SENDERS).unwrap());
    let address = rings.segment().address();
    let mut senders =
        Vec::from_iter((0..SENDERS).map(|_| Connection::open(address, address).unwrap().unwrap()));
    senders.iter_mut().for_each(push);
    assert_eq!((poll(&mut rings), rings.polled().len()), (SENDERS, SENDERS));
    assert_eq!(((0..1000).map(|_| poll(&mut rings)).sum::<usize>(), rings.polled().len()), (0, 3));
    (rings, senders)
}

#[test]
fn a_silent_ring_is_not_polled_and_its_next_frame_is_found_at_once() {
    let (mut rings, mut senders) = gone_quiet();
    for sender in &mut senders {
        push(sender);
        sender.ring_doorbell();
        assert_eq!(poll(&mut rings), 1);
    }
}

#[test]
fn a_frame_whose_knock_was_missed_is_found_by_a_sweep_and_before_a_sleep() {
    let (mut rings, mut senders) = gone_quiet();
    push(&mut senders[0]);
    assert!((0..3000).position(|_| poll(&mut rings) == 1).is_some_and(|polls| polls > 0));
    assert!(!rings.has_input());
    push(&mut senders[1]);
    assert!(rings.has_input() && poll(&mut rings) == 1);
}
