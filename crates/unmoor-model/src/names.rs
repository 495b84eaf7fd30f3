//! Readable names, each used once.

use rustc_hash::FxHashMap;
use unmoor_graph::{Dim, Symbol};

use crate::{Builder, Model};

/// Hands out names.
#[derive(Default)]
pub struct Names {
    /// Each name that is taken, with the last number that was tried after it.
    taken: FxHashMap<String, usize>,
}

impl Names {
    /// With room for so many.
    pub fn with_capacity(count: usize) -> Self {
        Self {
            taken: FxHashMap::with_capacity_and_hasher(count, Default::default()),
        }
    }

    /// `wanted`, or if that is taken `wanted_1`, `wanted_2`, ….
    pub fn unique(&mut self, wanted: &str) -> String {
        let wanted = if wanted.is_empty() { "value" } else { wanted };
        let mut name = wanted.to_owned();
        while self.taken.contains_key(&name) {
            let tried = self.taken.entry(wanted.to_owned()).or_default();
            *tried += 1;
            name = format!("{wanted}_{tried}");
        }
        self.taken.insert(name.clone(), 0);
        name
    }
}

/// Names for the open sizes of a model's inputs. Sizes that must be equal have one name.
pub struct SizeNames<'b> {
    b: &'b Builder,
    names: FxHashMap<Symbol, String>,
}

impl SizeNames<'_> {
    /// The name of a size, if an input has it.
    pub fn of(&self, dim: Dim) -> Option<String> {
        let Dim::Symbol(symbol) = dim else {
            return None;
        };
        self.names
            .get(&self.b.symbols().representative(symbol))
            .cloned()
    }
}

impl Model {
    /// Names the open sizes: `batch` for the first axis of the first input, the others after their
    /// input.
    pub fn size_names(&self) -> SizeNames<'_> {
        let b = &self.builder;
        let mut taken = Names::default();
        let mut names = FxHashMap::default();
        for port in &self.inputs {
            for (axis, dim) in b.expr(port.value).dims().into_iter().flatten().enumerate() {
                let Dim::Symbol(symbol) = dim else { continue };
                let wanted = match axis {
                    0 if names.is_empty() => "batch".to_owned(),
                    0 => format!("{}_batch", identifier(&port.name)),
                    _ => format!("{}_dim{axis}", identifier(&port.name)),
                };
                names
                    .entry(b.symbols().representative(symbol))
                    .or_insert_with(|| taken.unique(&wanted));
            }
        }
        SizeNames { b, names }
    }
}

/// A tensor's name as ONNX wants the name of a dimension: like an identifier of C.
fn identifier(name: &str) -> String {
    let name = name
        .strip_suffix(":0")
        .unwrap_or(name)
        .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if name.starts_with(|c: char| c.is_ascii_digit()) {
        format!("_{name}")
    } else {
        name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_numbered_name_avoids_one_that_was_asked_for() {
        let mut names = Names::default();
        assert_eq!(
            ["a", "a_1", "a", "a", "a_2"].map(|name| names.unique(name)),
            ["a", "a_1", "a_2", "a_3", "a_2_1"]
        );
    }
}
