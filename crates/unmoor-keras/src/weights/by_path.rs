//! The newer layout, in which a weight lies under the attributes and classes that lead to its layer:
//! `layers/dense_1/vars/0` is the kernel of the second Dense, whatever its name.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use unmoor_formats::Location;
use unmoor_formats::hdf5::Hdf5;
use unmoor_graph::Tensor;

use super::misfit;
use super::slots::slots;
use crate::Result;
use crate::config::{Layer, Provider, Unnamed, snake_case};
use crate::layers::is_supported;
use crate::version::Version;

/// Keras 2.12 and 2.13 reach the layers of a model by this attribute.
const OLD_LAYERS: &str = "_layer_checkpoint_dependencies";

/// A stored path as all versions would spell it.
pub fn same_path(path: &str) -> String {
    path.replace(OLD_LAYERS, "layers")
        .split('/')
        .map(|part| part.trim_start_matches('_'))
        .join("/")
}

/// The arrays of a file, under paths that are the same for all versions.
pub fn arrays(file: &Hdf5) -> Result<BTreeMap<String, Tensor>> {
    let mut arrays = BTreeMap::new();
    for path in file.arrays() {
        let same = same_path(path);
        if same.starts_with("layers/") && same.contains("/vars/") {
            arrays.extend(file.array(path)?.map(|array| (same, array)));
        }
    }
    Ok(arrays)
}

/// Gives a later copy of a shared layer the weights of the first.
fn share(first: &Layer, copy: &mut Layer) {
    (copy.weights, copy.unnamed) = (first.weights.clone(), first.unnamed.clone());
    first
        .inner
        .iter()
        .zip(&mut copy.inner)
        .for_each(|(first, copy)| share(first, copy));
}

struct Binder<'a> {
    /// Those that no layer has taken yet.
    arrays: BTreeMap<String, Tensor>,
    assets: Option<&'a Location>,
    version: Version,
    /// A shared layer is stored only where it is met first.
    shared: HashMap<u64, Layer>,
}

impl Binder<'_> {
    fn take_below(&mut self, path: &str) -> Vec<(String, Tensor)> {
        let prefix = format!("{path}/");
        let below = self
            .arrays
            .range(prefix.clone()..)
            .map(|(path, _)| path.clone());
        let paths = below
            .take_while(|path| path.starts_with(&prefix))
            .collect_vec();
        paths
            .iter()
            .filter_map(|path| self.arrays.remove_entry(path))
            .collect()
    }

    fn own_weights(&mut self, layer: &Layer, path: &str) -> Result<BTreeMap<String, Tensor>> {
        let family = layer.family().0;
        let (mut weights, mut counts) = (BTreeMap::new(), HashMap::new());
        for slot in slots(layer, self.version) {
            let holder = match slot.name.split_once('/') {
                Some((part, _)) => format!("{path}/{part}_dense"),
                None if ["LSTM", "GRU", "SimpleRNN", "ConvLSTM"].contains(&family) => {
                    format!("{path}/cell")
                }
                None => path.to_owned(),
            };
            let position = counts
                .entry(holder.clone())
                .and_modify(|count| *count += 1)
                .or_insert(0);
            let key = format!("{holder}/vars/{position}");
            let array = self.arrays.remove(&key);
            weights.insert(
                slot.name.clone(),
                array.ok_or_else(|| misfit(format!("the file has no {} at '{key}'", slot.name)))?,
            );
        }
        if family.ends_with("Lookup") || family == "TextVectorization" {
            weights.extend(
                self.arrays
                    .remove(&format!("{path}/vars/idf_weights"))
                    .map(|idf| ("idf_weights".into(), idf)),
            );
            // A TextVectorization has a second copy, in the lookup inside it.
            self.take_below(&format!("{path}/lookup_layer"));
            let file = |path: String| self.assets?.child(&format!("{path}/vocabulary.txt"));
            if let Some(file) =
                file(path.into()).or_else(|| file(path.replace("layers", OLD_LAYERS)))
            {
                let text = file.read()?;
                let lines = text
                    .split(|&byte| byte == b'\n')
                    .map(|line| line.strip_suffix(b"\r").unwrap_or(line));
                weights.insert(
                    "vocabulary".into(),
                    Tensor::from_strings(lines.map(|line| line.to_vec().into()).collect()),
                );
            }
        }
        // These keep more than inference reads: a copy of the kernel, or what `adapt` has seen.
        if ["SpectralNormalization", "Discretization"].contains(&family) {
            self.take_below(&format!("{path}/vars"));
        }
        Ok(weights)
    }

    fn bind(&mut self, layer: &mut Layer, path: &str) {
        if let Some(first) = layer
            .shared_id
            .and_then(|id| self.shared.get(&id))
            .filter(|first| first.class == layer.class)
        {
            return share(first, layer);
        }
        layer.weights = self.own_weights(layer, path);
        layer.unnamed = Unnamed::Below(format!("{path}/"));
        self.bind_inner(layer, &format!("{path}/"));
        let unused = self.take_below(path);
        if let Some((unused, _)) = unused
            .first()
            .filter(|_| is_supported(layer) && layer.weights.is_ok())
        {
            layer.weights = Err(misfit(format!(
                "the file has a weight at '{unused}' that the layer does not take"
            )));
        }
        self.shared
            .extend(layer.shared_id.map(|id| (id, layer.clone())));
    }

    fn bind_inner(&mut self, layer: &mut Layer, prefix: &str) {
        let mut counts = HashMap::new();
        for (at, inner) in layer
            .inner
            .iter_mut()
            .enumerate()
            .filter(|(_, inner)| inner.provider != Provider::KerasOps)
        {
            let is_counted = self.version.is_keras_3()
                || inner
                    .shared_id
                    .is_none_or(|id| !self.shared.contains_key(&id));
            let mut numbered = |list: &str| {
                let name = snake_case(&inner.class);
                let count: &mut usize = counts.entry(name.clone()).or_default();
                let suffix = if *count == 0 {
                    String::new()
                } else {
                    format!("_{count}")
                };
                *count += usize::from(is_counted);
                format!("{list}/{name}{suffix}")
            };
            let attribute = match &*layer.class {
                "Bidirectional" => if at == 0 {
                    "forward_layer"
                } else {
                    "backward_layer"
                }
                .into(),
                "RNN" => "cell".into(),
                "StackedRNNCells" => numbered("cells"),
                _ if layer.network.is_some() => numbered("layers"),
                _ => "layer".into(),
            };
            self.bind(inner, &format!("{prefix}{attribute}"));
        }
        // What a Bidirectional was made from may have been built before it was copied.
        if layer.class == "Bidirectional" {
            self.take_below(&format!("{prefix}layer"));
        }
    }
}

pub fn bind(
    model: &mut Layer,
    arrays: &BTreeMap<String, Tensor>,
    assets: Option<&Location>,
    version: Version,
) -> Result<()> {
    let mut binder = Binder {
        arrays: arrays.clone(),
        assets,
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

#[cfg(test)]
mod tests {
    #[test]
    fn classes_are_spelt_as_keras_does() {
        let classes = [
            "Conv2DTranspose",
            "PReLU",
            "LSTMCell",
            "ConvLSTM2D",
            "RMSNormalization",
        ];
        let paths = [
            "conv2d_transpose",
            "p_re_lu",
            "lstm_cell",
            "conv_lstm2d",
            "rms_normalization",
        ];
        assert_eq!(classes.map(super::snake_case), paths);
    }
}
