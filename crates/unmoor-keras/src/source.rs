//! Tells Keras files by their content, and opens them.

use std::collections::BTreeMap;

use serde_json::Value;
use unmoor_formats::hdf5::Hdf5;
use unmoor_formats::{Error, Location, unpack};
use unmoor_graph::Tensor;
use unmoor_model::{Code, Declared, Finding, Imported, Summary};

use crate::config::{self, Layer, json};
use crate::version::Version;
use crate::weights::{self, Named, Store};
use crate::{Request, Result, import};

/// What holds the architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// An HDF5 file, as `model.save("model.h5")` writes it.
    Hdf5,
    /// A `.keras` zip or folder.
    Archive,
    /// What `model.to_json()` gives.
    Json,
}

/// A Keras model whose files are open.
pub struct Source {
    pub format: Format,
    pub files: Vec<Location>,
    /// `None` for a file that holds only weights.
    pub architecture: Option<Value>,
    /// `None` for a bare architecture.
    pub store: Option<Store>,
    pub version: Option<String>,
    pub backend: Option<String>,
    /// How an HDF5 model was compiled.
    pub compiled: Option<Value>,
    /// The HDF5 files behind `store`, which may hold more: an optimiser's state, a subclassed model's weights.
    pub holders: Vec<Location>,
    /// Without such files, the optimiser's variables in its own order,
    pub optimiser: Named,
    /// and the arrays under the paths that Keras would give them.
    pub as_stored: Named,
}

fn text(json: &Value, key: &str) -> Option<String> {
    json[key].as_str().map(str::to_owned)
}

fn is_architecture(json: &Value) -> bool {
    json["class_name"].is_string() && (json["config"].is_object() || json["config"].is_array())
}

fn read_json(place: &Location, text: &[u8]) -> Result<Value> {
    Ok(json::parse(text)
        .map_err(|cause| Error::damaged(place, format!("its JSON cannot be read: {cause}")))?)
}

impl Source {
    /// Opens a file or a folder, if it is Keras's. Weights in `weights` take the place of any that it holds.
    pub fn open(place: &Location, weights: Option<&Location>) -> Result<Option<Self>> {
        let opened = if place.is_folder() {
            Self::in_folder(place)?
        } else {
            Self::in_file(place)?
        };
        let Some(weights) = weights else {
            return Ok(opened);
        };
        let Some(mut source) = opened else {
            return Ok(None);
        };
        let unpacked = if weights.is_folder() {
            None
        } else {
            unpack(weights, &weights.read()?)?
        };
        let holder = Self::open(unpacked.as_ref().unwrap_or(weights), None)?;
        let Some(Self {
            store: Some(store),
            files,
            version,
            backend,
            holders,
            ..
        }) = holder
        else {
            let advice = "Pass the HDF5 file that model.save_weights(\"model.weights.h5\") writes.";
            return Err(
                Finding::new(Code::MissingWeights, "this holds no Keras weights", advice)
                    .at(weights),
            );
        };
        source.files.extend(files);
        let (version, backend) = (source.version.or(version), backend.or(source.backend));
        Ok(Some(Self {
            store: Some(store),
            version,
            backend,
            holders,
            ..source
        }))
    }

    pub fn new(format: Format, place: &Location) -> Self {
        Self {
            format,
            files: vec![place.clone()],
            architecture: None,
            store: None,
            version: None,
            backend: None,
            compiled: None,
            holders: Vec::new(),
            optimiser: Vec::new(),
            as_stored: Vec::new(),
        }
    }

    fn in_file(place: &Location) -> Result<Option<Self>> {
        let blob = place.read()?;
        if let Some(source) = crate::carried::open(place, &blob)? {
            return Ok(Some(source));
        }
        if let Some(file) = weights::open_hdf5(place, blob.clone())? {
            return Self::in_hdf5(place, file);
        }
        let Some(json) = json::parse_object(&blob) else {
            // What starts as an architecture does is one, however it goes on.
            let is_architecture = [&b"{\"class_name\""[..], b"{\"module\""]
                .iter()
                .any(|start| blob.starts_with(start));
            return if is_architecture {
                read_json(place, &blob).map(|_| None)
            } else {
                Ok(None)
            };
        };
        if let Some((store, shards)) = Store::sharded(place, &json)? {
            let files = [std::slice::from_ref(place), &shards].concat();
            return Ok(Some(Self {
                files,
                store: Some(store),
                holders: shards,
                ..Self::new(Format::Hdf5, place)
            }));
        }
        if !is_architecture(&json) {
            return Ok(None);
        }
        let folder = place.parent();
        if place.name().eq_ignore_ascii_case("config.json")
            && let Some(whole) = Self::in_folder(&folder)?
        {
            return Ok(Some(whole));
        }
        let (version, backend) = (text(&json, "keras_version"), text(&json, "backend"));
        Ok(Some(Self {
            architecture: Some(json),
            version,
            backend,
            ..Self::new(Format::Json, place)
        }))
    }

    fn in_hdf5(place: &Location, file: Hdf5) -> Result<Option<Self>> {
        let attributes = file.texts("")?;
        let attribute = |key: &str| attributes.get(key).and_then(|texts| texts.first()).cloned();
        let architecture = attribute("model_config")
            .map(|json| read_json(place, json.as_bytes()))
            .transpose()?;
        let store = Store::in_hdf5(file)?;
        if architecture.is_none() && store.is_none() {
            let advice = "Pass a file that Keras's model.save() wrote.";
            return Err(Finding::new(
                Code::NotAModel,
                "this HDF5 file holds no Keras model",
                advice,
            )
            .at(place));
        }
        let (version, backend) = (attribute("keras_version"), attribute("backend"));
        let compiled =
            attribute("training_config").and_then(|json| json::parse_object(json.as_bytes()));
        let holders = vec![place.clone()];
        Ok(Some(Self {
            architecture,
            store,
            version,
            backend,
            compiled,
            holders,
            ..Self::new(Format::Hdf5, place)
        }))
    }

    fn in_folder(folder: &Location) -> Result<Option<Self>> {
        let file = |name: &str| folder.child(name).filter(Location::is_file);
        let (Some(config), Some(metadata)) = (file("config.json"), file("metadata.json")) else {
            return Ok(None);
        };
        let version =
            json::parse_object(&metadata.read()?).and_then(|json| text(&json, "keras_version"));
        let weights = ["model.weights.h5", "variables.h5", "model.weights.json"]
            .into_iter()
            .find_map(file);
        if version.is_none() && weights.is_none() {
            return Ok(None);
        } else if version.is_none() {
            return Err(
                Error::damaged(&metadata, "it does not say which Keras wrote the model").into(),
            );
        }
        let architecture = Some(read_json(&config, &config.read()?)?);
        let (mut files, mut store, mut holders) =
            (vec![folder.clone(), config, metadata], None, Vec::new());
        if let Some(weights) = weights {
            let held = Self::in_file(&weights)?.filter(|held| held.store.is_some());
            let mut held = held.ok_or_else(|| Error::damaged(&weights, "it holds no weights"))?;
            files.append(&mut held.files);
            holders = held.holders;
            store = held
                .store
                .map(|store| store.with_assets(folder.child("assets")));
        }
        Ok(Some(Self {
            files,
            architecture,
            store,
            version,
            holders,
            ..Self::new(Format::Archive, folder)
        }))
    }

    /// What holds the architecture.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The files that were opened, the main one first.
    pub fn files(&self) -> &[Location] {
        &self.files
    }

    /// The model as a layer, without its weights, and the version whose behaviour it has.
    pub fn describe(&self) -> Result<(Layer, Version)> {
        let Some(architecture) = &self.architecture else {
            let cause = "this file holds weights, but not the architecture that uses them";
            let advice = "Convert the JSON from model.to_json() and pass this file with --weights, or build the \
                          model in Keras, load the weights and call model.save().";
            return Err(Finding::new(Code::MissingGraph, cause, advice).at(&self.files[0]));
        };
        let stated = self.version.as_deref().and_then(Version::parse);
        let version = stated.unwrap_or_else(|| config::likely_version(architecture));
        let mut model =
            config::describe(architecture, version).map_err(|fault| fault.at(&self.files[0]))?;
        config::unite_shared(&mut model);
        Ok((model, version))
    }

    fn training(&self) -> Option<String> {
        let compiled = self.compiled.as_ref().or(self.architecture.as_ref())?;
        let optimiser = [
            "/optimizer_config",
            "/compile_config/optimizer",
            "/config/compile_config/optimizer",
        ]
        .iter()
        .find_map(|path| compiled.pointer(path))?;
        let name = optimiser.as_str().or(optimiser["class_name"].as_str())?;
        Some(format!("compiled with {}", name.rsplit('>').next()?))
    }

    /// What the files say of the model.
    pub fn summary(&self) -> Summary {
        let mut op_counts = BTreeMap::new();
        if let Ok((model, _)) = self.describe() {
            for layer in model.descendants().into_iter().skip(1) {
                *op_counts.entry(layer.class.clone()).or_default() += 1;
            }
        }
        let producer = Some(
            self.version
                .as_ref()
                .map_or("Keras".into(), |version| format!("Keras {version}")),
        );
        let stored = weights::size_of(
            self.store
                .iter()
                .flat_map(Store::arrays)
                .map(|(_, array)| array),
        );
        let declared = |(key, array): (String, &Tensor)| {
            let shape = Some(array.shape().iter().map(|&size| size as i64).collect());
            Declared {
                key,
                dtype: array.dtype().to_string(),
                shape,
            }
        };
        let unused = self.store.iter().filter(|_| self.architecture.is_none());
        let tensors = unused.flat_map(Store::arrays).map(declared).collect();
        Summary {
            producer,
            op_counts,
            stored,
            tensors,
            training: self.training(),
            ..Summary::default()
        }
    }

    /// Builds the model.
    pub fn import(&self, request: &Request) -> Result<Imported> {
        let (mut model, version) = self.describe()?;
        weights::bind(&mut model, self.store.as_ref(), version)
            .map_err(|fault| fault.at(&self.files[0]))?;
        let mut imported =
            import::import(&model, version, request).map_err(|fault| fault.at(&self.files[0]))?;
        imported.warnings.extend(self.theano_warning(&model));
        Ok(imported)
    }

    pub fn theano_warning(&self, model: &Layer) -> Option<Finding> {
        let convolves = |layer: &&Layer| layer.class.contains("Conv");
        let cause = "Theano flips kernels as it convolves; they are applied unflipped here, as tf.keras does";
        let advice = "For Theano's results, load the file in Keras 2.2 on TensorFlow, which flips them, and \
                      save it again.";
        (self.backend.as_deref() == Some("theano") && model.descendants().iter().any(convolves))
            .then(|| Finding::new(Code::TheanoKernels, cause, advice).at(&self.files[0]))
    }

    /// Every array of the newer layout, under the path that it has in its file.
    pub fn arrays_as_stored(&self) -> Result<BTreeMap<String, Tensor>> {
        let mut arrays: BTreeMap<_, _> = self.as_stored.iter().cloned().collect();
        let Some(Store::Paths { arrays: known, .. }) = &self.store else {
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
        Ok(if arrays.is_empty() {
            known.clone()
        } else {
            arrays
        })
    }

    /// The optimiser's variables in its own order, given the result of `arrays_as_stored`.
    pub fn optimiser_state(&self, stored: &BTreeMap<String, Tensor>) -> Result<Vec<Tensor>> {
        const GROUP: &str = "optimizer_weights";
        let mut state: Vec<_> = self
            .optimiser
            .iter()
            .map(|(_, array)| array.clone())
            .collect();
        if let (Some(Store::Ordered(_)), [place]) = (&self.store, &self.holders[..])
            && let Some(file) = weights::open_hdf5(place, place.read()?)?
        {
            for name in weights::name_list(&file, GROUP, "weight_names")?.unwrap_or_default() {
                state.extend(file.array(&format!("{GROUP}/{name}"))?);
            }
        } else if state.is_empty() {
            // A loss scale keeps the real optimiser inside it.
            let numbered = |group: &str| -> Vec<_> {
                (0..)
                    .map_while(|at| stored.get(&format!("{group}/vars/{at}")).cloned())
                    .collect()
            };
            let groups = [
                "optimizer/inner_optimizer",
                "optimizer/_optimizer",
                "optimizer",
            ];
            state = groups
                .into_iter()
                .map(numbered)
                .find(|state| !state.is_empty())
                .unwrap_or_default();
        }
        Ok(state)
    }
}

impl Source {
    pub fn compile_settings(&self) -> Option<&Value> {
        let architecture = self.architecture.as_ref()?;
        let places = [
            self.compiled.as_ref(),
            architecture.get("compile_config"),
            architecture["config"].get("compile_config"),
        ];
        places
            .into_iter()
            .flatten()
            .find(|json| json.as_object().is_some_and(|all| !all.is_empty()))
    }

    /// The members of a `.keras` archive that Keras 3 wrote, which need no change. `None` for any other model.
    pub fn keras_3_members(&self) -> Result<Option<Vec<(String, Location)>>> {
        let is_keras_3 = self
            .version
            .as_deref()
            .and_then(Version::parse)
            .is_some_and(Version::is_keras_3);
        let [folder, config, metadata, weights] = &self.files[..] else {
            return Ok(None);
        };
        if self.format != Format::Archive || !is_keras_3 || weights.name() != "model.weights.h5" {
            return Ok(None);
        }
        // Keras does not find the weights under such names.
        if weights::open_hdf5(weights, weights.read()?)?.is_some_and(|file| file.has_backslashes())
        {
            return Ok(None);
        }
        let mut members =
            Vec::from([config, metadata, weights].map(|file| (file.name(), file.clone())));
        let mut pending = Vec::from_iter(
            folder
                .child("assets")
                .map(|assets| ("assets".to_owned(), assets)),
        );
        while let Some((path, place)) = pending.pop() {
            if place.is_folder() {
                pending.extend(
                    place
                        .list()?
                        .into_iter()
                        .map(|entry| (format!("{path}/{}", entry.name), entry.location)),
                );
            } else {
                members.push((path, place));
            }
        }
        Ok(Some(members))
    }
}
