//! Turns any bytes into valid JSON with the members that the types read. Mutating text seldom gets
//! that far.

use arbitrary::Unstructured;

const NAMES: &[&[u8]] = &[
    b"a",
    b"b",
    b"c",
    b"d",
    b"e",
    b"f",
    b"1",
    b"true",
    b"\\u0061",
    b"\xE9",
    b"metadata",
    b"managedFields",
];

const SCALARS: &[&[u8]] = &[
    b"null",
    b"true",
    b"0",
    b"7",
    b"256",
    b"-1",
    b"0.5",
    b"1e999",
    b"18446744073709551616",
    br#""""#,
    br#""a""#,
    br#""b""#,
    br#""]},""#,
    br#""\"\\""#,
    br#""\ud800""#,
    b"\"\xC3\xA9\"",
    b"\"caf\xE9\"",
];

/// Returns one document on each line.
pub(crate) fn lines(choices: &mut Unstructured<'_>) -> Vec<u8> {
    let mut text = Vec::new();
    while !choices.is_empty() {
        write_value(&mut text, choices, 6);
        text.push(b'\n');
    }
    text
}

fn write_value(text: &mut Vec<u8>, choices: &mut Unstructured<'_>, depth: u8) {
    let choice: u8 = choices.arbitrary().unwrap_or_default();
    let (shape, length, space) = (choice & 3, choice >> 2 & 3, choice >> 7 == 1);
    let pick = |choices: &mut Unstructured<'_>, all| *choices.choose::<&[u8]>(all).unwrap();
    text.extend(space.then_some(b' '));
    if shape == 0 || depth == 0 {
        text.extend(pick(choices, SCALARS));
    } else {
        let is_object = shape > 1;
        text.push(if is_object { b'{' } else { b'[' });
        for position in 0..length {
            text.extend((position > 0).then_some(b','));
            if is_object {
                text.extend([b"\"", pick(choices, NAMES), b"\":"].concat());
            }
            write_value(text, choices, depth - 1);
        }
        text.push(if is_object { b'}' } else { b']' });
    }
    text.extend(space.then_some(b' '));
}
