//! A map from ids that keeps neighbours together. A plain hash map would miss the cache at each
//! step of a walk through a large graph, and a vector would be as long as the whole graph for each
//! small region.

use std::marker::PhantomData;

use rustc_hash::FxHashMap;

const PAGE: usize = 64;

/// A value for each id, which is the default until it is set.
pub struct IdMap<K, V> {
    pages: FxHashMap<usize, Box<[V; PAGE]>>,
    default: V,
    key: PhantomData<K>,
}

impl<K, V: Default> Default for IdMap<K, V> {
    fn default() -> Self {
        Self {
            pages: FxHashMap::default(),
            default: V::default(),
            key: PhantomData,
        }
    }
}

impl<K: Into<usize>, V> std::ops::Index<K> for IdMap<K, V> {
    type Output = V;

    fn index(&self, id: K) -> &V {
        let id: usize = id.into();
        self.pages
            .get(&(id / PAGE))
            .map_or(&self.default, |page| &page[id % PAGE])
    }
}

impl<K: Into<usize>, V: Default> std::ops::IndexMut<K> for IdMap<K, V> {
    fn index_mut(&mut self, id: K) -> &mut V {
        let id: usize = id.into();
        let blank = || Box::new(std::array::from_fn(|_| V::default()));
        &mut self.pages.entry(id / PAGE).or_insert_with(blank)[id % PAGE]
    }
}
