//! Finds the nodes that a finding is about.

use std::collections::{HashMap, HashSet};

use unmoor_model::Finding;
use unmoor_model::outline::Outline;

/// How far up its scopes the place of a wrapped layer is looked for.
const MAX_SCOPES: usize = 8;

/// The blocks under each name by which a finding may know them.
struct Places(HashMap<String, Vec<usize>>);

impl Places {
    fn new(outline: &Outline) -> Self {
        let mut places: HashMap<String, Vec<usize>> = HashMap::new();
        let mut add = |name: String, block: usize| places.entry(name).or_default().push(block);
        for (position, block) in outline.blocks.iter().enumerate() {
            let node = &block.node;
            add(format!("{} ({})", node.name, node.op), position);
            add(node.name.clone(), position);
            for given in &node.outputs {
                add(given.name.clone(), position);
                if let Some(name) = &given.fed_as {
                    add(name.clone(), position);
                }
            }
        }
        for (name, link) in &outline.outputs {
            add(name.clone(), link.node);
        }
        Self(places)
    }

    /// The name under which a place is known. A layer inside a wrapper goes by the wrapper's.
    fn key<'p>(&self, place: &'p str) -> Option<&'p str> {
        let name = place
            .strip_suffix(')')
            .and_then(|own| own.rsplit_once(" ("));
        let name = name.map_or("", |(name, _)| name);
        let scopes = name.rmatch_indices('/').map(|(end, _)| &name[..end]);
        let mut keys = [place, name].into_iter().chain(scopes.take(MAX_SCOPES));
        keys.find(|key| !key.is_empty() && self.0.contains_key(*key))
    }
}

/// For each finding, the drawn blocks that it is about. A stored tensor shows at its readers.
pub(super) fn of(outline: &Outline, findings: &[&Finding]) -> Vec<Vec<usize>> {
    let places = Places::new(outline);
    let readers = outline.readers();
    // Many findings may name one much-used place, and their marks must not multiply.
    let mut room = 8 * outline.blocks.len() + 4 * findings.len();
    let mut blocks_of = |finding: &&Finding| {
        let named = finding.places.iter().chain([&finding.place]);
        let keys: HashSet<&str> = named.filter_map(|place| places.key(place)).collect();
        let shown = |block: &usize| match outline.blocks[*block].is_stored {
            true => readers[*block].clone(),
            false => vec![*block],
        };
        let blocks = keys.iter().flat_map(|&key| &places.0[key]).flat_map(shown);
        let mut blocks = Vec::from_iter(blocks.take(room));
        blocks.sort_unstable();
        blocks.dedup();
        room -= blocks.len();
        blocks
    };
    findings.iter().map(&mut blocks_of).collect()
}
