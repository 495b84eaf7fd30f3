//! Readable names, each used once.

use rustc_hash::FxHashMap;

/// Hands out names.
#[derive(Default)]
pub(super) struct Names {
    /// Each name that is taken, with the last number that was tried after it.
    taken: FxHashMap<String, usize>,
}

impl Names {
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

/// A tensor's name as ONNX wants the name of a dimension: like an identifier of C.
pub(super) fn identifier(name: &str) -> String {
    let name = name.strip_suffix(":0").unwrap_or(name).replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if name.starts_with(|c: char| c.is_ascii_digit()) { format!("_{name}") } else { name }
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
