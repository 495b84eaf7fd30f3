//! A `fit` call that `unmoor.remote` has packed. Its model is the trained one, once there is one.

use std::collections::BTreeMap;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use unmoor_formats::Location;
use unmoor_model::{Code, Finding, Imported, Summary};
use unmoor_options::Request;

use super::{KerasModel, Opened, Source, keras, pickled};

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
    seals: BTreeMap<String, Seal>,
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

/// Whether a manifest names our format near its start.
fn is_ours(manifest: &Location) -> bool {
    manifest.read().is_ok_and(|text| {
        let mut starts = text.windows(FORMAT.len()).take(100);
        starts.any(|word| word == FORMAT.as_bytes())
    })
}

fn file_in(folder: &Location, name: &str) -> Option<Location> {
    folder.child(name).filter(Location::is_file)
}

fn status(folder: &Location, progress: &Progress) -> &'static str {
    let has = |name| file_in(folder, name).is_some();
    if progress.result.is_some() {
        "finished"
    } else if has("run/cancelled") {
        "cancelled"
    } else if has("run/failure.json") {
        "failed"
    } else if has("run/owner") {
        "started"
    } else {
        "packed"
    }
}

/// Opens a folder, if it is a bundle.
pub(crate) fn open(folder: &Location, request: &Request) -> Opened {
    let Some(manifest_file) = file_in(folder, "manifest.json").filter(is_ours) else {
        if file_in(folder, "unmoor-packing").is_some() {
            return Err(damaged(
                "the bundle is half written: packing is still running, or was interrupted",
            )
            .at(folder));
        }
        return Ok(None);
    };
    let Header { format, version } = read_json(&manifest_file)?;
    if format != FORMAT {
        return Ok(None);
    }
    if version > VERSION {
        let cause = format!(
            "the bundle has version {version}, and the installed unmoor reads up to version \
                {VERSION}"
        );
        return Err(Finding::new(Code::NewerFormat, cause, "Upgrade unmoor.").at(folder));
    }
    let manifest: Manifest = read_json(&manifest_file)?;
    let progress = match file_in(folder, "run/progress.json") {
        Some(file) => read_json(&file)?,
        None => Progress::default(),
    };
    let mut seals = manifest.files;
    let sizes = seals.values().map(|seal| seal.size);
    let description = Bundle {
        version,
        status: status(folder, &progress),
        epochs_done: progress.epochs.len(),
        bytes: sizes.fold(0, u64::saturating_add),
        libraries: manifest.libraries,
        data: manifest.data,
        arguments: manifest.arguments,
        callbacks: manifest.callbacks,
    };
    let model_name = match progress.result {
        Some(_) => TRAINED_MODEL,
        None => PACKED_MODEL,
    };
    seals.extend(progress.result.into_iter().flatten());
    let model = seals
        .iter()
        .try_for_each(|(name, seal)| check(folder, name, seal, name == model_name))
        .and_then(|()| open_model(folder, model_name, request));
    Ok(Some(Box::new(OpenBundle {
        manifest: manifest_file,
        description,
        seals,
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
    request: &Request,
) -> Result<Box<dyn Source>, Finding> {
    let file = member(folder, name)?;
    // A callback may hold another model.
    let usual_path = (name == PACKED_MODEL).then_some("model");
    if let Some(payload) = pickled::payload(&file, request, usual_path)?
        && let Some(model) = keras::open(&payload, request)?
    {
        return Ok(model);
    }
    Err(damaged("the file holds no Keras model").at(file))
}

impl OpenBundle {
    /// Its model, once all files are checked if the request asks for that.
    fn checked_model(&self, request: &Request) -> Result<&dyn Source, Finding> {
        let model = self.model.as_deref().map_err(Clone::clone)?;
        if *request.check_weights() {
            for (name, seal) in &self.seals {
                check(&self.manifest.parent(), name, seal, true)?;
            }
        }
        Ok(model)
    }

    fn unfinished(&self) -> Finding {
        let cause =
            "training has not finished, so the bundle has only the weights that it was packed with";
        let packed = match self.manifest.parent().child(PACKED_MODEL) {
            Some(file) if file.container().is_none() => format!("pass {file}"),
            _ => format!("unpack the bundle and pass its {PACKED_MODEL}"),
        };
        let advice =
            format!("Wait for the job to finish. To convert the model as it was packed, {packed}.");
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

    fn summary(&self, request: &Request) -> Summary {
        self.model
            .as_ref()
            .map(|model| model.summary(request))
            .unwrap_or_default()
    }

    fn import(&self, request: &Request) -> Result<Imported, Finding> {
        let mut imported = self.checked_model(request)?.import(request)?;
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

    fn as_keras(&self, request: &Request) -> Result<KerasModel<'_>, Finding> {
        if self.description.status != "finished" {
            return Err(self.unfinished());
        }
        self.checked_model(request)?.as_keras(request)
    }

    fn bundle(&self) -> Option<Bundle> {
        Some(self.description.clone())
    }
}
