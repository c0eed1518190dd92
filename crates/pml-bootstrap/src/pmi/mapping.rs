//! `PMI_process_mapping`: the node of every rank, in one value.
//!
//! `(vector,(0,4,2),(4,1,3))` deals two ranks to each of nodes 0 to 3, and three to node 4. It repeats if there are more ranks.

#![forbid(unsafe_code)]

/// By rank. `None` if it is malformed.
pub(super) fn nodes(mapping: &str, size: u32) -> Option<Vec<u32>> {
    let block = |text: &str| {
        let numbers: Vec<u32> = text.split(',').map(str::parse).collect::<Result<_, _>>().ok()?;
        let [first, nodes @ 1..=u32::MAX, each @ 1..=u32::MAX] = numbers[..] else { return None };
        Some(
            (first..first.checked_add(nodes)?).flat_map(move |node| std::iter::repeat_n(node, each as usize)),
        )
    };
    let blocks = mapping.strip_prefix("(vector,(")?.strip_suffix("))")?.split("),(");
    let blocks: Vec<_> = blocks.map(block).collect::<Option<_>>()?;
    Some(blocks.into_iter().flatten().cycle().take(size as usize).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_follow_each_other_and_repeat() {
        assert_eq!(nodes("(vector,(0,2,2),(2,1,1))", 7).unwrap(), [0, 0, 1, 1, 2, 0, 0]);
        assert_eq!(nodes("(vector,(0,3,1))", 4).unwrap(), [0, 1, 2, 0]);
        assert_eq!(nodes("(vector,(0,4000000000,4000000000))", 2).unwrap(), [0, 0]);
        for malformed in [
            "",
            "(vector,())",
            "(vector,(0,0,1))",
            "(vector,(0,1))",
            "(vector,(4294967295,2,1))",
            "(vector,(0,1,1)",
        ] {
            assert_eq!(nodes(malformed, 4), None, "{malformed}");
        }
    }
}
