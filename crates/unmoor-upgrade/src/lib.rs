//! Rewrites a Keras model of any generation for Keras 3.
//!
//! The passes change the description of layers in place, and ask the table of layers what each
//! class needs. `masks` and `modes` find the layers that Keras 3 would run in another way, `wiring`
//! and `ops` rebuild each graph, and `respell` changes each layer. `write` and `paths` then give
//! the config and the places of the weights, and `training` carries what `fit` needs.

mod custom;
mod emulation;
mod graph;
mod masks;
mod modes;
mod objects;
mod ops;
mod paths;
mod respell;
mod training;
mod upgrader;
mod wiring;
mod write;

use serde_json::json;
use unmoor_formats::{Piece, hdf5};
use unmoor_graph::Tensor;
use unmoor_keras::config::Layer;
use unmoor_keras::version::Version;
use unmoor_keras::{Request, Source, import};
use unmoor_model::{Code, Finding, Model};
pub use upgrader::Purpose;
use upgrader::Upgrader;

type Result<T, E = Finding> = std::result::Result<T, E>;

/// The Keras whose configs are written.
const KERAS_3: Version = Version(3, 15);

/// A model in Keras 3's terms.
#[derive(Default)]
pub struct Upgraded {
    /// The text of `config.json`.
    pub config: String,
    /// The weights and the optimiser's variables, by their paths.
    pub arrays: Vec<(String, Tensor)>,
    /// For each of the optimiser's variables, which of the old model's trainable weights it
    /// belongs to.
    pub owners: Vec<Option<usize>>,
    /// What users should know.
    pub warnings: Vec<Finding>,
}

/// Gives inputs the shapes that a user asks for.
fn shape_inputs(model: &mut Layer, request: &Request) {
    for layer in &mut model.inner {
        if let Some(shape) = import::asked_shape(request, &layer.name) {
            let sizes = shape.iter().map(|&size| (size >= 0).then_some(size));
            layer.set("batch_shape", sizes.collect::<Vec<_>>());
        }
    }
}

/// Runs the importer, which knows the shape of each weight. Its faults count unless they are only
/// what ONNX cannot do.
fn check(
    model: &Layer,
    version: Version,
    request: &Request,
) -> Result<Option<Model>, Vec<Finding>> {
    let (imported, mut faults) = match import::import(model, version, request, None) {
        Ok(imported) => (Some(imported.model), Vec::new()),
        Err(fault) => (None, vec![fault]),
    };
    faults.extend(imported.iter().flat_map(Model::refusals));
    let is_weighted = |layer: &Layer| layer.weights.as_ref().is_ok_and(|all| !all.is_empty());
    let has_weights = model.descendants().into_iter().any(is_weighted);
    faults.retain(|fault| match fault.code {
        Code::WeightsDoNotFit
        | Code::TooLarge
        | Code::UnknownName
        | Code::InvalidOption
        | Code::InvalidGraph => true,
        Code::UnknownRank => imported.is_none() && has_weights,
        _ => false,
    });
    if !faults.is_empty() {
        return Err(faults);
    }
    Ok(imported)
}

/// A model in Keras 3's terms, and its inputs and outputs where they can be told.
pub fn upgrade(
    source: &Source,
    request: &Request,
    purpose: &Purpose,
) -> Result<(Upgraded, Option<Model>), Vec<Finding>> {
    let here = |fault| vec![source.locate(fault)];
    let (mut model, version) = source.describe_for(request).map_err(here)?;
    if import::is_cut(&model, request) {
        let cause = "a model for Keras 3 keeps its own inputs, and cannot start at an inner layer";
        let advice = "Convert to ONNX or to a SavedModel, or name only the model's inputs.";
        return Err(vec![
            Finding::new(Code::UnsupportedOption, cause, advice).at("--inputs"),
        ]);
    }
    let mut upgrader = Upgrader::new(version, purpose);
    custom::mark(&upgrader, &mut model);
    source.bind_weights(&mut model, version).map_err(here)?;
    upgrader.warnings = source.warnings(&model);
    let changed = source.changed_since(&model, version, purpose.release());
    upgrader.warnings.extend(changed);
    let ends = check(&model, version, request)?;
    shape_inputs(&mut model, request);
    if !version.is_keras_3() {
        masks::keep(&upgrader, &mut model).map_err(here)?;
    }
    if version.keeps_recorded_mode() {
        modes::keep(&mut upgrader, &mut model);
    }
    let old_outputs = training::output_names(&model);
    wiring::forget_unshared(&mut model);
    respell::everything(&mut upgrader, &mut model);
    if !upgrader.refusals.is_empty() {
        return Err(Finding::merge(upgrader.refusals));
    }
    let upgraded = finish(source, upgrader, model, &old_outputs).map_err(here)?;
    Ok((upgraded, ends))
}

/// Writes out a model whose layers have been respelt.
fn finish(
    source: &Source,
    mut upgrader: Upgrader,
    mut model: Layer,
    old_outputs: &[String],
) -> Result<Upgraded> {
    let stored = source.arrays_as_stored()?;
    let trained = training::trained(&model);
    if upgrader.writes_file() {
        graph::sort_as_keras_will(&mut model)?;
    }
    let mut arrays = paths::place_arrays(&upgrader, &model, &stored)?;
    let mut config = write::config(&model);
    let mut owners = Vec::new();
    if let Some(settings) = source.compile_settings()
        && let Some(optimiser) = training::optimiser(&mut upgrader, settings)
    {
        config["compile_config"] =
            training::compile(&mut upgrader, settings, &optimiser, &model, old_outputs);
        let state = source.optimiser_state(&stored)?;
        let variables = training::carry_state(&mut upgrader, &optimiser, &state, &trained, &model);
        for (at, (owner, array)) in variables.into_iter().enumerate() {
            arrays.push((format!("optimizer/vars/{at}"), array));
            owners.push(owner);
        }
    }
    if upgrader.writes_file() {
        upgrader.warnings.extend(emulation::warning(&model));
    }
    Ok(Upgraded {
        config: write::text(&config),
        arrays,
        owners,
        warnings: Finding::merge(upgrader.warnings),
    })
}

impl Upgraded {
    /// The members of its `.keras` archive.
    pub fn members(&self) -> Result<Vec<(String, Vec<Piece>)>> {
        let Some(weights) = hdf5::write(&self.arrays, &["vars"]) else {
            let cause = "unmoor cannot write this model as a .keras file: a weight holds text, or \
                the model has over 65,000 layers or optimiser variables";
            let advice =
                "Load the original file with unmoor.load_model, which needs no .keras file.";
            return Err(Finding::new(Code::TooLarge, cause, advice));
        };
        let Version(major, minor) = KERAS_3;
        let metadata = json!({
            "keras_version": format!("{major}.{minor}.0"),
            "unmoor_version": env!("CARGO_PKG_VERSION"),
        });
        let text = |text: String| vec![Piece::Bytes(text.into())];
        Ok(vec![
            ("metadata.json".into(), text(metadata.to_string())),
            ("config.json".into(), text(self.config.clone())),
            ("model.weights.h5".into(), weights),
        ])
    }
}

/// The warning for a `.keras` file of Keras 3 that is taken as it is, if its layers have changed.
pub fn changes_for(source: &Source, purpose: &Purpose) -> Option<Finding> {
    let (mut model, version) = source.describe().ok()?;
    if version == purpose.release() {
        return None;
    }
    source.bind_weights(&mut model, version).ok()?;
    source.changed_since(&model, version, purpose.release())
}
