use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use unmoor_formats::Location;
use unmoor_model::{Code, Finding};
use unmoor_options::{Error, Options, Reads, Recording, Request};

use crate::analysis::Analysis;
use crate::call::{self, Refusal};
use crate::search;
use crate::sources::Source;

/// What stands for the path of a model in memory.
const IN_MEMORY: &str = "<memory>";

/// A model whose files are found, unpacked and parsed, to be inspected and converted many times.
///
/// It also keeps the ONNX file that it planned last. So a conversion after an inspection with the
/// same options only writes. Threads may share it. Its weights stay in their files, which must not
/// be written to while it is open.
///
/// ```
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/tiny_cnn");
/// # let folder = tempfile::tempdir()?;
/// let mut options = unmoor::Options::default();
/// let model = unmoor::OpenModel::from_path(path, &options)?;
/// if model.inspect(&options)?.converts {
///     model.convert(folder.path().join("model.onnx"), &options)?;
/// }
/// options.target = unmoor::Target::SavedModel;
/// model.convert(folder.path().join("exported"), &options)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct OpenModel {
    /// The path as the caller gave it.
    path: PathBuf,
    pub(crate) source: Box<dyn Source>,
    files: Vec<Location>,
    /// The canonical paths of what it was read from.
    pub(crate) paths_on_disk: Vec<PathBuf>,
    /// The options that chose it.
    chosen_by: Reads,
    /// Whether it serves one call only, so that nothing is worth keeping.
    pub(crate) is_single_use: bool,
    last_analysis: Mutex<Option<Arc<Analysis>>>,
}

impl OpenModel {
    /// Opens anything that [`convert`](crate::convert()) takes.
    ///
    /// Only the options that choose the model count here, such as `weights` and `select`. Each
    /// call takes its own options, and may repeat these or leave them out. A relative path is
    /// used again by later calls, so do not change the working directory meanwhile.
    pub fn from_path(path: impl AsRef<Path>, options: &Options) -> Result<Self, Error> {
        let path = path.as_ref();
        call::run(path, options, |request| Self::on_disk(path, request))
    }

    /// Opens the bytes of one file. A model that is a folder can come as a zip or tar archive.
    ///
    /// ```
    /// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/cartpole.zip");
    /// let options = unmoor::Options::default();
    /// let model = unmoor::OpenModel::from_bytes(std::fs::read(path)?, &options)?;
    /// let (onnx, converted) = model.to_onnx_bytes(&options)?;
    /// assert!(!onnx.is_empty() && converted.inputs[0].name == "obs");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn from_bytes(bytes: impl Into<Vec<u8>>, options: &Options) -> Result<Self, Error> {
        let bytes = bytes.into();
        let name = Path::new(IN_MEMORY);
        call::run(name, options, |request| {
            Self::in_memory(name, bytes, request)
        })
    }

    /// Whether it is ONNX already. This is for the command, and may change in any release.
    #[doc(hidden)]
    pub fn is_onnx(&self) -> bool {
        self.source.finished_ends().is_some()
    }

    pub(crate) fn on_disk(path: &Path, request: &Request) -> Result<Self, Refusal> {
        Self::open(path, search::start_at(path), request)
    }

    /// `name` stands for the model in messages.
    pub(crate) fn in_memory(
        name: &Path,
        bytes: Vec<u8>,
        request: &Request,
    ) -> Result<Self, Refusal> {
        let start = Location::inside(&Location::on_disk(name), "model", bytes.into());
        Self::open(name, start, request)
    }

    fn open(path: &Path, start: Location, request: &Request) -> Result<Self, Refusal> {
        let source = match search::open(start.clone(), request) {
            // A file that changes while it is parsed looks damaged.
            Err(_) if start.was_rewritten() => return Err(changed(&start).into()),
            opened => opened?,
        };
        let files = source.files();
        let paths = files.iter().filter_map(|file| file.outermost().disk_path());
        let paths_on_disk = paths
            .chain([path])
            .filter_map(|path| path.canonicalize().ok())
            .collect();
        let model = Self {
            path: path.to_owned(),
            source,
            files,
            paths_on_disk,
            chosen_by: request.reads(),
            is_single_use: false,
            last_analysis: Mutex::default(),
        };
        model.check_unchanged()?;
        Ok(model)
    }

    /// Opens a model for the length of one call.
    pub(crate) fn with<T>(
        path: &Path,
        request: &Request,
        work: impl FnOnce(&Self) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let mut model = Self::on_disk(path, request)?;
        model.is_single_use = true;
        work(&model).map_err(|refusal| model.blame_changes(refusal))
    }

    /// Makes one call on this model.
    pub(crate) fn call<T: Send>(
        &self,
        options: &Options,
        work: impl FnOnce(&Request) -> Result<T, Refusal> + Send,
    ) -> Result<T, Error> {
        call::run(&self.path, options, |request| {
            self.check_same_choice(request)?;
            self.check_unchanged()?;
            work(request).map_err(|refusal| self.blame_changes(refusal))
        })
    }

    fn check_same_choice(&self, request: &Request) -> Result<(), Finding> {
        if let Some(option) = request.contradiction(&self.chosen_by) {
            let cause = "this option decides which model is opened, and the model was opened with \
                another value";
            let advice = "Open the model again with the new value.";
            return Err(Finding::new(Code::InvalidOption, cause, advice).at(option.flag));
        }
        request.adopt(&self.chosen_by);
        Ok(())
    }

    /// Fails if a file was written to since it was opened.
    pub(crate) fn check_unchanged(&self) -> Result<(), Finding> {
        match self.files.iter().find(|file| file.was_rewritten()) {
            Some(file) => Err(changed(file)),
            None => Ok(()),
        }
    }

    /// A file that changes can look wrong in any way.
    fn blame_changes(&self, refusal: Refusal) -> Refusal {
        match self.check_unchanged() {
            Ok(()) => refusal,
            Err(changed) => changed.into(),
        }
    }

    /// The last check before a result is handed over or put in its place.
    pub(crate) fn check_result_holds(&self) -> Result<(), Finding> {
        self.check_unchanged()?;
        self.source.verify()?;
        call::check_not_cancelled()
    }

    /// The analysis for this request. It is the last one, if that read no option that differs.
    pub(crate) fn analyse(&self, request: &Request) -> Arc<Analysis> {
        let slot = || {
            self.last_analysis
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
        };
        let last = slot().clone();
        let analysis = match last {
            Some(last) if request.agrees_with(&last.reads) => last,
            _ => Arc::new(Analysis::new(&*self.source, request, Recording::Nodes)),
        };
        *slot() = Some(analysis.clone());
        request.adopt(&analysis.reads);
        analysis
    }
}

fn changed(file: &Location) -> Finding {
    let cause = "the file was written to while unmoor had it open";
    let advice = "Wait until the file is completely written, or make a copy of it, and try again.";
    Finding::new(Code::ChangedFile, cause, advice).at(file.outermost())
}

impl fmt::Debug for OpenModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OpenModel")
            .field("path", &self.path)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_analysis_is_made_again_only_for_an_option_that_it_read() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/tiny_cnn");
        let mut options = Options::default();
        let model = OpenModel::from_path(path, &options).unwrap();
        let analyse = |options: &Options| model.analyse(&options.clone().into());
        let first = analyse(&options);

        options.external_data = true;
        assert!(Arc::ptr_eq(&first, &analyse(&options)));
        options.float16 = true;
        assert!(!Arc::ptr_eq(&first, &analyse(&options)));
    }
}
