//! Finds the arrays of each layer.

mod by_order;
mod by_path;
mod keras_1;
mod slots;

use std::collections::{BTreeMap, HashSet};

pub use crate::config::snake_case;
pub use by_path::same_path;
use itertools::Itertools;
use serde_json::Value;
pub use slots::slots;
use unmoor_formats::hdf5::Hdf5;
use unmoor_formats::{Error, Location};
use unmoor_graph::{Blob, Tensor};
use unmoor_model::{Code, Finding};

use crate::Result;
use crate::config::{Layer, Unnamed};
use crate::version::Version;

/// Arrays with their names, in the order of saving.
pub type Named = Vec<(String, Tensor)>;

/// The arrays of a file.
pub enum Store {
    /// The older layout: a list for each top-level layer that has any.
    Ordered(Vec<(String, Named)>),
    /// The layout of `.keras` and `.weights.h5`: by the path of attributes that leads to each.
    Paths {
        arrays: BTreeMap<String, Tensor>,
        assets: Option<Location>,
    },
}

/// The finding for weights that are not those of the architecture.
pub fn misfit(cause: impl std::fmt::Display) -> Finding {
    Finding::new(
        Code::WeightsDoNotFit,
        cause,
        "Use the weights that were saved with this architecture.",
    )
}

pub fn open_hdf5(place: &Location, blob: Blob) -> Result<Option<Hdf5>> {
    Ok(Hdf5::open(place, blob, &["optimizer"])?)
}

/// A list of names, which Keras cuts into numbered attributes when it is long.
pub fn name_list(file: &Hdf5, group: &str, key: &str) -> Result<Option<Vec<String>>> {
    let mut texts = file.texts(group)?;
    Ok(texts.remove(key).or_else(|| {
        (0..)
            .map_while(|at| texts.remove(&format!("{key}{at}")))
            .reduce(|a, b| [a, b].concat())
    }))
}

impl Store {
    /// The weights in an HDF5 file, if it has them in either layout.
    pub fn in_hdf5(file: Hdf5) -> Result<Option<Self>> {
        let root = if file.has_group("model_weights") {
            "model_weights/"
        } else {
            ""
        };
        let Some(layers) = name_list(&file, root.trim_end_matches('/'), "layer_names")? else {
            let arrays = by_path::arrays(&file)?;
            let is_keras = !arrays.is_empty() || file.has_group("vars") || file.has_group("layers");
            return Ok(is_keras.then_some(Self::Paths {
                arrays,
                assets: None,
            }));
        };
        let (mut lists, mut listed) = (Vec::new(), HashSet::new());
        for layer in layers {
            let group = format!("{root}{}", layer.replace('\\', "/"));
            let array = |name: String| {
                let path = format!("{group}/{}", name.replace('\\', "/"))
                    .split('/')
                    .filter(|part| !part.is_empty())
                    .join("/");
                if !listed.insert(path.clone()) {
                    return Err(
                        misfit(format!("the file lists the array '{path}' twice")).at(&layer)
                    );
                }
                let missing = || {
                    let cause = format!("the array '{path}' is listed, but is not in the file");
                    Finding::new(
                        Code::MissingWeights,
                        cause,
                        "Copy the model again, or save it again.",
                    )
                    .at(&layer)
                };
                Ok((name, file.array(&path)?.ok_or_else(missing)?))
            };
            let names = name_list(&file, &group, "weight_names")?.unwrap_or_default();
            let arrays = names.into_iter().map(array).collect::<Result<Named>>()?;
            lists.extend((!arrays.is_empty()).then_some((layer, arrays)));
        }
        Ok(Some(Self::Ordered(lists)))
    }

    /// The weights in the shards that an index names, and those files. `None` if the JSON is no index.
    pub fn sharded(place: &Location, index: &Value) -> Result<Option<(Self, Vec<Location>)>> {
        let Some(map) = index["weight_map"].as_object() else {
            return Ok(None);
        };
        let names = map
            .values()
            .flat_map(crate::config::json::leaves)
            .filter_map(Value::as_str)
            .unique()
            .collect_vec();
        if !names.iter().all(|name| name.ends_with(".h5")) {
            return Ok(None);
        }
        let (mut arrays, mut shards) = (BTreeMap::new(), Vec::new());
        for name in names {
            let missing = || Error::MissingShard {
                place: format!("{}/{name}", place.parent()),
            };
            let shard = place.parent().child(name).ok_or_else(missing)?;
            let file = open_hdf5(&shard, shard.read()?)?
                .ok_or_else(|| Error::damaged(&shard, "it is not HDF5"))?;
            arrays.append(&mut by_path::arrays(&file)?);
            shards.push(shard);
        }
        Ok(Some((
            Self::Paths {
                arrays,
                assets: None,
            },
            shards,
        )))
    }

    /// The same, with the folder in which layers keep their vocabularies.
    pub fn with_assets(self, assets: Option<Location>) -> Self {
        match self {
            Self::Paths { arrays, .. } => Self::Paths { arrays, assets },
            ordered => ordered,
        }
    }

    /// All arrays, with their names.
    pub fn arrays(&self) -> Vec<(String, &Tensor)> {
        match self {
            Self::Ordered(lists) => lists
                .iter()
                .flat_map(|(_, named)| named)
                .map(|(name, array)| (name.clone(), array))
                .collect(),
            Self::Paths { arrays, .. } => arrays
                .iter()
                .map(|(path, array)| (path.clone(), array))
                .collect(),
        }
    }
}

/// The number of elements and of bytes in those of some arrays that are float.
pub fn size_of<'a>(arrays: impl Iterator<Item = &'a Tensor>) -> (u64, u64) {
    let floats = arrays.filter(|array| array.dtype().is_float());
    floats.fold((0, 0), |(count, bytes), array| {
        (count + array.len() as u64, bytes + array.byte_len() as u64)
    })
}

pub fn for_each_layer(layer: &mut Layer, change: &mut impl FnMut(&mut Layer)) {
    change(layer);
    layer
        .inner
        .iter_mut()
        .for_each(|inner| for_each_layer(inner, change));
}

/// Makes each use of a weight inside a layer give this finding.
fn spoil(layer: &mut Layer, fault: &Finding) {
    for_each_layer(layer, &mut |layer| layer.weights = Err(fault.clone()));
}

/// Gives each layer its weights. A layer whose weights do not fit keeps the finding until it is needed.
pub fn bind(model: &mut Layer, store: Option<&Store>, version: Version) -> Result<()> {
    match store {
        Some(Store::Ordered(lists)) if model.network.is_none() => {
            model.unnamed =
                Unnamed::Listed(lists.iter().flat_map(|(_, named)| named.clone()).collect())
        }
        Some(Store::Paths { .. }) if model.network.is_none() => {
            model.unnamed = Unnamed::Below(String::new())
        }
        Some(Store::Ordered(lists)) => by_order::bind(model, lists, version)?,
        Some(Store::Paths { arrays, assets }) => {
            by_path::bind(model, arrays, assets.as_ref(), version)?
        }
        None => {
            let advice = "Pass the file that model.save_weights() wrote with --weights.";
            spoil(
                model,
                &Finding::new(
                    Code::MissingWeights,
                    "the architecture comes without weights",
                    advice,
                ),
            );
        }
    }
    if version.is_keras_1() {
        for_each_layer(model, &mut keras_1::modernise);
    }
    Ok(())
}
