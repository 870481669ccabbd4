//! Finds the end of a JSON value without parsing it.
//!
//! Most of an object's bytes are in fields that a slim type does not read, so this sets its speed.

use wide::u8x16;

/// How many bytes are examined at once. Each has one bit in a `u64` mask, the first the lowest.
const BLOCK: usize = 64;

/// The length of the value at the start of `json`, or `None` if there is none or it may go on.
#[inline]
pub(super) fn value_len(json: &[u8]) -> Option<usize> {
    match json.first()? {
        b'{' => container_len(json, b'{', b'}'),
        b'[' => container_len(json, b'[', b']'),
        b'"' => string_len(json),
        _ => json.iter().position(|byte| b",]}".contains(byte)).filter(|&length| length > 0),
    }
}

#[inline]
fn string_len(json: &[u8]) -> Option<usize> {
    let mut length = 1;
    loop {
        length += memchr::memchr2(b'"', b'\\', json.get(length..)?)?;
        match json.get(length)? {
            b'"' => return Some(length + 1),
            _ => length += 2,
        }
    }
}

/// Brackets nest, so counting one kind is enough.
fn container_len(json: &[u8], open: u8, close: u8) -> Option<usize> {
    let (mut strings, mut depth) = (Strings::default(), 0_usize);
    let mut end_in = |block: &[u8; BLOCK]| {
        let outside = !strings.mask(find(block, b'"'), find(block, b'\\'));
        let opens = find(block, open);
        let mut brackets = (opens | find(block, close)) & outside;
        while brackets != 0 {
            let position = brackets.trailing_zeros();
            depth = if opens >> position & 1 == 1 { depth + 1 } else { depth - 1 };
            if depth == 0 {
                return Some(position as usize + 1);
            }
            brackets &= brackets - 1;
        }
        None
    };
    let (blocks, tail) = json.as_chunks::<BLOCK>();
    let mut padded = [b' '; BLOCK];
    for n in 0..=blocks.len() {
        let block = blocks.get(n).unwrap_or_else(|| {
            padded.iter_mut().zip(tail).for_each(|(to, from)| *to = *from);
            &padded
        });
        if let Some(end) = end_in(block) {
            return Some(n * BLOCK + end);
        }
    }
    None
}

/// The mask of the bytes that equal `byte`.
#[inline]
fn find(block: &[u8; BLOCK], byte: u8) -> u64 {
    block.as_chunks().0.iter().rev().fold(0, |mask, &lanes| {
        mask << 16 | u64::from(u8x16::from_array(lanes).simd_eq(u8x16::splat(byte)).to_bitmask())
    })
}

/// What one block of a text has to know about the strings in those before it.
#[derive(Default)]
struct Strings {
    is_open: bool,
    ends_in_backslash: bool,
}

impl Strings {
    /// The mask of the next block's bytes that are in a string.
    #[inline]
    fn mask(&mut self, quotes: u64, backslashes: u64) -> u64 {
        let mut escaped = u64::from(std::mem::take(&mut self.ends_in_backslash));
        let mut escapes = backslashes & !escaped;
        while escapes != 0 {
            let first = escapes & escapes.wrapping_neg();
            self.ends_in_backslash = first >> 63 == 1;
            escaped |= first << 1;
            escapes &= !(first | escaped);
        }
        // A byte is in a string if the number of quotes up to it is odd. Each round doubles how far
        // back that count reaches.
        let mut inside = (quotes & !escaped) ^ u64::from(self.is_open);
        for distance in [1, 2, 4, 8, 16, 32] {
            inside ^= inside << distance;
        }
        self.is_open = inside >> 63 == 1;
        inside
    }
}
