//! The one guard on what is written: no output takes the place of a file that the call reads.

use std::path::{Path, PathBuf};

use unmoor_formats::{Piece, Staged, StagedFolder};
use unmoor_model::{Code, Finding};
use unmoor_options::{DECLARATIONS, Error, Group, Options, Request, Value};

use crate::open_model::OpenModel;

/// A path that has passed the guard. Every file and folder is written through one.
pub(crate) struct Destination(PathBuf);

impl Destination {
    pub fn new(path: &Path, model: &OpenModel, request: &Request) -> Result<Self, Finding> {
        if let Ok(replaced) = path.canonicalize() {
            let named = files_in_options(request.peek());
            let mut inputs = model.paths_on_disk.iter().chain(&named);
            if inputs.any(|input| input.starts_with(&replaced)) {
                let cause = "the output would replace the model itself";
                let advice = "Choose another output path.";
                return Err(Finding::new(Code::CannotWrite, cause, advice).at(path.display()));
            }
        }
        Ok(Self(path.to_owned()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn stage(&self, pieces: &[Piece]) -> Result<Staged, Finding> {
        Staged::write(&self.0, pieces).map_err(cannot_write)
    }

    pub fn stage_zip(&self, members: &[(&str, &[Piece])]) -> Result<Staged, Finding> {
        Staged::write_zip(&self.0, members).map_err(cannot_write)
    }

    pub fn stage_folder(&self) -> Result<StagedFolder, Finding> {
        StagedFolder::new(&self.0).map_err(cannot_write)
    }

    pub fn write(&self, bytes: Vec<u8>) -> Result<(), Finding> {
        let staged = self.stage(&[Piece::Bytes(bytes)])?;
        staged.commit().map_err(cannot_write)
    }
}

/// The canonical paths of the files that options add to the model.
fn files_in_options(options: &Options) -> Vec<PathBuf> {
    DECLARATIONS
        .iter()
        .filter(|option| option.group == Group::Part)
        .filter_map(|option| match (option.get)(options)? {
            Value::Path(path) => path.canonicalize().ok(),
            _ => None,
        })
        .collect()
}

pub(crate) fn cannot_write(error: unmoor_formats::Error) -> Finding {
    let advice = "Choose an output path in a folder that you may write to, on a disk with room.";
    Finding::new(Code::CannotWrite, &error, advice).at(error.place())
}

impl OpenModel {
    /// Writes a file for the command, through the same guard. It may change in any release.
    #[doc(hidden)]
    pub fn write_file(&self, path: &Path, bytes: Vec<u8>, options: &Options) -> Result<(), Error> {
        self.call(options, |request| {
            Ok(Destination::new(path, self, request)?.write(bytes)?)
        })
    }
}
