//! Models in the format of unmoor's own pickles. They are described as in a `.keras` file if Keras 3 pickled them,
//! and as in an HDF5 file if Keras 2 did.

use itertools::Itertools;
use serde_json::Value;
use unmoor_formats::carried::{self, Container};
use unmoor_formats::{Error, Location};
use unmoor_graph::Blob;
use unmoor_model::{Code, Finding};

use crate::config::json;
use crate::weights::{Named, Store};
use crate::{Format, Result, Source};

/// Opens a file, if it is a container.
pub(crate) fn open(place: &Location, blob: &Blob) -> Result<Option<Source>> {
    let Some(version) = carried::version(blob) else {
        return Ok(None);
    };
    if version > carried::VERSION {
        let cause = format!(
            "it is in version {version} of unmoor's format, and this unmoor reads version {}",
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
    let source = described(place, &container)
        .ok_or_else(|| Error::damaged(place, "its description does not fit its tensors"))?;
    Ok(Some(Source {
        version: text("keras_version"),
        backend: text("backend"),
        ..source
    }))
}

fn described(place: &Location, container: &Container) -> Option<Source> {
    // It has a tensor of its own, since Python writes NaN and Infinity into JSON.
    let model = json::parse(&container.tensor(&container.header["model"])?.to_bytes()).ok()?;
    let named = |entries: &Value| -> Option<Named> {
        let entry =
            |entry: &Value| Some((entry[0].as_str()?.to_owned(), container.tensor(&entry[1])?));
        entries.as_array()?.iter().map(entry).collect()
    };
    let source = if model["paths"].is_array() {
        let as_stored = named(&model["paths"])?;
        let of_layers = as_stored
            .iter()
            .filter(|(path, _)| path.starts_with("layers/"));
        let public = |path: &str| {
            path.split('/')
                .map(|part| part.trim_start_matches('_'))
                .join("/")
        };
        let arrays = of_layers
            .map(|(path, array)| (public(path), array.clone()))
            .collect();
        let optimiser = as_stored
            .iter()
            .filter(|(path, _)| path.starts_with("optimizer/vars/"))
            .cloned();
        let (optimiser, store) = (
            optimiser.collect(),
            Some(Store::Paths {
                arrays,
                assets: None,
            }),
        );
        Source {
            store,
            optimiser,
            as_stored,
            ..Source::new(Format::Archive, place)
        }
    } else {
        let layer = |layer: &Value| Some((layer[0].as_str()?.to_owned(), named(&layer[1])?));
        let store = Store::Ordered(
            model["layers"]
                .as_array()?
                .iter()
                .map(layer)
                .collect::<Option<_>>()?,
        );
        Source {
            store: Some(store),
            optimiser: named(&model["optimiser"])?,
            ..Source::new(Format::Hdf5, place)
        }
    };
    Some(Source {
        architecture: Some(model["config"].clone()),
        compiled: model["compiled"]
            .is_object()
            .then(|| model["compiled"].clone()),
        ..source
    })
}
