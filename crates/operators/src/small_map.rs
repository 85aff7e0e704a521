//! An ordered map for state that is tiny for most keys and huge for a few.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::ops::Bound;

/// Up to here, shifting a vector's tail costs less than a tree's nodes do.
const FEW: usize = 128;

#[derive(Clone, Debug)]
pub enum SmallMap<K, V> {
    Few(Vec<(K, V)>),
    #[expect(clippy::box_collection, reason = "boxed, the map is no larger than its vector")]
    Many(Box<BTreeMap<K, V>>),
}

impl<K, V> Default for SmallMap<K, V> {
    fn default() -> Self {
        Self::Few(Vec::new())
    }
}

impl<K: Ord, V> SmallMap<K, V> {
    pub fn len(&self) -> usize {
        match self {
            Self::Few(entries) => entries.len(),
            Self::Many(tree) => tree.len(),
        }
    }

    pub fn get_mut<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        match self {
            Self::Few(entries) => position(entries, key).ok().map(|place| &mut entries[place].1),
            Self::Many(tree) => tree.get_mut(key),
        }
    }

    /// Adds a key that is not in the map.
    pub fn insert(&mut self, key: K, value: V) {
        match self {
            Self::Few(entries) if entries.capacity() == 0 => *entries = vec![(key, value)],
            Self::Few(entries) if entries.len() < FEW => entries.insert(count_before(entries, &key), (key, value)),
            Self::Few(entries) => *self = Self::Many(Box::new(entries.drain(..).chain([(key, value)]).collect())),
            Self::Many(tree) => drop(tree.insert(key, value)),
        }
    }

    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let value = match self {
            Self::Few(entries) => position(entries, key).ok().map(|place| entries.remove(place).1),
            Self::Many(tree) => tree.remove(key),
        };
        if self.len() == 0 {
            *self = Self::default();
        }
        value
    }

    pub fn pop_last(&mut self) -> Option<(K, V)> {
        match self {
            Self::Few(entries) => entries.pop(),
            Self::Many(tree) => tree.pop_last(),
        }
    }

    /// The last entry, if finding it costs no more than its address does.
    pub fn last_in_place(&self) -> Option<&(K, V)> {
        if let Self::Few(entries) = self { entries.last() } else { None }
    }

    /// The entry with the greatest key below `limit`.
    #[inline]
    pub fn last_before(&mut self, limit: &K) -> Option<(&K, &mut V)> {
        match self {
            Self::Few(entries) => {
                let place = count_before(entries, limit).checked_sub(1)?;
                entries.get_mut(place).map(|(key, value)| (&*key, value))
            }
            Self::Many(tree) => tree.range_mut((Bound::Unbounded, Bound::Excluded(limit))).next_back(),
        }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&K, &V)> {
        let (few, many) = match self {
            Self::Few(entries) => (&entries[..], None),
            Self::Many(tree) => (&[][..], Some(tree.iter())),
        };
        few.iter().map(|(key, value)| (key, value)).chain(many.into_iter().flatten())
    }
}

fn position<K: Borrow<Q>, Q: Ord + ?Sized, V>(entries: &[(K, V)], key: &Q) -> Result<usize, usize> {
    entries.binary_search_by(|(other, _)| other.borrow().cmp(key))
}

/// Looks back from the end, since times mostly come in about their order and the end is what has been fetched.
#[inline]
fn count_before<K: Ord, V>(entries: &[(K, V)], limit: &K) -> usize {
    let (older, recent) = entries.split_at(entries.len().saturating_sub(4));
    match recent.iter().rposition(|(key, _)| key < limit) {
        Some(place) => older.len() + place + 1,
        None => older.partition_point(|(key, _)| key < limit),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_tree_on_both_sides_of_its_upgrade() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut map, mut model) = (SmallMap::default(), BTreeMap::new());
        for value in 0..3000 {
            let key = random.u16(..400);
            assert_eq!(map.last_before(&key), model.range_mut(..key).next_back());
            match model.remove(&key) {
                Some(old) => assert_eq!(map.remove(&key), Some(old)),
                None => {
                    model.insert(key, value);
                    map.insert(key, value);
                }
            }
        }
        assert!(matches!(map, SmallMap::Many(_)) && map.iter().eq(model.iter()));
    }
}
