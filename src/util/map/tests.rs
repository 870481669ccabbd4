use super::*;

/// Few distinct hashes, so that keys collide.
fn colliding(key: u32) -> Hashed<u32> {
    Hashed { hash: u64::from(key % 64).wrapping_mul(0x9E37_79B9_7F4A_7C15), key }
}

fn hashed(key: u32) -> Hashed<u32> {
    Hashed { hash: fastrand::Rng::with_seed(key.into()).u64(..), key }
}

#[test]
fn a_sliding_map_agrees_with_a_vector_while_positions_wrap() {
    for seed in 0..40 {
        let (mut rng, start) = (fastrand::Rng::with_seed(seed), u32::MAX - 63);
        let slots = ChunkedArray::starting_at(start);
        let mut map = OrderedMap { slots, start, end: start, ..OrderedMap::default() };
        let mut plain: Vec<u32> = Vec::new();
        for step in 0..1500 {
            let key = rng.u32(..400);
            let known = plain.contains(&key);
            assert_eq!(map.get(colliding(key).as_ref()), known.then_some(&key), "seed {seed}");
            match rng.u32(..if step % 750 < 300 { 24 } else { 12 }) {
                0 => {
                    let first = (!plain.is_empty()).then(|| plain.remove(0));
                    assert_eq!(map.pop_front().map(|(_, key)| key), first, "seed {seed}");
                }
                1..8 if !plain.is_empty() => {
                    let key = plain.remove(rng.usize(..plain.len()));
                    assert_eq!(map.remove(colliding(key).as_ref()).unwrap().1, key);
                }
                _ if !known => {
                    map.push(colliding(key), key);
                    plain.push(key);
                }
                _ => {}
            }
            assert!(map.iter().map(|(_, key)| key).eq(&plain), "seed {seed}");
            assert_eq!((map.len(), map.front()), (plain.len(), plain.first()));
        }
    }
}

impl Grouped for u32 {
    fn group(&self) -> u64 {
        (*self).into()
    }
}

#[test]
fn scans_miss_nothing_and_shared_copies_stay_as_they_were() {
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        // With two groups, each scan has its own.
        let groups = 1 + seed as u32 % 2;
        let mut map = MarkedMap::<u32, u32, u32>::new(groups > 1);
        // Each key with its value, and whether each of two scans has passed it.
        let mut plain: Vec<(u32, u32, [bool; 2])> = Vec::new();
        let mut copy = (map.share(), plain.clone());
        for step in 0..2000 {
            let key = rng.u32(..400);
            let at = plain.iter().position(|entry| entry.0 == key);
            match (rng.u32(..if step % 1000 < 400 { 24 } else { 11 }), at) {
                (0, _) if step % 10 == 0 => copy = (map.share(), plain.clone()),
                (0..4, _) => {
                    let scan = rng.usize(..2);
                    let group = scan as u32 % groups;
                    let next = plain.iter().position(|it| !it.2[scan] && it.0 % groups == group);
                    match map
                        .scan(scan as u64, group.into())
                        .map(|position| map.slots.key(position.0))
                    {
                        Some(Some(seen)) => {
                            assert_eq!(seen.key, plain[next.unwrap()].0, "seed {seed}");
                            plain[next.unwrap()].2[scan] = true;
                        }
                        Some(None) => assert_eq!(groups, 1),
                        None => {
                            assert_eq!(next, None, "seed {seed}");
                            map.end_scan(scan as u64);
                            plain.iter_mut().for_each(|entry| entry.2[scan] = false);
                        }
                    }
                }
                (4..9, _) if !plain.is_empty() => {
                    let (key, value, _) = plain.remove(rng.usize(..plain.len()));
                    assert_eq!(
                        map.remove(colliding(key).as_ref()).unwrap().1,
                        (value, key % groups)
                    );
                }
                (_, Some(at)) => {
                    let position = map.position_in_sequence(colliding(key).as_ref()).unwrap();
                    (*map.entry_mut(position).unwrap().0, plain[at].1) = (step, step);
                }
                (_, None) => {
                    map.push(colliding(key), (step, key % groups));
                    plain.push((key, step, [false; 2]));
                }
            }
            for (map, plain) in [(&map.share(), &plain), (&copy.0, &copy.1)] {
                let entries = map.iter().map(|(key, &value)| (key.key, value));
                assert!(entries.eq(plain.iter().map(|entry| (entry.0, entry.1))), "seed {seed}");
                let value = plain.iter().find(|entry| entry.0 == key).map(|entry| &entry.1);
                assert_eq!(map.get(colliding(key).as_ref()), value, "seed {seed}");
            }
        }
    }
}

#[test]
fn no_step_of_growing_or_shrinking_touches_more_than_one_small_table() {
    const KEYS: u32 = 100_000;
    let mut map = OrderedMap::default();
    for key in 0..KEYS {
        map.push(hashed(key), key);
        assert!(key % 100 != 0 || map.table.largest_table() <= 1792);
    }
    for key in (1..KEYS).filter(|key| key % 1000 != 0) {
        assert_eq!(map.remove(hashed(key).as_ref()).map(|(_, key)| key), Some(key));
        assert!(map.span() <= 4 * map.len + 32, "{} positions for {}", map.span(), map.len);
    }
    assert!(map.iter().map(|(_, &key)| key).eq((0..KEYS).step_by(1000)));
    assert_eq!(map.table.largest_table(), 100, "the tables have merged");
}

#[test]
fn keys_in_sequence_are_found_without_the_table() {
    let mut map = SharedMap::default();
    (0..2 * SHORT).for_each(|key| map.push(hashed(key), ()));
    map.position_in_sequence(hashed(1).as_ref()).unwrap();
    map.table = PositionTable::Empty;
    assert!(map.position_in_sequence(hashed(0).as_ref()).is_none());
    assert!(map.position_in_sequence(hashed(2).as_ref()).is_some());
}

#[test]
fn a_chunked_array_keeps_an_item_wherever_it_is_put() {
    let (mut array, positions) = (ChunkedArray::<_>::default(), [5, 1000, u32::MAX - 1000, 500]);
    positions.into_iter().for_each(|position| array.put(position, position));
    array.trim(200, 300);
    assert_eq!(positions.map(|position| array.take(position)), positions.map(Some));
}

#[test]
#[should_panic = "two entries have one position"]
fn a_chunked_array_never_overwrites_an_item() {
    let mut array = ChunkedArray::<_>::default();
    array.put(5, ());
    array.put(5, ());
}
