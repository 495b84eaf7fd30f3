//! The paths at which Keras 3 looks for weights.

use std::collections::{BTreeMap, HashSet};

use itertools::Itertools;
use unmoor_graph::Tensor;
use unmoor_keras::config::{CustomWeights, Layer, Named, Numbering, Provider, misfit, same_path};
use unmoor_keras::layers::{Attribute, Extras, Holds};
use unmoor_model::{Code, Finding};

use crate::objects::allowed_name;
use crate::upgrader::Upgrader;
use crate::{KERAS_3, Result};

/// How the attributes start under which a model keeps what only training needs.
const OF_TRAINING: [&str; 3] = ["optimizer/", "metrics/", "compiled_"];

struct Placer<'a> {
    is_live: bool,
    /// The file's arrays, each with its own path, by the path that all versions share.
    stored: BTreeMap<String, (&'a str, &'a Tensor)>,
    met: HashSet<u64>,
    arrays: Named,
}

impl Placer<'_> {
    /// Moves all arrays below one path to another.
    fn custom_below(&mut self, old: &str, prefix: &str) {
        let later = self.stored.range(old.to_owned()..);
        for (_, &(path, array)) in later.take_while(|(path, _)| path.starts_with(old)) {
            let rest = path.split('/').skip(old.matches('/').count()).join("/");
            if !OF_TRAINING.iter().any(|start| rest.starts_with(start)) {
                let rest = rest.replace(Numbering::OLD_LAYERS, "layers");
                self.arrays.push((format!("{prefix}{rest}"), array.clone()));
            }
        }
    }

    fn custom_listed(&mut self, layer: &Layer, list: &Named, prefix: &str) -> Result<()> {
        let mut scopes = list.iter().filter_map(|(name, _)| name.rsplit('/').nth(1));
        if !self.is_live && scopes.any(|scope| scope != layer.name) {
            let cause = "this custom layer contains other layers, and only its class can tell \
                which weights belong to which";
            let advice = "Pass the layer's class to unmoor.load_model in custom_objects, and save \
                the model that it returns.";
            return Err(Finding::new(Code::CustomCode, cause, advice));
        }
        for (at, (name, array)) in list.iter().enumerate() {
            let path = if self.is_live {
                format!("{prefix}@/{at} {}", name.replace('/', " "))
            } else {
                format!("{prefix}vars/{at}")
            };
            self.arrays.push((path, array.clone()));
        }
        Ok(())
    }

    fn own(&mut self, layer: &Layer, prefix: &str) -> Result<()> {
        if layer.provider == Provider::User {
            match &layer.custom_weights {
                CustomWeights::Below(old) => self.custom_below(old, prefix),
                CustomWeights::Listed(list) => self.custom_listed(layer, list, prefix)?,
            }
            return Ok(());
        }
        let mut add = |path: &str, array: &Tensor| {
            self.arrays.push((format!("{prefix}{path}"), array.clone()));
        };
        if layer
            .entry()
            .is_some_and(|entry| entry.extras == Extras::WrappedKernel)
        {
            let kernel = |inner: &'_ Layer| {
                inner
                    .weight("kernel")
                    .or(inner.weight("embeddings"))
                    .cloned()
            };
            let own = layer
                .weights
                .iter()
                .flat_map(|weights| weights.values().cloned());
            for (at, array) in layer.inner.iter().filter_map(kernel).chain(own).enumerate() {
                add(&format!("vars/{at}"), &array);
            }
            return Ok(());
        }
        for slot in layer.slots(KERAS_3) {
            let Some(array) = layer.weight(&slot.name) else {
                return Err(misfit(format!(
                    "the file has no {} for this layer",
                    slot.name
                )));
            };
            add(&slot.path, array);
        }
        if let Some(idf) = layer.weight("idf_weights") {
            add("vars/idf_weights", idf);
            if let Some(Extras::VocabularyAndCopy(inner)) = layer.entry().map(|entry| entry.extras)
            {
                add(&format!("{inner}/vars/idf_weights"), idf);
            }
        }
        Ok(())
    }

    fn place(&mut self, layer: &Layer, prefix: &str) -> Result<()> {
        if layer.shared_id.is_some_and(|id| !self.met.insert(id)) {
            return Ok(());
        }
        let placed = self.own(layer, prefix);
        placed.map_err(|fault| fault.at(layer.place()))?;
        let holds = layer.holds();
        let is_by_name = self.is_live && holds == Holds::Graph;
        let mut numbering = Numbering::default();
        for (at, inner) in layer.inner.iter().enumerate() {
            if inner.provider == Provider::KerasOps {
                continue;
            }
            let step = match holds.attribute(at) {
                Attribute::Own(name) => name.to_owned(),
                Attribute::List(_) if is_by_name => format!("@{}", allowed_name(&inner.name)),
                Attribute::List(list) => format!("{list}/{}", numbering.take(&inner.class)),
            };
            self.place(inner, &format!("{prefix}{step}/"))?;
        }
        Ok(())
    }
}

/// The weights under the paths at which Keras looks for them. For the Python package, `@NAME` is a
/// layer by its name, and `@/N SCOPE NAME` is one of all the weights that a layer holds, with its
/// position and the steps of its stored name.
pub fn place_arrays(
    upgrader: &Upgrader,
    model: &Layer,
    stored: &BTreeMap<String, Tensor>,
) -> Result<Named> {
    let stored = stored.iter();
    let stored = stored.map(|(path, array)| (same_path(path), (&**path, array)));
    let mut placer = Placer {
        is_live: !upgrader.writes_file(),
        stored: stored.collect(),
        met: HashSet::new(),
        arrays: Vec::new(),
    };
    placer.place(model, "")?;
    Ok(placer.arrays)
}
