//! Identities and versions, reduced to twelve bytes.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroU32;
use std::sync::LazyLock;

use siphasher::sip128::SipHasher13;

/// An object's identity or version. Tokens can be compared for equality, but have no order.
///
/// The identity and version functions of a store return anything that converts into a token: a
/// string, bytes, an integer, or an `Option` of one. `None` and an empty string mean that the
/// object has no identity or version. A closure cannot return a borrow of its argument, so convert
/// inside the closure to avoid a clone:
///
/// ```
/// use deltafifo::{Store, Token};
///
/// struct Pod { name: String, uid: Option<String>, generation: u64 }
///
/// let pods = Store::keyed_by(|pod: &Pod| pod.name.clone())
///     .identity(|pod| Token::from(&pod.uid))
///     .version(|pod| pod.generation)
///     .build();
/// ```
///
/// Integers of up to 64 bits, and other values of up to 11 bytes, are stored exactly. A longer
/// value is stored as 88 bits of its SipHash, with a key that is random for each process. The
/// chance that two different values compare equal is therefore 2⁻⁸⁸, even if an attacker chose
/// them.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(Rust, packed(4))]
pub struct Token(u64, NonZeroU32);

/// The last byte of a token is either the length of a short value (up to `SHORT`) or a tag below.
const SHORT: usize = 11;
const DIGEST: u32 = 12;
const NATURAL: u32 = 13;
const NEGATIVE: u32 = 14;

/// A token as a value that can be sorted, in an order that means nothing.
pub(crate) type TokenBits = (u64, NonZeroU32);

impl Token {
    pub(crate) const NONE: Self = Self(0, NonZeroU32::MIN);

    pub(crate) fn bits(self) -> TokenBits {
        (self.0, self.1)
    }

    #[inline]
    fn tagged(low: u64, high: u64, tag: u32) -> Self {
        let last = (high as u32 & (u32::MAX >> 8)) | (tag << 24);
        // Being non-zero, it lets an `Option` of a stored object take no more room than the object.
        Self(low, NonZeroU32::MIN.saturating_add(last))
    }

    #[inline]
    pub(crate) fn is_some(self) -> bool {
        self != Self::NONE
    }

    /// Returns `true` if the identities can belong to one object. A missing identity matches any.
    #[inline]
    pub(crate) fn matches(self, other: Self) -> bool {
        self == other || !self.is_some() || !other.is_some()
    }
}

impl From<&[u8]> for Token {
    #[inline]
    fn from(bytes: &[u8]) -> Self {
        static HASHER: LazyLock<SipHasher13> = LazyLock::new(|| {
            let random = RandomState::new();
            SipHasher13::new_with_keys(random.hash_one(0), random.hash_one(1))
        });

        if bytes.len() > SHORT {
            let digest = HASHER.hash(bytes);
            return Self::tagged(digest.h1, digest.h2, DIGEST);
        }
        let pack = |bytes: &[u8]| bytes.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
        match bytes.split_first_chunk() {
            Some((low, high)) => {
                Self::tagged(u64::from_le_bytes(*low), pack(high), bytes.len() as u32)
            }
            None => Self::tagged(pack(bytes), 0, bytes.len() as u32),
        }
    }
}

macro_rules! from_bytes {
    ($($source:ty),*) => {$(
        impl From<$source> for Token {
            #[inline]
            fn from(value: $source) -> Self {
                Self::from(AsRef::<[u8]>::as_ref(&value))
            }
        }
    )*};
}

from_bytes!(&str, String, &String, Vec<u8>, &Vec<u8>);

macro_rules! from_integers {
    ($($source:ty),*) => {$(
        impl From<$source> for Token {
            #[inline]
            fn from(value: $source) -> Self {
                let value = value as i128;
                Self::tagged(value as u64, 0, if value < 0 { NEGATIVE } else { NATURAL })
            }
        }
    )*};
}

from_integers!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize);

/// Converts the integer as an array of sixteen bytes, which suits a UUID.
impl From<u128> for Token {
    fn from(value: u128) -> Self {
        Self::from(value.to_be_bytes())
    }
}

impl<const N: usize> From<[u8; N]> for Token {
    fn from(bytes: [u8; N]) -> Self {
        Self::from(bytes.as_slice())
    }
}

impl<V: Into<Token>> From<Option<V>> for Token {
    fn from(value: Option<V>) -> Self {
        value.map_or(Self::NONE, Into::into)
    }
}

impl From<&Option<String>> for Token {
    #[inline]
    fn from(value: &Option<String>) -> Self {
        Self::from(value.as_deref())
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_some() { "Token(..)" } else { "Token(none)" })
    }
}
