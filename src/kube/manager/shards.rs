//! Divides the keys into shards.

use std::any::Any;
use std::fmt;
use std::hash::Hasher;
use std::sync::Arc;

use fnv::FnvHasher;

use crate::kube::ObjectKey;
use crate::kube::cache::is_namespace_name;
use crate::util::unwind::catch;

/// Each shard costs one write in each retry period, which every replica receives.
const MAX_SHARDS: u16 = 1024;

/// How many shards there are, and which shard each key is in.
///
/// A key's shard comes from a text. Take the 64-bit FNV-1a hash of that text, combine its two halves
/// with exclusive or, and take the remainder of dividing by the number of shards. This never changes,
/// so old and new versions of a program can work side by side.
///
/// ```
/// use deltafifo::kube::ObjectKey;
/// use deltafifo::kube::manager::Shards;
///
/// let shards = Shards::by_namespace(12);
/// let shard_of = |name| shards.of(&ObjectKey::namespaced("shop", name));
/// assert_eq!(shard_of("web"), shard_of("db"));
/// ```
///
/// If a controller's keys are not [`ObjectKey`]s, they are all in the first shard.
#[derive(Clone)]
pub struct Shards {
    count: u16,
    rule: Rule,
}

#[derive(Clone)]
enum Rule {
    Name,
    Namespace,
    Custom(String, Arc<dyn Fn(&ObjectKey) -> String + Send + Sync>),
}

impl Shards {
    /// Divides the keys by `namespace/name`, which spreads them most evenly. `count` must be from 1
    /// to 1,024.
    #[must_use]
    pub fn by_name(count: u16) -> Self {
        Self { count, rule: Rule::Name }
    }

    /// Keeps the keys of one namespace in one shard, so that a replica can
    /// [cache only its own](super::Manager::sharded_cache). A cluster-scoped key goes by its name, so
    /// a Namespace is in the shard of its contents.
    #[must_use]
    pub fn by_namespace(count: u16) -> Self {
        Self { count, rule: Rule::Namespace }
    }

    /// Keeps keys in one shard if `text` returns the same for them. If it panics, the text is empty.
    ///
    /// Replicas compare `name` to see whether they agree, so choose a new one whenever you change the
    /// function. It can have up to 63 lower-case letters, digits and dashes.
    pub fn by(
        count: u16,
        name: &str,
        text: impl Fn(&ObjectKey) -> String + Send + Sync + 'static,
    ) -> Self {
        Self { count, rule: Rule::Custom(name.to_owned(), Arc::new(text)) }
    }

    /// Returns the shard of `key`, counted from zero.
    #[must_use]
    pub fn of(&self, key: &ObjectKey) -> u16 {
        let mut hasher = FnvHasher::default();
        let mut add = |text: &str| hasher.write(text.as_bytes());
        match (&self.rule, key.namespace()) {
            _ if self.count <= 1 => return 0,
            (Rule::Custom(_, text), _) => add(&catch(|| text(key)).unwrap_or_default()),
            (_, None) => add(key.name()),
            (Rule::Namespace, Some(namespace)) => add(namespace),
            (Rule::Name, Some(namespace)) => [namespace, "/", key.name()].into_iter().for_each(add),
        }
        // Ranges of the hash would put `web-1` to `web-9` together, since FNV's last byte hardly
        // changes its top bits.
        let hash = hasher.finish();
        ((hash ^ (hash >> 32)) as u32 % u32::from(self.count)) as u16
    }

    pub(super) fn of_any(&self, key: &dyn Any) -> u16 {
        key.downcast_ref().map_or(0, |key| self.of(key))
    }

    pub(super) fn count(&self) -> u16 {
        self.count
    }

    pub(super) fn keeps_namespaces_whole(&self) -> bool {
        self.count == 1 || matches!(self.rule, Rule::Namespace)
    }

    /// Returns the end of a holder's identity, which tells other replicas about these shards.
    pub(super) fn suffix(&self) -> String {
        if self.count == 1 { String::new() } else { format!("#{}", self.layout()) }
    }

    /// Other versions of this crate compare this text, so it must never change.
    fn layout(&self) -> String {
        let count = self.count;
        match &self.rule {
            Rule::Name => format!("{count} shards by name"),
            Rule::Namespace => format!("{count} shards by namespace"),
            Rule::Custom(name, _) => format!("{count} shards by the function {name}"),
        }
    }

    pub(super) fn check(&self) -> Result<(), String> {
        match &self.rule {
            _ if !(1..=MAX_SHARDS).contains(&self.count) => {
                Err(format!("there can be 1 to {MAX_SHARDS} shards, and not {}", self.count))
            }
            Rule::Custom(name, _) if !is_namespace_name(name) => Err(format!(
                "{name:?} cannot name a shard function: use up to 63 of a-z, 0-9 and '-'"
            )),
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for Shards {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.layout())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_and_the_names_of_layouts_never_change() {
        // The FNV-1a hash of "a" is 0xaf63dc4c8601ec8c.
        let expected = ((0xaf63_dc4c_u32 ^ 0x8601_ec8c) % 1000) as u16;
        assert_eq!(Shards::by_name(1000).of(&ObjectKey::cluster("a")), expected);
        assert_eq!(Shards::by_namespace(1000).of(&ObjectKey::namespaced("a", "b")), expected);
        let (key, by_text) =
            (ObjectKey::namespaced("a", "b"), Shards::by(1000, "v2", ObjectKey::to_string));
        assert_eq!(Shards::by_name(1000).of(&key), by_text.of(&key));
        let suffixes = [Shards::by_name(1), Shards::by_name(2), Shards::by_namespace(3), by_text];
        let expected =
            ["", "#2 shards by name", "#3 shards by namespace", "#1000 shards by the function v2"];
        assert_eq!(suffixes.map(|shards| shards.suffix()), expected);
    }

    #[test]
    fn numbered_names_are_spread_evenly() {
        for count in [2, 4, 12, 16, 64] {
            let (shards, mut sizes) = (Shards::by_name(count), vec![0; count.into()]);
            for n in 0..u32::from(count) * 200 {
                sizes[usize::from(
                    shards.of(&ObjectKey::namespaced("shop", &format!("web-{n}"))),
                )] += 1;
            }
            assert!(sizes.iter().all(|size| (150..250).contains(size)), "{sizes:?}");
        }
    }
}
