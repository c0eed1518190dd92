//! The two queues of a matcher, each searched in constant time at any depth.
//!
//! Both keep their items in arrival order and try the oldest first, so a program that receives in
//! order hashes nothing. Only a search that gets past the head pays to index what is new since the
//! last such search: there is one hash chain for each distinct ignore mask and masked value.

mod chains;
mod list;
mod posted;
mod unexpected;

pub use list::NodeId;
pub use posted::Posted;
pub use unexpected::Unexpected;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Criteria, Process};

    fn criteria(random: &mut fastrand::Rng) -> Criteria {
        let source = (random.u8(..4) == 0).then(|| Process(random.u32(..2)));
        Criteria { bits: random.u64(..64), ignore: [0, 0, 0o7, 0o70, !0][random.usize(..5)], source }
    }

    #[test]
    fn posted_agrees_with_a_linear_search() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut queue, mut model) = (Posted::default(), Vec::new());
        for serial in 0..200_000 {
            // The depth rises and falls, so that both the short and the indexed search run.
            if random.u8(..10) < [3, 6][serial / 5000 % 2] {
                let wanted = criteria(&mut random);
                model.push((queue.push(wanted, serial), wanted, serial));
            } else if random.u8(..8) == 0 && !model.is_empty() {
                let (node, _, serial) = model.remove(random.usize(..model.len()));
                assert_eq!(queue.remove(node), serial);
            } else {
                let (from, bits) = (Process(random.u32(..2)), random.u64(..64));
                let expected = model.iter().position(|(_, wanted, _)| wanted.accepts(from, bits));
                let found = queue.find(from, bits).map(|node| queue.remove(node));
                assert_eq!(found, expected.map(|index| model.remove(index).2));
            }
        }
    }

    #[test]
    fn unexpected_agrees_with_a_linear_search() {
        let mut random = fastrand::Rng::with_seed(2);
        let (mut queue, mut model) = (Unexpected::default(), Vec::new());
        for serial in 0..200_000 {
            if random.u8(..10) < [3, 6][serial / 5000 % 2] {
                let (from, bits) = (Process(random.u32(..2)), random.u64(..64));
                queue.push(from, bits, serial);
                model.push((from, bits, serial));
            } else {
                let wanted = criteria(&mut random);
                let expected = model.iter().position(|&(from, bits, _)| wanted.accepts(from, bits));
                let found = queue.find(&wanted, |_| true).map(|node| queue.remove(node));
                assert_eq!(found, expected.map(|index| model.remove(index).2));
            }
        }
    }
}
