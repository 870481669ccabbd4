//! The canonical form of a quantity, such as `500m` for `0.5`. The crates for quantities do arithmetic,
//! and print other forms.

use serde_json::Value;

/// Each suffix is a thousand times the one before, and each binary one 1,024 times.
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const NANOS: u128 = 1_000_000_000;

/// Returns `None` if `value` is no quantity, or is absurdly large.
pub(super) fn canonical(value: &Value) -> Option<String> {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let (sign, unsigned) = match text.strip_prefix('-') {
        Some(unsigned) => ("-", unsigned),
        None => ("", text.strip_prefix('+').unwrap_or(&text)),
    };
    let suffix = unsigned.trim_start_matches(|it: char| it.is_ascii_digit() || it == '.');
    let number = unsigned.strip_suffix(suffix)?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = [whole, fraction].concat().parse().ok()?;

    let position = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix);
    let (decimal, binary) = (position(&DECIMAL), position(&BINARY).filter(|&power| power > 0));
    let (digits, exponent) = match (decimal, binary) {
        (Some(power), _) => (digits, 3 * power as i64 - 9),
        (_, Some(power)) => (digits.checked_mul(1 << (10 * power))?, 0),
        _ => (digits, suffix.strip_prefix(['e', 'E'])?.parse::<i16>().ok()?.into()),
    };
    let shift = exponent + 9 - fraction.len() as i64;
    let factor = 10_u128.checked_pow(shift.unsigned_abs() as u32)?;
    let nanos = if shift < 0 { digits.div_ceil(factor) } else { digits.checked_mul(factor)? };

    let reduced = |mut amount: u128, base: u128, largest: usize| {
        let mut power = 0;
        while amount.is_multiple_of(base) && power < largest {
            (amount, power) = (amount / base, power + 1);
        }
        (amount, power)
    };
    if nanos == 0 {
        return Some("0".to_owned());
    } else if binary.is_some() && nanos >= 1024 * NANOS && nanos.is_multiple_of(NANOS) {
        let (amount, power) = reduced(nanos / NANOS, 1024, BINARY.len() - 1);
        return Some(format!("{sign}{amount}{}", BINARY.get(power)?));
    }
    let (amount, power) = reduced(nanos, 1000, DECIMAL.len() - 1);
    Some(match (decimal.or(binary), 3 * power as i64 - 9) {
        (None, exponent) if exponent != 0 => format!("{sign}{amount}e{exponent}"),
        _ => format!("{sign}{amount}{}", DECIMAL.get(power)?),
    })
}
