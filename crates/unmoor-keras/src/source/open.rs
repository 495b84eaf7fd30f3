//! Tells Keras files by their content, and opens them.

use serde_json::Value;
use unmoor_formats::hdf5::Hdf5;
use unmoor_formats::{Error, Location, unpack};
use unmoor_model::{Code, Finding};

use super::{Format, Source, carried, yaml};
use crate::Result;
use crate::config::json;
use crate::weights::{self, Objects, Store};

/// The names that the weights have in a `.keras` file.
const WEIGHTS_FILES: [&str; 3] = ["model.weights.h5", "variables.h5", "model.weights.json"];

fn text(json: &Value, key: &str) -> Option<String> {
    json[key].as_str().map(str::to_owned)
}

fn is_architecture(json: &Value) -> bool {
    json["class_name"].is_string() && (json["config"].is_object() || json["config"].is_array())
}

/// What starts as an architecture does is one, however it goes on.
fn starts_as_architecture(bytes: &[u8]) -> bool {
    const FIRST_KEYS: [&str; 4] = ["class_name", "module", "backend", "keras_version"];
    let Some(members) = json::unmarked(bytes).trim_ascii_start().strip_prefix(b"{") else {
        return false;
    };
    // A text that Python printed has single quotes.
    let [b'"' | b'\'', key @ ..] = members.trim_ascii_start() else {
        return false;
    };
    let after_key = FIRST_KEYS
        .iter()
        .find_map(|first| key.strip_prefix(first.as_bytes()));
    matches!(after_key, Some([b'"' | b'\'', ..]))
}

fn read_json(place: &Location, text: &[u8]) -> Result<Value> {
    let unreadable = |cause| Error::damaged(place, format!("its JSON cannot be read: {cause}"));
    Ok(json::parse(text).map_err(unreadable)?)
}

impl Source {
    /// Opens a file or a folder, if it is Keras's. Those in `weights` take the place of any
    /// weights that it holds. Without them, half a model is completed from beside it.
    pub fn open(place: &Location, weights: Option<&Location>) -> Result<Option<Self>> {
        match (Self::at(place)?, weights) {
            (Some(source), Some(weights)) => Ok(Some(source.with_weights(Self::weights(weights)?))),
            (Some(source), None) => Ok(Some(source.with_partner())),
            (None, _) => Ok(None),
        }
    }

    fn at(place: &Location) -> Result<Option<Self>> {
        if place.is_folder() {
            Self::in_folder(place)
        } else {
            Self::in_file(place)
        }
    }

    /// Opens what a user gives as weights.
    fn weights(place: &Location) -> Result<Self> {
        // A file that only shares its name with a checkpoint is what it is.
        let is_hdf5 = place.is_file() && weights::open_hdf5(place, place.read()?)?.is_some();
        if !is_hdf5 && let Some(objects) = Objects::open(place)? {
            return Ok(Self {
                files: objects.checkpoint.files.clone(),
                store: Some(Store::Objects(objects)),
                ..Self::new(Format::Hdf5, place)
            });
        }
        let mut unpacked = None;
        if !place.is_folder() {
            unpacked = unpack(place, &place.read()?)?;
        }
        match Self::at(unpacked.as_ref().unwrap_or(place))? {
            Some(source) if source.store.is_some() => Ok(source),
            _ => {
                let cause = "this file or folder holds no Keras weights";
                let advice =
                    "Pass the HDF5 file or the checkpoint that model.save_weights() writes.";
                Err(Finding::new(Code::MissingWeights, cause, advice).at(place))
            }
        }
    }

    pub(super) fn with_weights(mut self, weights: Self) -> Self {
        self.files.extend(weights.files);
        self.store = weights.store;
        self.holders = weights.holders;
        self.version = self.version.or(weights.version);
        self.backend = weights.backend.or(self.backend);
        self
    }

    pub(super) fn in_file(place: &Location) -> Result<Option<Self>> {
        let blob = place.read()?;
        if let Some(source) = carried::open(place, &blob)? {
            return Ok(Some(source));
        }
        if let Some(file) = weights::open_hdf5(place, blob.clone())? {
            return Self::in_hdf5(place, &file).map(Some);
        }
        if let Some(json) = json::parse_object(&blob) {
            return Self::in_json(place, json);
        }
        if starts_as_architecture(&blob) {
            read_json(place, &blob)?;
        }
        if yaml::starts_as_architecture(&blob) {
            let unreadable =
                |cause| Error::damaged(place, format!("its YAML cannot be read: {cause}"));
            return Self::in_json(place, yaml::parse(&blob).map_err(unreadable)?);
        }
        Ok(None)
    }

    fn in_json(place: &Location, json: Value) -> Result<Option<Self>> {
        if let Some((store, shards)) = Store::sharded(place, &json)? {
            let mut source = Self::new(Format::Hdf5, place);
            source.files.extend(shards.iter().cloned());
            source.store = Some(store);
            source.holders = shards;
            return Ok(Some(source));
        }
        if !is_architecture(&json) {
            return Ok(None);
        }
        if place.name().eq_ignore_ascii_case("config.json")
            && let Some(whole) = Self::in_folder(&place.parent())?
        {
            return Ok(Some(whole));
        }
        Ok(Some(Self {
            version: text(&json, "keras_version"),
            backend: text(&json, "backend"),
            architecture: Some(json),
            ..Self::new(Format::Json, place)
        }))
    }

    fn in_hdf5(place: &Location, file: &Hdf5) -> Result<Self> {
        let attributes = file.texts("")?;
        let attribute = |key: &str| attributes.get(key)?.first();
        let mut source = Self::new(Format::Hdf5, place);
        if let Some(json) = attribute("model_config") {
            source.architecture = Some(read_json(place, json.as_bytes())?);
        }
        source.store = Store::in_hdf5(file)?;
        if source.architecture.is_none() && source.store.is_none() {
            let cause = "this HDF5 file holds no Keras model";
            let advice = "Pass a file that Keras's model.save() wrote.";
            return Err(Finding::new(Code::NotAModel, cause, advice).at(place));
        }
        if let Some(json) = attribute("training_config") {
            source.compiled = json::parse_object(json.as_bytes());
        }
        source.version = attribute("keras_version").cloned();
        source.backend = attribute("backend").cloned();
        source.holders.push(place.clone());
        Ok(source)
    }

    /// Opens a `.keras` file that is a folder, or has been unpacked.
    fn in_folder(folder: &Location) -> Result<Option<Self>> {
        let file = |name: &str| folder.child(name).filter(Location::is_file);
        let (Some(config), Some(metadata)) = (file("config.json"), file("metadata.json")) else {
            return Ok(None);
        };
        let weights = WEIGHTS_FILES.into_iter().find_map(file);
        let stated = json::parse_object(&metadata.read()?);
        let Some(version) = stated.and_then(|json| text(&json, "keras_version")) else {
            if weights.is_none() {
                return Ok(None);
            }
            let cause = "the file does not say which version of Keras wrote the model";
            return Err(Error::damaged(&metadata, cause).into());
        };
        let mut source = Self::new(Format::Archive, folder);
        source.version = Some(version);
        source.architecture = Some(read_json(&config, &config.read()?)?);
        source.files.extend([config, metadata]);
        if let Some(weights) = weights {
            match Self::in_file(&weights)? {
                Some(held) if held.store.is_some() => source = source.with_weights(held),
                _ => return Err(Error::damaged(&weights, "the file holds no weights").into()),
            }
        }
        if let Some(Store::Paths(paths)) = &mut source.store {
            paths.assets = folder.child("assets");
        }
        Ok(Some(source))
    }
}
