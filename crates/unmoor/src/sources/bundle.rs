//! A `fit` call that `unmoor.remote` has packed. Its model is the trained one, once there is one.

use std::collections::BTreeMap;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use unmoor_formats::Location;
use unmoor_model::{Code, Finding, Imported, Summary};

use super::{Opened, Source, keras, pickled};
use crate::Options;
use crate::keras_output::KerasModel;

const FORMAT: &str = "unmoor-bundle";
const VERSION: u64 = 1;
const PACKED_MODEL: &str = "call/model.pkl";
const TRAINED_MODEL: &str = "result/model.pkl";

/// A `fit` call that `unmoor.remote` has packed, and how far it is.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Bundle {
    /// The version of the bundle's format.
    pub version: u64,
    /// `packed`, `started`, `finished`, `failed` or `cancelled`.
    pub status: &'static str,
    /// How many epochs are committed.
    pub epochs_done: usize,
    /// The size of the packed call.
    pub bytes: u64,
    /// The versions of the libraries that packed it.
    pub libraries: BTreeMap<String, String>,
    /// Each data argument, in words.
    pub data: BTreeMap<String, String>,
    /// The other arguments, as Python shows them.
    pub arguments: BTreeMap<String, String>,
    /// The classes of the callbacks.
    pub callbacks: Vec<String>,
}

#[derive(Deserialize)]
struct Header {
    format: String,
    version: u64,
}

#[derive(Deserialize)]
struct Manifest {
    libraries: BTreeMap<String, String>,
    data: BTreeMap<String, String>,
    arguments: BTreeMap<String, String>,
    callbacks: Vec<String>,
    files: BTreeMap<String, Seal>,
}

#[derive(Default, Deserialize)]
struct Progress {
    epochs: Vec<IgnoredAny>,
    result: Option<BTreeMap<String, Seal>>,
}

#[derive(Deserialize)]
struct Seal {
    size: u64,
    crc32c: u32,
}

struct OpenBundle {
    manifest: Location,
    description: Bundle,
    model: Result<Box<dyn Source>, Finding>,
}

fn damaged(cause: impl std::fmt::Display) -> Finding {
    Finding::new(
        Code::DamagedFile,
        cause,
        "Copy the bundle again, or pack it again.",
    )
}

fn read_json<T: DeserializeOwned>(file: &Location) -> Result<T, Finding> {
    serde_json::from_slice(&file.read()?).map_err(|error| damaged(error).at(file))
}

/// Opens a folder, if it is a bundle.
pub(crate) fn open(folder: &Location, options: &Options) -> Opened {
    let file = |name| folder.child(name).filter(Location::is_file);
    let is_ours = |file: &Location| {
        file.read().is_ok_and(|text| {
            text.windows(FORMAT.len())
                .take(100)
                .any(|word| word == FORMAT.as_bytes())
        })
    };
    let Some(manifest_file) = file("manifest.json").filter(is_ours) else {
        return file("unmoor-packing").map_or(Ok(None), |_| {
            Err(damaged("the bundle is half written").at(folder))
        });
    };
    let Header { format, version } = read_json(&manifest_file)?;
    if format != FORMAT {
        return Ok(None);
    }
    if version > VERSION {
        let cause =
            format!("the bundle has version {version}, and this unmoor reads up to {VERSION}");
        return Err(Finding::new(Code::NewerFormat, cause, "Upgrade unmoor.").at(folder));
    }
    let Manifest {
        libraries,
        data,
        arguments,
        callbacks,
        mut files,
    } = read_json(&manifest_file)?;
    let progress: Progress = file("run/progress.json")
        .as_ref()
        .map(read_json)
        .transpose()?
        .unwrap_or_default();
    let marks = [
        ("run/cancelled", "cancelled"),
        ("run/failure.json", "failed"),
        ("run/owner", "started"),
    ];
    let (status, model_name) = match progress.result {
        Some(_) => ("finished", TRAINED_MODEL),
        None => (
            marks
                .iter()
                .find(|(name, _)| file(name).is_some())
                .map_or("packed", |mark| mark.1),
            PACKED_MODEL,
        ),
    };
    let bytes = files
        .values()
        .fold(0, |sum: u64, seal| sum.saturating_add(seal.size));
    files.extend(progress.result.into_iter().flatten());
    let model = files
        .iter()
        .try_for_each(|(name, seal)| {
            check(
                folder,
                name,
                seal,
                options.check_weights || name == model_name,
            )
        })
        .and_then(|()| open_model(folder, model_name, options));
    let epochs_done = progress.epochs.len();
    let description = Bundle {
        version,
        status,
        epochs_done,
        bytes,
        libraries,
        data,
        arguments,
        callbacks,
    };
    Ok(Some(Box::new(OpenBundle {
        manifest: manifest_file,
        description,
        model,
    })))
}

fn member(folder: &Location, name: &str) -> Result<Location, Finding> {
    folder
        .child(name)
        .ok_or_else(|| damaged(format!("the bundle lacks {name}")).at(folder))
}

fn check(folder: &Location, name: &str, seal: &Seal, reads_all: bool) -> Result<(), Finding> {
    let file = member(folder, name)?;
    let content = file.read()?;
    if content.len() as u64 == seal.size && (!reads_all || crc32c::crc32c(&content) == seal.crc32c)
    {
        return Ok(());
    }
    Err(damaged("the file does not have the size and checksum that it was written with").at(file))
}

fn open_model(
    folder: &Location,
    name: &str,
    options: &Options,
) -> Result<Box<dyn Source>, Finding> {
    let file = member(folder, name)?;
    // A callback may hold another model.
    let mut options = options.clone();
    options.select = options
        .select
        .or_else(|| (name == PACKED_MODEL).then(|| "model".to_owned()));
    let model = pickled::payload(&file, &options)?.map(|payload| keras::open(&payload, &options));
    model
        .transpose()?
        .flatten()
        .ok_or_else(|| damaged("the file holds no Keras model").at(file))
}

impl OpenBundle {
    fn unfinished(&self) -> Finding {
        let cause =
            "training has not finished, so the bundle has only the weights that it was packed with";
        let advice = format!(
            "Wait for the job. To convert the model as it was packed, pass {PACKED_MODEL}."
        );
        Finding::new(Code::UntrainedWeights, cause, advice).at(self.manifest.parent())
    }
}

impl Source for OpenBundle {
    fn format(&self) -> &'static str {
        "bundle"
    }

    fn files(&self) -> Vec<Location> {
        let of_model = self.model.iter().flat_map(|model| model.files());
        std::iter::once(self.manifest.clone())
            .chain(of_model)
            .collect()
    }

    fn summary(&self, options: &Options) -> Summary {
        self.model
            .as_ref()
            .map(|model| model.summary(options))
            .unwrap_or_default()
    }

    fn import(&self, options: &Options) -> Result<Imported, Finding> {
        let mut imported = self.model.as_ref().map_err(Clone::clone)?.import(options)?;
        if self.description.status != "finished" {
            imported
                .warnings
                .retain(|warning| warning.code != Code::UntrainedWeights);
            imported.warnings.push(self.unfinished());
        }
        Ok(imported)
    }

    fn verify(&self) -> Result<(), Finding> {
        self.model.as_ref().map_or(Ok(()), |model| model.verify())
    }

    fn into_keras(self: Box<Self>, options: &Options) -> Result<KerasModel, Finding> {
        if self.description.status != "finished" {
            return Err(self.unfinished());
        }
        self.model?.into_keras(options)
    }

    fn bundle(&self) -> Option<Bundle> {
        Some(self.description.clone())
    }
}
