//! What one replica must run and tell the others, written as plainly as the rules allow.

use std::collections::BTreeMap;

pub(super) type Key = u8;
pub(super) type Uid = u32;

pub(super) const KEYS: Key = 4;
pub(super) const SHARDS: usize = 2;
/// For how many steps a deletion is remembered while another replica owns its shard.
pub(super) const TTL: u32 = 10;

/// Keys that may have no object, each with the objects whose clean-ups are certainly owed.
pub(super) type CleanUps = BTreeMap<Key, Vec<Uid>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Job {
    Handle(Uid),
    CleanUp(Uid),
    /// There is no object, and this replica has not seen the one that there may have been.
    Absent,
}

#[derive(Clone, Copy)]
struct Gone {
    uid: Uid,
    was_seen: bool,
    is_owed: bool,
    age: u32,
}

#[derive(Default)]
pub(super) struct KeyState {
    pub(super) object: Option<Uid>,
    gone: Vec<Gone>,
    is_due: bool,
    /// The job, and the object that it cleans up.
    pub(super) running: Option<(Job, Option<Uid>)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Tenure {
    #[default]
    None,
    Held,
    Draining,
}

#[derive(Default)]
pub(super) struct ShardState {
    pub(super) tenure: Tenure,
    pub(super) is_owned_elsewhere: bool,
    /// Whether the store has caught up since the last takeover or resume.
    is_fresh: bool,
    /// Whether it has caught up since another replica last had the shard.
    is_sure: bool,
    /// Whether it has not caught up since the shard was let go.
    is_forwarding: bool,
}

/// What the last step has told other replicas.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Told {
    pub(super) handed_over: [Option<CleanUps>; SHARDS],
    pub(super) clean_ups: CleanUps,
    pub(super) triggers: Vec<Key>,
}

#[derive(Default)]
pub(super) struct Reference {
    pub(super) keys: [KeyState; KEYS as usize],
    pub(super) shards: [ShardState; SHARDS],
    pub(super) is_paused: bool,
    pub(super) told: Told,
    /// How often a remembered deletion was dropped because of a successor.
    pub(super) spared: usize,
}

pub(super) fn shard_of(key: Key) -> usize {
    usize::from(key) % SHARDS
}

fn keys_of(shard: usize) -> impl Iterator<Item = Key> {
    (0..KEYS).filter(move |&key| shard_of(key) == shard)
}

impl Reference {
    /// Changes the key's object, before the store catches up.
    pub(super) fn write(&mut self, key: Key, new: Option<Uid>) {
        let (state, shard) = (&mut self.keys[usize::from(key)], &self.shards[shard_of(key)]);
        let old = std::mem::replace(&mut state.object, new);
        if let Some(uid) = old.filter(|_| old != new) {
            state.gone.push(Gone { uid, was_seen: true, is_owed: shard.is_sure, age: 0 });
            if shard.tenure == Tenure::None && (shard.is_forwarding || !shard.is_owned_elsewhere) {
                self.told.clean_ups.insert(key, Vec::new());
            }
        }
        state.is_due |= shard.tenure != Tenure::None && old.or(new).is_some();
    }

    pub(super) fn catch_up(&mut self) {
        for shard in &mut self.shards {
            shard.is_sure |= shard.tenure != Tenure::None || shard.is_forwarding;
            (shard.is_fresh, shard.is_forwarding) = (true, false);
        }
    }

    pub(super) fn trigger(&mut self, key: Key) {
        match self.shards[shard_of(key)].tenure {
            Tenure::None => self.told.triggers.push(key),
            Tenure::Held | Tenure::Draining => self.keys[usize::from(key)].is_due = true,
        }
    }

    pub(super) fn resume(&mut self) {
        if std::mem::take(&mut self.is_paused) {
            self.shards.iter_mut().for_each(|shard| shard.is_fresh = false);
        }
    }

    /// Returns the objects that this replica remembers as deleted.
    pub(super) fn remembered(&self, key: Key) -> Vec<Uid> {
        self.keys[usize::from(key)].gone.iter().map(|gone| gone.uid).collect()
    }

    /// `was_ours` says that no other replica has had the shard since this one.
    pub(super) fn take_over(&mut self, number: usize, was_ours: bool, named: &CleanUps) {
        let shard = &mut self.shards[number];
        (shard.tenure, shard.is_fresh, shard.is_forwarding) = (Tenure::Held, false, false);
        shard.is_sure &= was_ours;
        for key in keys_of(number) {
            let (state, owed) = (&mut self.keys[usize::from(key)], named.get(&key));
            state.is_due = state.object.is_some() || !state.gone.is_empty() || owed.is_some();
            state.gone.iter_mut().for_each(|gone| gone.is_owed &= was_ours);
            let Some(&uid) = owed.and_then(|uids| uids.first()) else { continue };
            match state.gone.iter().position(|gone| gone.uid == uid) {
                Some(oldest) => state.gone[oldest..].iter_mut().for_each(|it| it.is_owed = true),
                None => state.gone.push(Gone { uid, was_seen: false, is_owed: true, age: TTL }),
            }
        }
    }

    /// Ends a term at once. Nobody can rely on what this replica then says.
    pub(super) fn lose(&mut self, shard: usize) {
        let left = self.let_go(shard);
        self.told.clean_ups.extend(left.into_keys().map(|key| (key, Vec::new())));
    }

    pub(super) fn finish(&mut self, key: Key, has_succeeded: bool) {
        let state = &mut self.keys[usize::from(key)];
        let Some((_, cleaned)) = state.running.take() else { return };
        state.gone.retain(|gone| !has_succeeded || Some(gone.uid) != cleaned);
        let has_more = cleaned.is_some() && (state.object.is_some() || !state.gone.is_empty());
        state.is_due |= has_more || !has_succeeded;
    }

    pub(super) fn tick(&mut self) {
        for (key, state) in (0..).zip(&mut self.keys) {
            let shard = &self.shards[shard_of(key)];
            let is_attended = shard.tenure == Tenure::None && shard.is_owned_elsewhere;
            state.gone.iter_mut().for_each(|gone| gone.age += 1);
            state.gone.retain(|gone| !is_attended || gone.age < TTL);
        }
    }

    /// Starts each run that may start, and lets go of each shard that has drained.
    pub(super) fn settle(&mut self) {
        for number in 0..SHARDS {
            let is_idle = keys_of(number).all(|key| self.keys[usize::from(key)].running.is_none());
            match self.shards[number].tenure {
                Tenure::Draining if is_idle => {
                    self.told.handed_over[number] = Some(self.let_go(number));
                }
                Tenure::Held if self.shards[number].is_fresh && !self.is_paused => {
                    keys_of(number).for_each(|key| self.start(key));
                }
                _ => {}
            }
        }
    }

    fn start(&mut self, key: Key) {
        let state = &mut self.keys[usize::from(key)];
        if state.running.is_some() || !std::mem::take(&mut state.is_due) {
            return;
        }
        let (newest, before) =
            (state.object.or(state.gone.last().map(|it| it.uid)), state.gone.len());
        state.gone.retain(|gone| gone.is_owed || Some(gone.uid) == newest);
        self.spared += before - state.gone.len();
        state.running = Some(match state.gone.first_mut() {
            Some(gone) => {
                gone.is_owed = true;
                (if gone.was_seen { Job::CleanUp(gone.uid) } else { Job::Absent }, Some(gone.uid))
            }
            None => (state.object.map_or(Job::Absent, Job::Handle), None),
        });
    }

    fn let_go(&mut self, number: usize) -> CleanUps {
        let (shard, mut left) = (&mut self.shards[number], CleanUps::new());
        (shard.tenure, shard.is_forwarding) = (Tenure::None, true);
        for key in keys_of(number) {
            let state = &mut self.keys[usize::from(key)];
            let owed = Vec::from_iter(state.gone.iter().filter(|it| it.is_owed).map(|it| it.uid));
            let has_work = state.is_due || state.running.is_some() || !state.gone.is_empty();
            if !owed.is_empty() || (state.object.is_none() && has_work) {
                left.insert(key, owed);
            }
            (state.is_due, state.running) = (false, None);
        }
        left
    }
}
