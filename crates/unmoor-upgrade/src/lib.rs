//! Rewrites a model of any generation for Keras 3.
//!
//! The passes change the description of layers in place. `masks` and `modes` find the layers that Keras 3 would
//! run in another way, `wiring` and `ops` rebuild each graph, `options` and `arrays` respell each layer, and
//! `write` and `paths` give the config and the places of the weights. `compile` and `optimiser` carry what
//! training needs.

mod arrays;
mod classes;
mod compile;
mod custom;
mod graph;
mod masks;
mod modes;
mod ops;
mod optimiser;
mod options;
mod order;
mod paths;
mod wiring;
mod write;

use std::collections::BTreeMap;

use serde_json::json;
use unmoor_formats::{Piece, hdf5};
use unmoor_graph::Tensor;
use unmoor_model::{Code, Finding, Model};

use unmoor_keras::config::{Layer, Provider};
use unmoor_keras::version::Version;
use unmoor_keras::{Request, Source, import, weights};

type Result<T> = std::result::Result<T, Finding>;

fn is_among(name: &str, names: &str) -> bool {
    names.split_whitespace().any(|known| known == name)
}

/// The Keras whose configs are written.
const KERAS_3: Version = Version(3, 15);

/// Who takes the result.
#[derive(Clone, Debug)]
pub enum Purpose {
    /// Keras's own loader, which finds a layer's weights by its class and its place in the graph.
    File,
    /// The Python package, which finds them by the layer's name. It has these custom objects, each with whether
    /// it is a layer that makes a mask.
    Live(BTreeMap<String, bool>),
}

/// A model in Keras 3's terms.
#[derive(Default)]
pub struct Upgraded {
    /// The text of `config.json`.
    pub config: String,
    /// The weights and the optimiser's variables, by their paths.
    pub arrays: Vec<(String, Tensor)>,
    /// For each of the optimiser's variables, which of the old model's trainable weights it belongs to.
    pub owners: Vec<Option<usize>>,
    /// What users should know.
    pub warnings: Vec<Finding>,
}

/// What all passes share.
struct Upgrader<'a> {
    version: Version,
    purpose: &'a Purpose,
    refusals: Vec<Finding>,
    warnings: Vec<Finding>,
    /// Whether a trainable weight has changed its layout, so that an optimiser's slots no longer fit it.
    has_moved_weights: bool,
}

fn place(layer: &Layer) -> String {
    format!("{} ({})", layer.name, layer.class)
}

/// The finding for something that no Keras 3 model can do.
fn inexpressible(cause: impl std::fmt::Display) -> Finding {
    let advice = "Convert the model to ONNX, or load it with the tf-keras package. Or write the layer for Keras 3 \
                  and give it to unmoor.load_model in custom_objects, under the name of its class.";
    Finding::new(Code::UnsupportedLayer, cause, advice)
}

impl Upgrader<'_> {
    fn is_supplied(&self, name: &str) -> bool {
        matches!(self.purpose, Purpose::Live(supplied) if supplied.contains_key(name))
    }

    /// Warns that training will not go on as it would have.
    fn warn_of_training(&mut self, place: &str, cause: impl std::fmt::Display, advice: &str) {
        self.warnings
            .push(Finding::new(Code::TrainingState, cause, advice).at(place));
    }

    fn upgrade(&mut self, layer: &mut Layer) {
        if !layer.flag("trainable", true) {
            // Keras 3 does not hand the flag down when it loads a Sequential.
            layer
                .inner
                .iter_mut()
                .for_each(|inner| _ = inner.options.insert("trainable".into(), false.into()));
        }
        let place = place(layer);
        let done = match layer.provider {
            _ if layer.network.is_some() => self.rewire(layer),
            Provider::KerasOps => Ok(()),
            Provider::User => self.keep_custom(layer),
            _ => self
                .lay_out_weights(layer)
                .and_then(|()| self.respell(layer)),
        };
        match done {
            Ok(()) => layer.inner.iter_mut().for_each(|inner| self.upgrade(inner)),
            Err(fault) => self.refusals.push(fault.at(place)),
        }
    }
}

/// Gives inputs the shapes that a user asks for.
fn shape_inputs(model: &mut Layer, request: &Request) {
    for (name, shape) in &request.shaped_inputs() {
        let name = name.strip_suffix(":0").unwrap_or(name);
        if let (Some(input), Some(shape)) = (
            model.inner.iter_mut().find(|layer| layer.name == name),
            shape,
        ) {
            let sizes = shape.iter().map(|&size| (size >= 0).then_some(size));
            input.options.insert("batch_shape".into(), sizes.collect());
        }
    }
}

/// Runs the importer, which knows the shape of each weight, and leaves out what only ONNX cannot do.
fn check(
    model: &Layer,
    version: Version,
    request: &Request,
) -> std::result::Result<Option<Model>, Vec<Finding>> {
    let (imported, mut faults) = match import::import(model, version, request) {
        Ok(imported) => (Some(imported.model), Vec::new()),
        Err(fault) => (None, vec![fault]),
    };
    faults.extend(imported.iter().flat_map(Model::refusals));
    let is_stored = model
        .descendants()
        .iter()
        .any(|layer| layer.weights.as_ref().is_ok_and(|all| !all.is_empty()));
    faults.retain(|fault| match fault.code {
        Code::WeightsDoNotFit
        | Code::TooLarge
        | Code::UnknownName
        | Code::InvalidOption
        | Code::InvalidGraph => true,
        Code::UnknownRank => imported.is_none() && is_stored,
        _ => false,
    });
    if faults.is_empty() {
        Ok(imported)
    } else {
        Err(faults)
    }
}

/// The model in Keras 3's terms, and its inputs and outputs where they can be told.
pub fn upgrade(
    source: &Source,
    request: &Request,
    purpose: &Purpose,
) -> std::result::Result<(Upgraded, Option<Model>), Vec<Finding>> {
    let here = |fault: Finding| vec![fault.at(&source.files[0])];
    let (mut model, version) = source.describe().map_err(here)?;
    let warnings = source.theano_warning(&model).into_iter().collect();
    let mut upgrader = Upgrader {
        version,
        purpose,
        refusals: Vec::new(),
        warnings,
        has_moved_weights: false,
    };
    upgrader.mark_custom(&mut model);
    weights::bind(&mut model, source.store.as_ref(), version).map_err(here)?;
    let ends = check(&model, version, request)?;
    shape_inputs(&mut model, request);
    if !version.is_keras_3() {
        upgrader.keep_masking(&mut model).map_err(here)?;
        upgrader.keep_modes(&mut model);
    }
    let old_outputs = compile::output_names(&model);
    wiring::forget_unshared(&mut model);
    upgrader.upgrade(&mut model);
    if !upgrader.refusals.is_empty() {
        return Err(Finding::merge(upgrader.refusals));
    }
    let stored = source.arrays_as_stored().map_err(here)?;
    let trained = optimiser::trained(&model);
    if matches!(purpose, Purpose::File) {
        order::sort_as_keras_will(&mut model).map_err(here)?;
    }
    let mut arrays = upgrader.place_arrays(&model, &stored).map_err(here)?;
    let (mut config, mut owners) = (write::config(&model), Vec::new());
    if let Some(settings) = source.compile_settings()
        && let Some((compiled, optimiser)) = upgrader.compile(settings, &model, &old_outputs)
    {
        let state = source.optimiser_state(&stored).map_err(here)?;
        let variables = upgrader.carry_state(&optimiser, state, &trained, &model);
        for (at, (owner, array)) in variables.into_iter().enumerate() {
            arrays.push((format!("optimizer/vars/{at}"), array));
            owners.push(owner);
        }
        config["compile_config"] = compiled;
    }
    upgrader.warn_of_emulation(&model);
    let warnings = Finding::merge(upgrader.warnings);
    Ok((
        Upgraded {
            config: write::text(&config),
            arrays,
            owners,
            warnings,
        },
        ends,
    ))
}

impl Upgraded {
    /// The members of its `.keras` archive.
    pub fn members(&self) -> Result<Vec<(String, Vec<Piece>)>> {
        let too_large = || {
            let cause =
                "a weight holds text, or the model has over 65,000 layers or optimiser variables";
            Finding::new(Code::TooLarge, cause, "Load it with unmoor.load_model.")
        };
        let Version(major, minor) = KERAS_3;
        let metadata = json!({"keras_version": format!("{major}.{minor}.0"), "unmoor_version": env!("CARGO_PKG_VERSION")});
        Ok(vec![
            (
                "metadata.json".into(),
                vec![Piece::Bytes(metadata.to_string().into())],
            ),
            (
                "config.json".into(),
                vec![Piece::Bytes(self.config.clone().into())],
            ),
            (
                "model.weights.h5".into(),
                hdf5::write(&self.arrays, &["vars"]).ok_or_else(too_large)?,
            ),
        ])
    }
}
