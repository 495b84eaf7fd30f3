//! Models in the format of unmoor's own pickles. They are described as in a `.keras` file if
//! Keras 3 pickled them, and as in an HDF5 file if Keras 2 did.

use serde_json::Value;
use unmoor_formats::carried::{self, Container};
use unmoor_formats::{Error, Location};
use unmoor_graph::Blob;
use unmoor_model::{Code, Finding};

use super::{Format, Source};
use crate::Result;
use crate::config::{Named, json};
use crate::weights::{Paths, Store};

/// Opens a file, if it is a container.
pub fn open(place: &Location, blob: &Blob) -> Result<Option<Source>> {
    let Some(version) = carried::version(blob) else {
        return Ok(None);
    };
    if version > carried::VERSION {
        let cause = format!(
            "this pickle is in version {version} of unmoor's format, and the installed unmoor \
                reads up to version {}",
            carried::VERSION
        );
        return Err(Finding::new(Code::NewerFormat, cause, "Upgrade unmoor.").at(place));
    }
    let container = Container::open(place, blob)?;
    let text = |key: &str| container.header[key].as_str().map(str::to_owned);
    if let Some(reason) = text("undescribed") {
        let advice = "Unpickle it in Python, and pass the model to unmoor.convert.";
        return Err(Finding::new(Code::CustomCode, reason, advice).at(place));
    }
    let Some(mut source) = described(place, &container) else {
        return Err(Error::damaged(
            place,
            "the model's architecture does not match the tensors that are stored with it",
        )
        .into());
    };
    source.version = text("keras_version");
    source.backend = text("backend");
    Ok(Some(source))
}

/// Reads a list of names with their tensors.
fn named(container: &Container, entries: &Value) -> Option<Named> {
    let entry = |entry: &Value| Some((entry[0].as_str()?.into(), container.tensor(&entry[1])?));
    entries.as_array()?.iter().map(entry).collect()
}

fn described(place: &Location, container: &Container) -> Option<Source> {
    // It has a tensor of its own, since Python writes NaN and Infinity into JSON.
    let model = json::parse(&container.tensor(&container.header["model"])?.to_bytes()).ok()?;
    let mut source = Source::new(Format::Hdf5, place);
    if model["paths"].is_array() {
        let stored = named(container, &model["paths"])?;
        let below = |prefix| {
            stored
                .iter()
                .filter(move |(path, _)| path.starts_with(prefix))
        };
        source.format = Format::Archive;
        source.store = Some(Store::Paths(Paths::of(below("layers/"))));
        source.optimiser = below("optimizer/vars/").cloned().collect();
        source.as_stored = stored;
    } else {
        let mut lists = Vec::new();
        for layer in model["layers"].as_array()? {
            lists.push((layer[0].as_str()?.to_owned(), named(container, &layer[1])?));
        }
        source.store = Some(Store::Ordered(lists));
        source.optimiser = named(container, &model["optimiser"])?;
    }
    source.architecture = Some(model["config"].clone());
    if model["compiled"].is_object() {
        source.compiled = Some(model["compiled"].clone());
    }
    Some(source)
}
