//! A Keras model whose files are open.

mod carried;
mod open;
mod partner;
mod saved_model;
mod stored;
mod web;
mod yaml;

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::Value;
use unmoor_formats::Location;
use unmoor_graph::Tensor;
use unmoor_model::{Code, Declared, Finding, Imported, Summary};

use crate::Result;
use crate::config::{Layer, Named, lambda, short_name, size_of};
use crate::decode::{self, early, release};
use crate::import::{self, Request};
use crate::layers::{LAMBDA, SavedModels};
use crate::libraries;
use crate::version::Version;
use crate::weights::{self, Store};

/// What holds the architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// An HDF5 file, as `model.save("model.h5")` writes it.
    Hdf5,
    /// A `.keras` zip or folder.
    Archive,
    /// What `model.to_json()` or `model.to_yaml()` gives.
    Json,
    /// The JSON of a layers model of TensorFlow.js.
    Web,
}

/// A Keras model whose files are open.
pub struct Source {
    format: Format,
    files: Vec<Location>,
    /// `None` for a file that holds only weights.
    architecture: Option<Value>,
    /// `None` for a bare architecture.
    store: Option<Store>,
    version: Option<String>,
    /// The files beside this half that complete it equally well.
    rivals: Vec<String>,
    /// The library that wrote it, if that is not Keras.
    written_by: Option<String>,
    backend: Option<String>,
    /// How an HDF5 model was compiled.
    compiled: Option<Value>,
    /// The HDF5 files behind `store`, which may hold more: an optimiser's state, or a subclassed
    /// model's weights.
    holders: Vec<Location>,
    /// Without such files, the optimiser's variables in its own order.
    optimiser: Named,
    /// Without such files, the arrays under the paths that Keras would give them.
    as_stored: Named,
    /// The notice that the architecture and the weights were paired by their folder.
    pairing: Option<Finding>,
}

fn declared((key, array): (&String, &Tensor)) -> Declared {
    Declared {
        key: key.clone(),
        dtype: array.dtype().to_string(),
        shape: Some(array.shape().iter().map(|&size| size as i64).collect()),
    }
}

fn set_in_lambdas(model: &mut Layer, key: &str, value: Value) {
    model.for_each(&mut |layer| {
        if layer.is(&LAMBDA) {
            layer.set(key, value.clone());
        }
    });
}

/// The name of a Lambda, and its function in Python.
fn shown(layer: &Layer) -> (String, String) {
    let function = match lambda::function(layer, "function") {
        Ok(function) => function.show(),
        Err(fault) => format!("a function that {}", fault.cause),
    };
    (layer.name.clone(), function)
}

impl Source {
    fn new(format: Format, place: &Location) -> Self {
        Self {
            format,
            files: vec![place.clone()],
            architecture: None,
            store: None,
            version: None,
            rivals: Vec::new(),
            written_by: None,
            backend: None,
            compiled: None,
            holders: Vec::new(),
            optimiser: Vec::new(),
            as_stored: Vec::new(),
            pairing: None,
        }
    }

    /// What holds the architecture.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The files that were opened, the main one first.
    pub fn files(&self) -> &[Location] {
        &self.files
    }

    /// Places a finding in the main file.
    pub fn locate(&self, finding: Finding) -> Finding {
        finding.at(&self.files[0])
    }

    /// Takes the model to be from this Keras, whatever its file says.
    pub fn assume_version(&mut self, version: &str) -> Result<()> {
        if Version::parse(version).is_none() {
            let cause = format!("'{version:.40}' is not a version of Keras");
            let advice =
                "Write the version as keras.__version__ prints it, such as 2.2.4 or 3.15.1.";
            return Err(Finding::new(Code::InvalidOption, cause, advice).at("--keras-version"));
        }
        self.version = Some(version.to_owned());
        Ok(())
    }

    fn stated_version(&self) -> Option<Version> {
        Version::parse(self.version.as_deref()?)
    }

    /// The model as a layer, without its weights, and the version whose behaviour it has.
    pub fn describe(&self) -> Result<(Layer, Version)> {
        let Some(architecture) = &self.architecture else {
            if !self.rivals.is_empty() {
                let cause = "this file holds weights, and several architectures beside it fit them";
                let advice = format!(
                    "Convert the right architecture, and pass this file with --weights. The \
                        architectures are: {}.",
                    unmoor_model::list_names(&self.rivals)
                );
                return Err(self.locate(Finding::new(Code::MissingGraph, cause, advice)));
            }
            let cause = "this file holds weights, but not the architecture that uses them";
            let advice = "Convert the JSON from model.to_json() and pass this file with \
                --weights, or build the model in Keras, load the weights and call model.save().";
            return Err(self.locate(Finding::new(Code::MissingGraph, cause, advice)));
        };
        let version = release::of(architecture, self.version.as_deref());
        let mut model = decode::model(architecture, version).map_err(|fault| self.locate(fault))?;
        let stated = self.version.as_deref();
        let tensorflow = release::of_tensorflow(architecture, stated);
        early::mark(&mut model, version, stated, tensorflow);
        if model.contains(&LAMBDA) {
            let is_channels_first = model
                .descendants()
                .into_iter()
                .any(Layer::is_channels_first);
            set_in_lambdas(&mut model, lambda::TENSORFLOW, tensorflow.into());
            set_in_lambdas(&mut model, lambda::CHANNELS_FIRST, is_channels_first.into());
        }
        Ok((model, version))
    }

    /// The same, with what the user says of the names in its Lambdas.
    pub fn describe_for(&self, request: &Request) -> Result<(Layer, Version)> {
        let (mut model, version) = self.describe()?;
        if model.contains(&LAMBDA) {
            let definitions = lambda::definitions(request.define())?;
            set_in_lambdas(&mut model, lambda::DEFINITIONS, definitions.into());
        }
        Ok((model, version))
    }

    /// Gives each layer of the described model its weights.
    pub fn bind_weights(&self, model: &mut Layer, version: Version) -> Result<()> {
        weights::bind(model, self.store.as_ref(), version).map_err(|fault| self.locate(fault))
    }

    /// What the described model was compiled with, if it was.
    pub fn compile_settings(&self) -> Option<&Value> {
        let architecture = self.architecture.as_ref()?;
        let places = [
            self.compiled.as_ref(),
            architecture.get("compile_config"),
            architecture["config"].get("compile_config"),
        ];
        let is_filled = |json: &&Value| json.as_object().is_some_and(|all| !all.is_empty());
        places.into_iter().flatten().find(is_filled)
    }

    fn training(&self) -> Option<String> {
        let settings = self.compile_settings()?;
        let optimiser = settings.get("optimizer_config");
        let optimiser = optimiser.or(settings.get("optimizer"))?;
        let name = optimiser.as_str().or(optimiser["class_name"].as_str())?;
        Some(format!("compiled with {}", short_name(name)))
    }

    /// What the files say of the model.
    pub fn summary(&self) -> Summary {
        let mut op_counts = BTreeMap::new();
        let mut lambdas = Vec::new();
        if let Ok((model, _)) = self.describe() {
            for layer in model.descendants().into_iter().skip(1) {
                if layer.is(&LAMBDA) {
                    lambdas.push(shown(layer));
                }
                *op_counts.entry(layer.class.clone()).or_default() += 1;
            }
        }
        let producer = match &self.version {
            Some(version) => format!("Keras {version}"),
            None => "Keras".into(),
        };
        let arrays = self.store.as_ref().map(Store::arrays).unwrap_or_default();
        let stored = size_of(arrays.iter().map(|&(_, array)| array));
        let tensors = match self.architecture {
            Some(_) => Vec::new(),
            None => arrays.into_iter().map(declared).collect(),
        };
        Summary {
            producer: self.written_by.clone().or(Some(producer)),
            op_counts,
            lambdas,
            stored,
            tensors,
            training: self.training(),
            ..Summary::default()
        }
    }

    /// Builds the model.
    pub fn import(
        &self,
        request: &Request,
        saved_models: Option<&dyn SavedModels>,
    ) -> Result<Imported> {
        let (mut model, version) = self.describe_for(request)?;
        libraries::set_aside(&mut model);
        self.bind_weights(&mut model, version)?;
        let assumptions = libraries::recognise(&mut model, self.store.as_ref(), version);
        let imported = import::import(&model, version, request, saved_models);
        let mut imported = imported.map_err(|fault| self.locate(fault))?;
        imported.warnings.extend(assumptions);
        imported.warnings.extend(self.warnings(&model));
        Ok(imported)
    }

    /// Checks the weights that were read so far, where opening has not.
    pub fn verify(&self) -> Result<()> {
        if let Some(Store::Objects(objects)) = &self.store {
            objects.checkpoint.verify()?;
        }
        Ok(())
    }

    /// The warning for a config of Keras 3 that states no release, if that matters to its layers.
    fn unstated_release(&self, model: &Layer, architecture: &Value) -> Option<Finding> {
        let (&assumed, others) = release::candidates(architecture).split_first()?;
        if self.version.is_some() || release::of(architecture, None) != assumed {
            return None;
        }
        let differences = |&other| import::differences(model, [assumed, other]).unwrap_or_default();
        let places = others.iter().flat_map(differences).unique().collect_vec();
        places.first()?;
        let Version(major, minor) = assumed;
        let cause = format!(
            "releases of Keras 3 differ in this layer, and the file does not say which of \
                them wrote it; unmoor assumes {major}.{minor}"
        );
        let advice = "Name the release that wrote the file, as in --keras-version 3.8.0.";
        Some(Finding::new(Code::UncertainRelease, cause, advice).at_all(places))
    }

    /// The warning for a model of Keras 3 that computes something else in the Keras that will run
    /// it.
    pub fn changed_since(
        &self,
        model: &Layer,
        written: Version,
        running: Version,
    ) -> Option<Finding> {
        if !written.is_keras_3() || written == running {
            return None;
        }
        let places = import::differences(model, [written, running])?;
        places.first()?;
        let [written, running] =
            [written, running].map(|Version(major, minor)| format!("{major}.{minor}"));
        let cause = format!(
            "this layer may give other results in Keras {running} than in Keras {written}, \
                which wrote the model"
        );
        let advice = "Run the model in the release that wrote it, or convert it to ONNX, which \
            keeps its results.";
        Some(Finding::new(Code::ChangedLayer, cause, advice).at_all(places))
    }

    /// Where the result may differ from that of the Keras which wrote the described model.
    pub fn warnings(&self, model: &Layer) -> Vec<Finding> {
        if self.written_by.is_some() {
            return Vec::new();
        }
        let architecture = self.architecture.as_ref().unwrap_or(&Value::Null);
        let mut warnings = release::warnings(model, architecture, self.version.as_deref());
        warnings.extend(self.pairing.clone());
        warnings.extend(self.unstated_release(model, architecture));
        let convolves = |layer: &&Layer| layer.class.contains("Conv");
        if self.backend.as_deref() == Some("theano") && model.descendants().iter().any(convolves) {
            warnings.push(theano_warning());
        }
        warnings.into_iter().map(|each| self.locate(each)).collect()
    }
}

fn theano_warning() -> Finding {
    let cause = "this model was saved with Theano, which flips kernels as it convolves; unmoor \
        applies them unflipped, as tf.keras does";
    let advice = "For Theano's results, load the file in Keras 2.2 on TensorFlow, which flips \
        them, and save it again.";
    Finding::new(Code::TheanoKernels, cause, advice)
}
