//! Mutations that keep a file well-formed, and so get past its parser to the importers and the
//! passes.

mod graph;
mod json;

use fastrand::Rng;

use crate::{KERAS_METADATA, bundle};

/// Numbers at which sizes, axes and counts go wrong.
const EDGES: [i64; 16] = [
    0,
    0,
    1,
    1,
    -1,
    -1,
    2,
    3,
    -3,
    5,
    65,
    1 << 16,
    i32::MAX as i64,
    1 << 40,
    i64::MAX,
    i64::MIN,
];

fn edge(rng: &mut Rng) -> i64 {
    EDGES[rng.usize(..EDGES.len())]
}

fn pick<'a, T>(rng: &mut Rng, items: &'a mut [T]) -> Option<&'a mut T> {
    items.get_mut(rng.usize(..items.len().max(1)))
}

/// Drops an item, repeats one, or makes one something new.
fn change_list<T: Clone>(rng: &mut Rng, items: &mut Vec<T>, new: T) {
    let at = rng.usize(..items.len().max(1));
    match rng.u8(..6) {
        _ if items.is_empty() => items.push(new),
        0 => drop(items.remove(at)),
        1 => items.push(items[at].clone()),
        _ => items[at] = new,
    }
}

fn change_bundle(rng: &mut Rng, input: &[u8]) -> Option<Vec<u8>> {
    let mut files = bundle::split(input);
    let is_structured =
        |name: &str| name == "data" || name.ends_with(".json") && name != "metadata.json";
    let position = files
        .iter()
        .position(|(name, _)| is_structured(name))
        .unwrap_or(0);
    let (name, bytes) = files.get_mut(position)?;
    *bytes = match &**name {
        KERAS_METADATA => json::change_metadata(rng, bytes)?,
        _ if is_structured(name) => json::change(rng, bytes)?,
        _ => graph::change(rng, name, bytes)?,
    };
    Some(bundle::join(&files))
}

/// A mutator for libFuzzer. One time in five, and for what is no bundle, it leaves the work to
/// libFuzzer's own.
pub fn mutate(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let mut rng = Rng::with_seed(seed.into());
    let changed = (rng.u8(..5) > 0)
        .then(|| change_bundle(&mut rng, &data[..size]))
        .flatten();
    match changed.filter(|changed| changed.len() <= max_size) {
        Some(changed) => {
            data[..changed.len()].copy_from_slice(&changed);
            changed.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(data, size, max_size),
    }
}
