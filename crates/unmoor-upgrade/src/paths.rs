//! The paths at which Keras 3 looks for weights.

use std::collections::{BTreeMap, HashMap, HashSet};

use itertools::Itertools;
use unmoor_graph::Tensor;
use unmoor_model::{Code, Finding};

use super::{KERAS_3, Purpose, Upgrader, place};
use crate::{Result, is_among};
use unmoor_keras::config::{Layer, Provider, Unnamed};
use unmoor_keras::weights::{Named, misfit, same_path, slots, snake_case};

struct Placer<'a> {
    is_live: bool,
    /// The file's arrays, each with its own path, by the path that all versions share.
    stored: BTreeMap<String, (&'a str, &'a Tensor)>,
    met: HashSet<u64>,
    arrays: Named,
}

impl Placer<'_> {
    fn custom(&mut self, layer: &Layer, prefix: &str) -> Result<()> {
        match &layer.unnamed {
            Unnamed::Below(old) => {
                let below = self
                    .stored
                    .range(old.clone()..)
                    .take_while(|(path, _)| path.starts_with(old));
                for (_, &(path, array)) in below {
                    let rest = path.split('/').skip(old.matches('/').count()).join("/");
                    let of_training = ["optimizer/", "metrics/", "compiled_"]
                        .iter()
                        .any(|start| rest.starts_with(start));
                    if !of_training {
                        let rest = rest.replace("_layer_checkpoint_dependencies", "layers");
                        self.arrays.push((format!("{prefix}{rest}"), array.clone()));
                    }
                }
            }
            Unnamed::Listed(list) => {
                let scopes = list.iter().map(|(name, _)| name.rsplit('/').nth(1));
                if !self.is_live && scopes.flatten().any(|scope| scope != layer.name) {
                    let cause =
                        "it holds layers, and an HDF5 file does not say under which attributes";
                    let advice = "Give its class to unmoor.load_model in custom_objects, and save the result.";
                    return Err(Finding::new(Code::CustomCode, cause, advice));
                }
                let group = if self.is_live { "@" } else { "vars" };
                self.arrays.extend(
                    list.iter()
                        .enumerate()
                        .map(|(at, (_, array))| (format!("{prefix}{group}/{at}"), array.clone())),
                );
            }
        }
        Ok(())
    }

    fn own(&mut self, layer: &Layer, prefix: &str) -> Result<()> {
        let (weights, mut counts) = (layer.weights.as_ref().ok(), HashMap::new());
        for slot in slots(layer, KERAS_3) {
            let holder = match slot.name.split_once('/') {
                Some((part, _)) if layer.class == "MultiHeadAttention" && part == "gate" => {
                    "_gate_dense/".into()
                }
                Some((part, _)) if layer.class == "MultiHeadAttention" => format!("{part}_dense/"),
                Some((part, _)) => format!("_{part}_dense/"),
                None if is_among(layer.family().0, "LSTM GRU SimpleRNN ConvLSTM") => "cell/".into(),
                None => String::new(),
            };
            let at = counts
                .entry(holder.clone())
                .and_modify(|count| *count += 1)
                .or_insert(0);
            let array = weights
                .and_then(|all| all.get(&slot.name))
                .ok_or_else(|| misfit(format!("the file has no {} for it", slot.name)))?;
            self.arrays
                .push((format!("{prefix}{holder}vars/{at}"), array.clone()));
        }
        if let Some(idf) = weights.and_then(|all| all.get("idf_weights")) {
            let holders =
                ["", "_lookup_layer/"]
                    .into_iter()
                    .take(if layer.class == "TextVectorization" {
                        2
                    } else {
                        1
                    });
            self.arrays.extend(
                holders.map(|holder| (format!("{prefix}{holder}vars/idf_weights"), idf.clone())),
            );
        }
        Ok(())
    }

    fn place(&mut self, layer: &Layer, prefix: &str) -> Result<()> {
        if layer.shared_id.is_some_and(|id| !self.met.insert(id)) {
            return Ok(());
        }
        let placed = if layer.provider == Provider::User {
            self.custom(layer, prefix)
        } else {
            self.own(layer, prefix)
        };
        placed.map_err(|fault| fault.at(place(layer)))?;
        let mut counts = HashMap::new();
        for (at, inner) in layer
            .inner
            .iter()
            .enumerate()
            .filter(|(_, inner)| inner.provider != Provider::KerasOps)
        {
            let mut numbered = |list: &str| {
                let name = snake_case(&inner.class);
                match counts
                    .entry(name.clone())
                    .and_modify(|count| *count += 1)
                    .or_insert(0)
                {
                    0 => format!("{list}/{name}"),
                    count => format!("{list}/{name}_{count}"),
                }
            };
            let attribute = match &*layer.class {
                "Functional" if self.is_live => format!("@{}", inner.name.replace('/', "_")),
                "Functional" | "Sequential" | "Pipeline" => numbered("layers"),
                "StackedRNNCells" => numbered("cells"),
                "Bidirectional" => if at == 0 {
                    "forward_layer"
                } else {
                    "backward_layer"
                }
                .into(),
                "RNN" => "cell".into(),
                _ => "layer".into(),
            };
            self.place(inner, &format!("{prefix}{attribute}/"))?;
        }
        Ok(())
    }
}

impl Upgrader<'_> {
    /// The weights under the paths at which Keras looks for them. For the Python package, `@NAME` is a layer
    /// by its name, and `@/N` is a weight by its position among all that a layer holds.
    pub(super) fn place_arrays(
        &self,
        model: &Layer,
        stored: &BTreeMap<String, Tensor>,
    ) -> Result<Named> {
        let stored = stored
            .iter()
            .map(|(path, array)| (same_path(path), (&**path, array)))
            .collect();
        let is_live = matches!(self.purpose, Purpose::Live(_));
        let mut placer = Placer {
            is_live,
            stored,
            met: HashSet::new(),
            arrays: Vec::new(),
        };
        placer.place(model, "")?;
        Ok(placer.arrays)
    }
}
