use unmoor_formats::Location;
use unmoor_keras::Format;
use unmoor_model::{Finding, Imported, Summary};
use unmoor_options::{Request, Situation};

use super::modules::WithModules;
use super::{KerasModel, Opened};

/// Opens a file, a folder or an unpacked archive, if it is a Keras model.
pub(crate) fn open(place: &Location, request: &Request) -> Opened {
    let weights = request.weights().as_ref().map(Location::on_disk);
    match unmoor_keras::Source::open(place, weights.as_ref())? {
        Some(source) => adopt(source, request),
        None => Ok(None),
    }
}

/// Takes a Keras model that has been opened.
pub(super) fn adopt(mut source: unmoor_keras::Source, request: &Request) -> Opened {
    if let Some(version) = request.keras_version() {
        source.assume_version(version)?;
    }
    Ok(Some(Box::new(WithModules::of(source))))
}

impl super::Source for unmoor_keras::Source {
    fn format(&self) -> &'static str {
        match self.format() {
            Format::Hdf5 => "h5",
            Format::Archive => "keras",
            Format::Json => "keras_json",
            Format::Web => "tfjs_layers",
        }
    }

    fn files(&self) -> Vec<Location> {
        self.files().to_vec()
    }

    fn verify(&self) -> Result<(), Finding> {
        self.verify()
    }

    fn as_keras(&self, _: &Request) -> Result<KerasModel<'_>, Finding> {
        Ok(KerasModel::Own(self))
    }

    fn summary(&self, _: &Request) -> Summary {
        self.summary()
    }

    fn import(&self, request: &Request) -> Result<Imported, Finding> {
        request.refuse_for(Situation::KerasModel)?;
        self.import(request, None)
    }
}
