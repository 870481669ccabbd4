//! Compresses JSON against a sibling's by walking both in step.
//!
//! Siblings have the same members in the same order, and differ in a few values. LZ4's own compressor
//! would first hash the whole sibling. The result here is an LZ4 block all the same.

use memchr::memchr_iter;

/// The two texts are in step again where this many bytes agree, from a comma on.
const AGREEMENT: usize = 12;
/// How many of the sibling's commas are tried for that, and within how many bytes.
const REACH: usize = 8;
const REACH_BYTES: usize = 4096;
/// A block must end in this many literal bytes.
const TAIL: usize = 5;

/// Appends a block that has `sibling` as its dictionary. Gives up if that needs more than `limit` bytes.
pub(super) fn compress(
    json: &[u8],
    sibling: &[u8],
    limit: usize,
    block: &mut Vec<u8>,
) -> Option<()> {
    let (head, tail) = json.split_at_checked(json.len().checked_sub(TAIL)?)?;
    let (mut ours, mut theirs) = (head, sibling);
    while let Some((at, from)) = next_agreement(ours, theirs, limit.checked_sub(block.len())?) {
        let ((literal, rest), from) = (ours.split_at_checked(at)?, theirs.get(from..)?);
        let length = common_prefix(rest, from);
        let distance = u16::try_from(from.len() + head.len() - rest.len()).ok()?;
        push_sequence(block, literal, length - 4);
        block.extend(distance.to_le_bytes());
        push_excess(block, length - 4);
        (ours, theirs) = (rest.get(length..)?, from.get(length..)?);
    }
    (block.len() + ours.len() + TAIL <= limit).then(|| {
        push_sequence(block, &[ours, tail].concat(), 0);
    })
}

/// Returns the next positions from which the texts agree, if ours is within `limit`.
fn next_agreement(ours: &[u8], theirs: &[u8], limit: usize) -> Option<(usize, usize)> {
    if ours.first_chunk::<AGREEMENT>().is_some_and(|start| theirs.starts_with(start)) {
        return Some((0, 0));
    }
    let commas = memchr_iter(b',', theirs.get(..REACH_BYTES).unwrap_or(theirs)).take(REACH);
    memchr_iter(b',', ours).take_while(|&at| at <= limit).find_map(|at| {
        let (before, after) = ours.split_at_checked(at)?;
        let wanted: &[u8; AGREEMENT] = after.first_chunk()?;
        let agrees = |&from: &usize| theirs.get(from..).is_some_and(|it| it.starts_with(wanted));
        let from = commas.clone().find(agrees)?;
        let earlier = before.iter().rev().zip(theirs.get(..from)?.iter().rev());
        let back = earlier.take_while(|(a, b)| a == b).count();
        Some((at - back, from - back))
    })
}

fn common_prefix(a: &[u8], b: &[u8]) -> usize {
    const STRIDE: usize = 32;

    let strides = a.as_chunks::<STRIDE>().0.iter().zip(b.as_chunks::<STRIDE>().0);
    let equal = STRIDE * strides.take_while(|(a, b)| a == b).count();
    equal + a.iter().zip(b).skip(equal).take_while(|(a, b)| a == b).count()
}

/// Begins one of LZ4's sequences. `copied` is the length of its match, less four.
fn push_sequence(block: &mut Vec<u8>, literal: &[u8], copied: usize) {
    block.push((literal.len().min(15) << 4 | copied.min(15)) as u8);
    push_excess(block, literal.len());
    block.extend(literal);
}

/// Writes the part of a length that does not fit into the four bits at the start of a sequence.
fn push_excess(block: &mut Vec<u8>, length: usize) {
    if let Some(excess) = length.checked_sub(15) {
        block.extend(std::iter::repeat_n(255, excess / 255).chain([(excess % 255) as u8]));
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use lz4_flex::block::decompress_with_dict;

    use super::*;

    /// Returns the size of the block, which must expand to `json`.
    fn size(json: &[u8], sibling: &[u8], limit: usize) -> Option<usize> {
        let mut block = Vec::new();
        compress(json, sibling, limit, &mut block)?;
        assert_eq!(decompress_with_dict(&block, json.len(), sibling).unwrap(), json);
        Some(block.len())
    }

    fn members(rng: &mut Rng, count: usize) -> Vec<String> {
        let mut text =
            |most| (0..rng.usize(12..most)).map(|_| rng.alphanumeric()).collect::<String>();
        (0..count).map(|_| format!(r#""{}":"{}""#, text(20), text(600))).collect()
    }

    #[test]
    fn a_changed_added_or_removed_member_costs_little_more_than_its_own_text() {
        for seed in 0..300 {
            let mut rng = Rng::with_seed(seed);
            let sibling = members(&mut rng, 20);
            let (mut own, mut new) = (sibling.clone(), 0);
            for at in [15, 9, 3] {
                let (removed, added) = (rng.usize(..4), rng.usize(..3));
                let added = members(&mut rng, added);
                new += added.concat().len();
                own.splice(at..at + removed, added);
            }
            let (own, sibling) = (own.join(","), sibling.join(","));
            let size = size(own.as_bytes(), sibling.as_bytes(), usize::MAX).unwrap();
            assert!(size < new + 80, "seed {seed}: {size} for {new}");
        }
    }

    #[test]
    fn any_two_texts_give_a_right_block_or_none() {
        for seed in 0..2000 {
            let mut rng = Rng::with_seed(seed);
            let mut text = || (0..rng.usize(..400)).map(|_| b",aaaaaab"[rng.usize(..8)]).collect();
            let (own, sibling): (Vec<u8>, Vec<u8>) = (text(), text());
            assert_eq!(size(&own, &sibling, usize::MAX).is_some(), own.len() >= TAIL);
            assert_eq!(size(&own, &sibling, TAIL - 1), None);
        }
    }

    #[test]
    fn it_gives_up_on_a_sibling_that_lz4_cannot_reach() {
        let text = vec![b'a'; 65_536];
        assert_eq!(size(&text, &text, usize::MAX), None);
        assert!(size(&text[1..], &text[1..], usize::MAX).unwrap() < 300);
    }
}
