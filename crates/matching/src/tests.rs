//! Both queues against a linear search, under random operations.

use fastrand::Rng;

use crate::{Criteria, NodeId, Posted, Unexpected};

const STEPS: usize = 40_000;

fn criteria(random: &mut Rng) -> Criteria<u8> {
    let source = (random.u8(..4) == 0).then(|| random.u8(..2));
    Criteria { bits: random.u64(..64), ignore: [0, 0, 0o7, 0o70, !0][random.usize(..5)], source }
}

/// The rule of matching, written without the code under test.
fn accepts(wanted: &Criteria<u8>, from: u8, bits: u64) -> bool {
    wanted.bits | wanted.ignore == bits | wanted.ignore && [None, Some(from)].contains(&wanted.source)
}

/// The depth rises and falls, so that both the scan of the head and the indexed search run.
fn adds(random: &mut Rng, step: usize) -> bool {
    random.u8(..10) < [2, 6][step / 2000 % 2]
}

#[test]
fn posted_agrees_with_a_linear_search() {
    let mut random = Rng::with_seed(1);
    let (mut queue, mut model) = (Posted::default(), Vec::<(NodeId, Criteria<u8>, usize)>::new());
    let (mut reserved, mut deepest) = (Vec::new(), 0);
    for step in 0..STEPS {
        let (from, bits) = (random.u8(..2), random.u64(..64));
        let oldest = model.iter().position(|(_, wanted, _)| accepts(wanted, from, bits));
        assert_eq!(queue.is_empty(), model.is_empty());
        assert_eq!(queue.first_if(from, bits).copied(), oldest.filter(|&at| at == 0).map(|_| model[0].2));
        if adds(&mut random, step) {
            assert_eq!(queue.has_room(), model.len() + reserved.len() < deepest);
            let wanted = criteria(&mut random);
            model.push((queue.push(wanted, step), wanted, step));
            deepest = deepest.max(model.len() + reserved.len());
            assert!(!reserved.contains(&model[model.len() - 1].0), "a reserved node has been reused");
        } else if random.u8(..8) == 0 && !model.is_empty() {
            let (node, _, item) = model.remove(random.usize(..model.len()));
            assert!(queue.contains(node) && *queue.item(node) == item);
            if random.bool() {
                assert_eq!(queue.remove(node), item);
            } else {
                queue.remove_reserving(node);
                reserved.push(node);
            }
            assert!(!queue.contains(node));
        } else if let Some(node) = reserved.pop_if(|_| random.u8(..8) == 0) {
            queue.release(node);
        } else {
            let popped = queue.pop_if(from, bits, |&item| Some(item));
            let found = popped.or_else(|| queue.find(from, bits).map(|node| queue.remove(node)));
            assert_eq!(found, oldest.map(|at| model.remove(at).2));
        }
    }
}

#[test]
fn receives_that_match_in_order_take_the_fast_path_even_after_a_deep_search() {
    let (mut queue, exactly) = (Posted::default(), |bits| Criteria { bits, ..Criteria::default() });
    (0..8).for_each(|bits| _ = queue.push(exactly(bits), bits));
    for bits in (0..8).rev() {
        assert_eq!(queue.find(0_u8, bits).map(|node| queue.remove(node)), Some(bits));
    }
    for bits in 0..3 {
        queue.push(exactly(bits), bits);
        assert_eq!(queue.pop_if(0, bits, |_| None::<u64>), None);
        assert_eq!(queue.pop_if(0, bits, |&item| Some(item)), Some(bits));
    }
}

#[test]
fn items_that_their_caller_numbers_match_in_the_order_of_their_arrival() {
    let mut queue = Posted::default();
    for node in [40, 3, 0, 17, 9, 100, 5] {
        queue.push_at(NodeId(node), Criteria { bits: u64::from(node % 2), ..Criteria::default() }, node);
    }
    assert!(queue.contains(NodeId(17)) && !queue.contains(NodeId(16)) && queue.remove(NodeId(17)) == 17);
    assert_eq!(queue.find((), 2), None);
    queue.push_at(NodeId(17), Criteria { bits: 1, ..Criteria::default() }, 17);
    assert!(std::iter::from_fn(|| queue.find((), 1).map(|node| queue.remove(node))).eq([3, 9, 5, 17]));
}

#[test]
fn unexpected_agrees_with_a_linear_search() {
    let mut random = Rng::with_seed(2);
    let (mut queue, mut model, mut claimed) = (Unexpected::default(), Vec::new(), Vec::new());
    for step in 0..STEPS {
        if adds(&mut random, step) {
            let (from, bits) = (random.u8(..2), random.u64(..64));
            let node = queue.push(from, bits, step);
            assert_eq!(*queue.item(node), step);
            model.push((from, bits, step));
        } else if let Some((node, item)) = claimed.pop_if(|_| random.u8(..8) == 0) {
            assert_eq!(*queue.item(node), item, "a reserved node has been reused");
            queue.release(node);
        } else {
            let (wanted, skipped) = (criteria(&mut random), random.usize(..8));
            let is_wanted = |item: &usize| item % 8 != skipped;
            let oldest =
                model.iter().position(|(from, bits, item)| accepts(&wanted, *from, *bits) && is_wanted(item));
            let popped = queue.pop_if(&wanted, |&item| Some(item).filter(is_wanted));
            let found = popped.or_else(|| {
                let node = queue.find(&wanted, is_wanted)?;
                if random.u8(..8) > 0 {
                    return Some(queue.remove(node));
                }
                queue.remove_reserving(node);
                claimed.push((node, *queue.item(node)));
                Some(*queue.item(node))
            });
            assert_eq!(found, oldest.map(|at| model.remove(at).2));
        }
        assert_eq!(queue.is_empty(), model.is_empty());
        assert!(step % 100 != 0 || queue.iter().eq(model.iter().map(|(.., item)| item)));
    }
    let oldest = queue.find(&Criteria::ALL, |_| true).map(|node| queue.remove(node));
    assert_eq!(oldest, Some(model[0].2));
}
