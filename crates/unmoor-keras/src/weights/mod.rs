//! Finds the arrays of each layer.

mod by_name;
mod by_order;
mod by_path;
mod checkpoint;
mod keras_1;
mod lora;
mod store;
mod unnamed;

pub use checkpoint::{CheckpointGraph, Objects, stored};
pub use store::{Paths, Store, name_list, open_hdf5};
use unmoor_model::{Code, Finding};

use crate::Result;
use crate::config::{CustomWeights, Layer};
use crate::version::Version;

/// Makes each use of a weight inside a layer give this finding.
fn spoil(layer: &mut Layer, fault: &Finding) {
    layer.for_each(&mut |layer| layer.weights = Err(fault.clone()));
}

/// Gives each layer its weights. A layer whose weights do not fit keeps the finding until it is
/// needed.
pub fn bind(model: &mut Layer, store: Option<&Store>, version: Version) -> Result<()> {
    let is_subclass = model.network.is_none();
    match store {
        Some(Store::Ordered(lists)) if is_subclass => {
            let arrays = lists.iter().flat_map(|(_, named)| named.clone());
            model.custom_weights = CustomWeights::Listed(arrays.collect());
        }
        Some(Store::Paths(_)) if is_subclass => {
            model.custom_weights = CustomWeights::Below(String::new());
        }
        Some(Store::Ordered(lists)) => by_order::bind(model, lists, version)?,
        Some(Store::Paths(paths)) => by_path::bind(model, paths, version)?,
        Some(Store::Named(named)) => by_name::bind(model, named, version)?,
        Some(Store::Objects(objects)) => objects.bind(model, version),
        None => {
            let cause = "the architecture comes without weights";
            let advice = "Use --weights to name the file that model.save_weights() wrote.";
            spoil(model, &Finding::new(Code::MissingWeights, cause, advice));
        }
    }
    if version.is_keras_1() {
        model.for_each(&mut keras_1::modernise);
    }
    Ok(())
}
