//! The arrays of a file, before any layer has them.

use std::collections::{BTreeMap, HashSet};

use itertools::Itertools;
use serde_json::Value;
use unmoor_formats::hdf5::Hdf5;
use unmoor_formats::{Error, Location};
use unmoor_graph::{Blob, Tensor};
use unmoor_model::{Code, Finding};

use super::Objects;
use crate::Result;
use crate::config::{Named, Numbering, json, misfit, same_path};

/// The arrays of a file.
pub enum Store {
    /// The older layout: a list for each top-level layer that has any.
    Ordered(Vec<(String, Named)>),
    /// The layout of `.keras` and `.weights.h5`.
    Paths(Paths),
    /// The layout of TensorFlow.js: one list, in which each name tells its layer.
    Named(Named),
    /// A TensorFlow checkpoint.
    Objects(Objects),
}

/// Arrays by the path of attributes that leads to each.
#[derive(Default)]
pub struct Paths {
    /// Under paths that are the same for all releases.
    pub arrays: BTreeMap<String, Tensor>,
    /// The folder in which layers keep their vocabularies.
    pub assets: Option<Location>,
    /// Keras 2.12 and 2.13 list each layer that has weights twice, and number both: `dense`,
    /// `dense_2`, `dense_4`.
    pub counts_twice: bool,
}

impl Paths {
    /// Arrays that have their paths already.
    pub fn of<'a>(stored: impl Iterator<Item = &'a (String, Tensor)>) -> Self {
        let arrays = stored.map(|(path, array)| (same_path(path), array.clone()));
        Self {
            arrays: arrays.collect(),
            ..Self::default()
        }
    }

    /// Adds the weights of the layers in a file.
    fn add(&mut self, file: &Hdf5) -> Result<()> {
        for stored in file.arrays() {
            let path = same_path(stored);
            if path.starts_with("layers/")
                && path.contains("/vars/")
                && let Some(array) = file.array(stored)?
            {
                self.counts_twice |= stored.starts_with(Numbering::OLD_LAYERS);
                self.arrays.insert(path, array);
            }
        }
        Ok(())
    }
}

/// Opens a file, if it is HDF5, without the optimiser's state.
pub fn open_hdf5(place: &Location, blob: Blob) -> Result<Option<Hdf5>> {
    Ok(Hdf5::open(place, blob, &["optimizer"])?)
}

/// A list of names, which Keras cuts into numbered attributes when it is long.
pub fn name_list(file: &Hdf5, group: &str, key: &str) -> Result<Option<Vec<String>>> {
    let mut texts = file.texts(group)?;
    if let Some(whole) = texts.remove(key) {
        return Ok(Some(whole));
    }
    let pieces = (0..).map_while(|at| texts.remove(&format!("{key}{at}")));
    let pieces = pieces.collect_vec();
    Ok((!pieces.is_empty()).then(|| pieces.concat()))
}

fn listed_but_missing(path: &str) -> Finding {
    let cause = format!("the array '{path}' is listed, but is not in the file");
    let advice = "Copy the model again, or save it again.";
    Finding::new(Code::MissingWeights, cause, advice)
}

/// The arrays of the older layout, for those of these layers that have any.
fn lists(file: &Hdf5, root: &str, layers: Vec<String>) -> Result<Vec<(String, Named)>> {
    let mut lists = Vec::new();
    let mut listed = HashSet::new();
    for layer in layers {
        let group = format!("{root}{}", layer.replace('\\', "/"));
        let mut arrays = Named::new();
        for name in name_list(file, &group, "weight_names")?.unwrap_or_default() {
            let steps = group.split('/').chain(name.split(['/', '\\']));
            let path = steps.filter(|step| !step.is_empty()).join("/");
            if !listed.insert(path.clone()) {
                let cause = format!("the file lists the array '{path}' twice");
                return Err(misfit(cause).at(&layer));
            }
            let Some(array) = file.array(&path)? else {
                return Err(listed_but_missing(&path).at(&layer));
            };
            arrays.push((name, array));
        }
        if !arrays.is_empty() {
            lists.push((layer, arrays));
        }
    }
    Ok(lists)
}

impl Store {
    /// The weights in an HDF5 file, if it has them in either layout.
    pub fn in_hdf5(file: &Hdf5) -> Result<Option<Self>> {
        let root = if file.has_group("model_weights") {
            "model_weights/"
        } else {
            ""
        };
        if let Some(layers) = name_list(file, root.trim_end_matches('/'), "layer_names")? {
            return Ok(Some(Self::Ordered(lists(file, root, layers)?)));
        }
        let mut paths = Paths::default();
        paths.add(file)?;
        let has_groups = file.has_group("vars") || file.has_group("layers");
        Ok((has_groups || !paths.arrays.is_empty()).then_some(Self::Paths(paths)))
    }

    /// The weights in the shards that an index names, and those files. `None` if the JSON is no
    /// such index.
    pub fn sharded(place: &Location, index: &Value) -> Result<Option<(Self, Vec<Location>)>> {
        let Some(map) = index["weight_map"].as_object() else {
            return Ok(None);
        };
        let names = map.values().flat_map(json::leaves);
        let names = names.filter_map(Value::as_str).unique().collect_vec();
        if !names.iter().all(|name| name.ends_with(".h5")) {
            return Ok(None);
        }
        let folder = place.parent();
        let mut paths = Paths::default();
        let mut shards = Vec::new();
        for name in names {
            let Some(shard) = folder.child(name) else {
                let place = format!("{folder}/{name}");
                return Err(Error::MissingShard { place }.into());
            };
            let Some(file) = open_hdf5(&shard, shard.read()?)? else {
                return Err(Error::damaged(
                    &shard,
                    "this shard of the weights is not an HDF5 file",
                )
                .into());
            };
            paths.add(&file)?;
            shards.push(shard);
        }
        Ok(Some((Self::Paths(paths), shards)))
    }

    /// All arrays, with their names.
    pub fn arrays(&self) -> Vec<(&String, &Tensor)> {
        match self {
            Self::Ordered(lists) => {
                let named = lists.iter().flat_map(|(_, named)| named);
                named.map(|(name, array)| (name, array)).collect()
            }
            Self::Named(named) => named.iter().map(|(name, array)| (name, array)).collect(),
            Self::Paths(paths) => paths.arrays.iter().collect(),
            Self::Objects(objects) => objects.arrays(),
        }
    }
}
