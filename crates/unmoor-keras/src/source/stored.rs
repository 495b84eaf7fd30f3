//! What the files hold beyond the weights of known layers. Only a Keras 3 model has a use for it.

use std::collections::BTreeMap;

use unmoor_formats::Location;
use unmoor_formats::hdf5::Hdf5;
use unmoor_graph::Tensor;
use unmoor_model::Code;

use super::{Format, Source};
use crate::Result;
use crate::config::{Layer, function_name};
use crate::layers::LAMBDA;
use crate::version::Version;
use crate::weights::{Store, name_list, open_hdf5};

/// The optimiser's variables in a file of the older layout.
fn listed_state(place: &Location) -> Result<Vec<Tensor>> {
    const GROUP: &str = "optimizer_weights";
    let mut state = Vec::new();
    if let Some(file) = open_hdf5(place, place.read()?)? {
        for name in name_list(&file, GROUP, "weight_names")?.unwrap_or_default() {
            state.extend(file.array(&format!("{GROUP}/{name}"))?);
        }
    }
    Ok(state)
}

/// The optimiser's variables among arrays of the newer layout.
fn numbered_state(stored: &BTreeMap<String, Tensor>) -> Vec<Tensor> {
    // A loss scale keeps the real optimiser inside it.
    const GROUPS: [&str; 3] = [
        "optimizer/inner_optimizer",
        "optimizer/_optimizer",
        "optimizer",
    ];
    let state = |group: &str| -> Vec<_> {
        let variable = |at| stored.get(&format!("{group}/vars/{at}"));
        (0..).map_while(variable).cloned().collect()
    };
    let mut states = GROUPS.into_iter().map(state);
    states.find(|state| !state.is_empty()).unwrap_or_default()
}

/// The files below a folder, each with its path from there after a prefix.
fn files_below(prefix: &str, folder: Location) -> Result<Vec<(String, Location)>> {
    let mut files = Vec::new();
    let mut pending = vec![(prefix.to_owned(), folder)];
    while let Some((path, place)) = pending.pop() {
        if !place.is_folder() {
            files.push((path, place));
            continue;
        }
        for entry in place.list()? {
            pending.push((format!("{path}/{}", entry.name), entry.location));
        }
    }
    Ok(files)
}

impl Source {
    /// Every array of the newer layout, under the path that it has in its file.
    pub fn arrays_as_stored(&self) -> Result<BTreeMap<String, Tensor>> {
        let mut arrays: BTreeMap<_, _> = self.as_stored.iter().cloned().collect();
        let Some(Store::Paths(paths)) = &self.store else {
            return Ok(arrays);
        };
        for place in &self.holders {
            let Some(file) = Hdf5::open(place, place.read()?, &[])? else {
                continue;
            };
            for path in file.arrays() {
                arrays.extend(file.array(path)?.map(|array| (path.to_owned(), array)));
            }
        }
        if arrays.is_empty() {
            return Ok(paths.arrays.clone());
        }
        Ok(arrays)
    }

    /// The optimiser's variables in its own order, given the result of `arrays_as_stored`.
    pub fn optimiser_state(&self, stored: &BTreeMap<String, Tensor>) -> Result<Vec<Tensor>> {
        if !self.optimiser.is_empty() {
            let arrays = self.optimiser.iter().map(|(_, array)| array.clone());
            return Ok(arrays.collect());
        }
        match (&self.store, &self.holders[..]) {
            (Some(Store::Ordered(_)), [place]) => listed_state(place),
            _ => Ok(numbered_state(stored)),
        }
    }

    /// The members of a `.keras` archive that Keras 3 wrote, which need no change. `None` for any
    /// other model, and for one that must be rewritten: it has lost an option, or has a Lambda
    /// whose function `is_supplied` does not know by name.
    pub fn keras_3_members(
        &self,
        is_supplied: impl Fn(&str) -> bool,
    ) -> Result<Option<Vec<(String, Location)>>> {
        let [folder, config, metadata, weights] = &self.files[..] else {
            return Ok(None);
        };
        let is_keras_3 = self.stated_version().is_some_and(Version::is_keras_3);
        if self.format != Format::Archive || !is_keras_3 || weights.name() != "model.weights.h5" {
            return Ok(None);
        }
        let must_be_read = |layer: &Layer| {
            let is_named = layer.option("function").and_then(function_name).is_some();
            // Keras would build such a layer without the option that it forgot to save.
            let is_restored = layer.options.contains_key("output_padding")
                && layer.saved.get("output_padding").is_none();
            is_restored || layer.is(&LAMBDA) && !is_named && !is_supplied(&layer.name)
        };
        match self.describe() {
            Ok((model, _)) if model.descendants().into_iter().any(must_be_read) => return Ok(None),
            // Keras would build another model than was saved.
            Err(fault) if fault.code == Code::InvalidGraph => return Err(fault),
            _ => {}
        }
        // Keras does not find the weights under such names.
        if open_hdf5(weights, weights.read()?)?.is_some_and(|file| file.has_backslashes()) {
            return Ok(None);
        }
        let files = [config, metadata, weights];
        let mut members = Vec::from(files.map(|file| (file.name(), file.clone())));
        if let Some(assets) = folder.child("assets") {
            members.extend(files_below("assets", assets)?);
        }
        Ok(Some(members))
    }
}
