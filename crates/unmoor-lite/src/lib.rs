//! Imports TensorFlow Lite files.
//!
//! `ends` chooses the graph with its inputs and outputs, and `import` runs that on symbols. Each
//! tensor is held as the real numbers that it stands for. `rules` spells each op as calls of the op
//! table, and `tensors` rounds its results where the file quantises them.

mod ends;
mod import;
mod opcodes;
mod summary;
mod tensors;

use unmoor_formats::Location;
use unmoor_formats::lite::{LiteFile, is_lite};
use unmoor_model::{Finding, Imported, Summary};
use unmoor_options::Request;

type Result<T> = std::result::Result<T, Finding>;

/// A TensorFlow Lite file that is open.
pub struct Source {
    place: Location,
    file: LiteFile,
}

impl Source {
    /// Opens a file, if it is one.
    pub fn open(place: &Location) -> Result<Option<Self>> {
        let blob = place.read()?;
        if !is_lite(&blob) {
            return Ok(None);
        }
        Ok(Some(Self {
            place: place.clone(),
            file: LiteFile::read(place, &blob)?,
        }))
    }

    /// Where the file is.
    pub fn place(&self) -> &Location {
        &self.place
    }

    /// What the file says of the model.
    pub fn summary(&self) -> Summary {
        summary::of(&self.file)
    }

    /// Imports the part of the model that the request chooses.
    pub fn import(&self, request: &Request) -> Result<Imported> {
        let ends = ends::Ends::choose(&self.file, request);
        let imported = ends.and_then(|ends| import::import(&self.file, &ends, request.recording));
        imported.map_err(|finding| finding.at(&self.place))
    }
}
