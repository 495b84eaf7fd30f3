//! The newer layout, in which a weight lies under the attributes and classes that lead to its
//! layer: `layers/dense_1/vars/0` is the kernel of the second Dense, whatever its name.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use unmoor_formats::Location;
use unmoor_graph::Tensor;

use super::Paths;
use crate::Result;
use crate::config::{CustomWeights, Layer, Numbering, Provider, Weights, misfit, same_path};
use crate::layers::{Attribute, Extras, Holds};
use crate::version::Version;

/// Gives a later copy of a shared layer the weights of the first.
fn share(first: &Layer, copy: &mut Layer) {
    copy.weights = first.weights.clone();
    copy.custom_weights = first.custom_weights.clone();
    for (first, copy) in first.inner.iter().zip(&mut copy.inner) {
        share(first, copy);
    }
}

struct Binder<'a> {
    /// Those that no layer has taken yet.
    arrays: BTreeMap<String, Tensor>,
    assets: Option<&'a Location>,
    counts_twice: bool,
    version: Version,
    /// A shared layer is stored only where it is met first.
    shared: HashMap<u64, Layer>,
}

impl Binder<'_> {
    /// Drops the arrays below a path, and gives their own paths.
    fn discard_below(&mut self, path: &str) -> Vec<String> {
        let prefix = format!("{path}/");
        let later = self.arrays.range(prefix.clone()..).map(|(path, _)| path);
        let below = later.take_while(|path| path.starts_with(&prefix));
        let paths = below.cloned().collect_vec();
        for path in &paths {
            self.arrays.remove(path);
        }
        paths
    }

    /// The tokens in the vocabulary file of the layer at this path, if it has one.
    fn vocabulary(&self, path: &str) -> Result<Option<Tensor>> {
        let file = |path: &str| self.assets?.child(&format!("{path}/vocabulary.txt"));
        let old_path = path.replace("layers", Numbering::OLD_LAYERS);
        let Some(file) = file(path).or_else(|| file(&old_path)) else {
            return Ok(None);
        };
        let text = file.read()?;
        let token = |line: &[u8]| line.strip_suffix(b"\r").unwrap_or(line).to_vec().into();
        let tokens = text.split(|&byte| byte == b'\n').map(token);
        Ok(Some(Tensor::from_strings(tokens.collect())))
    }

    fn own_weights(&mut self, layer: &Layer, path: &str) -> Result<Weights> {
        let mut weights = Weights::new();
        for slot in layer.slots(self.version) {
            let key = format!("{path}/{}", same_path(&slot.path));
            let Some(array) = self.arrays.remove(&key) else {
                return Err(misfit(format!("the file has no {} at '{key}'", slot.name)));
            };
            weights.insert(slot.name, array);
        }
        let extras = layer.entry().map_or(Extras::Nothing, |entry| entry.extras);
        if let Extras::VocabularyAndCopy(attribute) = extras {
            self.discard_below(&format!("{path}/{}", same_path(attribute)));
        }
        match extras {
            Extras::Nothing => {}
            Extras::WrappedKernel => {
                let own = self.arrays.remove(&format!("{path}/vars/1"));
                weights
                    .values_mut()
                    .zip(own)
                    .for_each(|(weight, own)| *weight = own);
            }
            Extras::Unread => _ = self.discard_below(&format!("{path}/vars")),
            Extras::Vocabulary | Extras::VocabularyAndCopy(_) => {
                if let Some(idf) = self.arrays.remove(&format!("{path}/vars/idf_weights")) {
                    weights.insert("idf_weights".into(), idf);
                }
                if let Some(tokens) = self.vocabulary(path)? {
                    weights.insert("vocabulary".into(), tokens);
                }
            }
        }
        Ok(weights)
    }

    /// The first copy of a shared layer, if that has been met.
    fn earlier_copy(&self, layer: &Layer) -> Option<&Layer> {
        self.shared.get(&layer.shared_id?)
    }

    fn bind(&mut self, layer: &mut Layer, path: &str) {
        if let Some(first) = self.earlier_copy(layer)
            && first.class == layer.class
        {
            return share(first, layer);
        }
        layer.weights = self.own_weights(layer, path);
        layer.custom_weights = CustomWeights::Below(format!("{path}/"));
        self.bind_inner(layer, &format!("{path}/"));
        if let [unused, ..] = &self.discard_below(path)[..]
            && layer.is_supported()
            && layer.weights.is_ok()
        {
            let cause = format!("the file has a weight at '{unused}' that the layer does not take");
            layer.weights = Err(misfit(cause));
        }
        if let Some(id) = layer.shared_id {
            self.shared.insert(id, layer.clone());
        }
    }

    fn has_arrays_below(&self, path: &str) -> bool {
        let prefix = format!("{path}/");
        let mut later = self.arrays.range(prefix.clone()..);
        later
            .next()
            .is_some_and(|(path, _)| path.starts_with(&prefix))
    }

    /// The path of the next layer in the list at `list`.
    fn path_in_list(&self, layer: &Layer, list: &str, numbering: &mut Numbering) -> String {
        let path = format!("{list}/{}", numbering.peek(&layer.class));
        let is_stored_already = self.earlier_copy(layer).is_some();
        let times = if self.counts_twice && list.ends_with("layers") {
            let takes_weights = |layer: &Layer| !layer.slots(self.version).is_empty();
            let has_weights = layer.descendants().into_iter().any(takes_weights);
            1 + usize::from(has_weights || self.has_arrays_below(&path))
        } else {
            // Later releases of Keras 2 do not count a layer that they have stored already.
            usize::from(self.version.is_keras_3() || !is_stored_already)
        };
        for _ in 0..times {
            numbering.take(&layer.class);
        }
        path
    }

    fn bind_inner(&mut self, layer: &mut Layer, prefix: &str) {
        let holds = layer.holds();
        let mut numbering = Numbering::default();
        for (at, inner) in layer.inner.iter_mut().enumerate() {
            if inner.provider == Provider::KerasOps {
                continue;
            }
            let path = match holds.attribute(at) {
                Attribute::Own(name) => format!("{prefix}{name}"),
                Attribute::List(list) => {
                    self.path_in_list(inner, &format!("{prefix}{list}"), &mut numbering)
                }
            };
            self.bind(inner, &path);
        }
        // What a Bidirectional was made from may have been built before it was copied.
        if holds == Holds::Directions {
            self.discard_below(&format!("{prefix}layer"));
        }
    }
}

pub fn bind(model: &mut Layer, paths: &Paths, version: Version) -> Result<()> {
    let mut binder = Binder {
        arrays: paths.arrays.clone(),
        assets: paths.assets.as_ref(),
        // Keras 2.14 has the same attribute, and counts once.
        counts_twice: paths.counts_twice && version != Version(2, 14),
        version,
        shared: HashMap::new(),
    };
    binder.bind_inner(model, "");
    match binder.arrays.keys().next() {
        Some(unused) => Err(misfit(format!(
            "the file has a weight at '{unused}', and the model has no such layer"
        ))),
        None => Ok(()),
    }
}
