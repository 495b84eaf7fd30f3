//! Completes an architecture or its weights with the other half, from the same folder.

use itertools::Itertools;
use unmoor_formats::Location;
use unmoor_model::{Code, Finding};

use super::{Format, Source};
use crate::config::Layer;
use crate::import::{Request, import};

/// The most files that are tried. A folder with more is no clear hint.
const MAX_CANDIDATES: usize = 20;

/// Words by which the names of two halves differ.
const ROLE_WORDS: [&str; 7] = [
    "weights",
    "weight",
    "architecture",
    "arch",
    "structure",
    "config",
    "model",
];

/// What the names of two halves have in common, as `run_1` in `run_1.json` and `run_1_weights.h5`.
fn common_stem(file: &Location) -> String {
    let name = file.name().to_lowercase();
    let stem = name.rsplit_once('.').map_or(&*name, |(stem, _)| stem);
    let bare = ROLE_WORDS
        .iter()
        .fold(stem.to_owned(), |rest, word| rest.replace(word, ""));
    bare.replace(|letter: char| !letter.is_alphanumeric(), "")
}

/// The files beside one whose names have one of these endings.
fn beside(file: &Location, endings: &[&str]) -> Vec<Location> {
    let mut entries = file.parent().list().unwrap_or_default();
    entries.retain(|entry| {
        let name = entry.name.to_lowercase();
        endings.iter().any(|ending| name.ends_with(ending)) && entry.location.is_file()
    });
    entries.into_iter().map(|entry| entry.location).collect()
}

/// Whether each layer of an architecture finds weights of the right shapes, and none is left over.
fn fits(architecture: &Source, weights: &Source) -> bool {
    let Ok((mut model, version)) = architecture.describe() else {
        return false;
    };
    let is_bound = |layer: &Layer| layer.weights.is_ok();
    if model.network.is_none()
        || weights.bind_weights(&mut model, version).is_err()
        || !model.descendants().into_iter().all(is_bound)
    {
        return false;
    }
    // Other faults are the model's own, and are told when it is converted.
    let imported = import(&model, version, &Request::default(), None);
    let refusals = imported.map(|imported| imported.model.refusals());
    let mut faults = refusals.unwrap_or_default().into_iter();
    !faults.any(|fault| fault.code == Code::WeightsDoNotFit)
}

impl Source {
    fn is_only_architecture(&self) -> bool {
        self.format == Format::Json && self.store.is_none()
    }

    fn is_only_weights(&self) -> bool {
        self.architecture.is_none()
    }

    /// The files beside this one that complete it. Those with a name like its own rule out the
    /// rest.
    fn partners(&self) -> Vec<Self> {
        let endings: &[&str] = if self.is_only_architecture() {
            &[".h5", ".hdf5", ".hd5"]
        } else if self.is_only_weights() {
            &[".json", ".yaml", ".yml"]
        } else {
            return Vec::new();
        };
        let completes = |other: &Self| {
            self.is_only_architecture() && other.is_only_weights() && fits(self, other)
                || self.is_only_weights() && other.is_only_architecture() && fits(other, self)
        };
        let fitting = |files: Vec<&Location>| {
            if files.len() > MAX_CANDIDATES {
                return Vec::new();
            }
            let opened = files
                .into_iter()
                .filter_map(|file| Self::in_file(file).ok()?);
            opened.filter(completes).collect_vec()
        };
        let files = beside(&self.files[0], endings);
        let stem = common_stem(&self.files[0]);
        let (namesakes, others) = files.iter().partition(|file| common_stem(file) == stem);
        let found = fitting(namesakes);
        if found.is_empty() {
            fitting(others)
        } else {
            found
        }
    }

    /// The whole model, if this is one half and the other lies beside it.
    pub(super) fn with_partner(self) -> Self {
        let partner = match self.partners().into_iter().exactly_one() {
            Ok(partner) => partner,
            Err(several) => {
                let rivals = several
                    .map(|rival| rival.files[0].name().to_string())
                    .collect();
                return Self { rivals, ..self };
            }
        };
        let format = self.format;
        let files = [&self.files[..], &partner.files].concat();
        let name = partner.files[0].name();
        let (what, whole) = if self.is_only_weights() {
            ("architecture", partner.with_weights(self))
        } else {
            ("weights", self.with_weights(partner))
        };
        let cause = format!(
            "unmoor took the {what} from '{name}', the file in the same folder that fits best"
        );
        let advice = "To pair other files, convert the architecture and name the file of weights \
            with --weights.";
        Self {
            format,
            files,
            pairing: Some(Finding::new(Code::PairedFiles, cause, advice)),
            ..whole
        }
    }
}
