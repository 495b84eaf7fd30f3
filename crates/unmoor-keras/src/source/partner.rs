//! Completes an architecture or its weights with the other half, from the same folder.

use itertools::Itertools;
use unmoor_formats::Location;
use unmoor_model::{Code, Finding};

use super::{Format, Source};
use crate::config::Layer;
use crate::import::{Request, import};

/// The most files that are tried. A folder with more is no clear hint.
const MAX_CANDIDATES: usize = 20;

/// The files beside one, as long as they are few, whose names have one of these endings.
fn beside(file: &Location, endings: &[&str]) -> Vec<Location> {
    let mut entries = file.parent().list().unwrap_or_default();
    entries.retain(|entry| {
        let name = entry.name.to_lowercase();
        endings.iter().any(|ending| name.ends_with(ending)) && entry.location.is_file()
    });
    if entries.len() > MAX_CANDIDATES {
        return Vec::new();
    }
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

    /// The one file beside this one that completes it, if there is just one.
    fn partner(&self) -> Option<Self> {
        let endings: &[&str] = if self.is_only_architecture() {
            &[".h5", ".hdf5", ".hd5"]
        } else if self.is_only_weights() {
            &[".json", ".yaml", ".yml"]
        } else {
            return None;
        };
        let completes = |other: &Self| {
            self.is_only_architecture() && other.is_only_weights() && fits(self, other)
                || self.is_only_weights() && other.is_only_architecture() && fits(other, self)
        };
        let files = beside(&self.files[0], endings);
        let opened = files.iter().filter_map(|file| Self::in_file(file).ok()?);
        opened.filter(completes).exactly_one().ok()
    }

    /// The whole model, if this is one half and the other lies beside it.
    pub(super) fn with_partner(self) -> Self {
        let Some(partner) = self.partner() else {
            return self;
        };
        let format = self.format;
        let files = [&self.files[..], &partner.files].concat();
        let name = partner.files[0].name();
        let (what, whole) = if self.is_only_weights() {
            ("architecture", partner.with_weights(self))
        } else {
            ("weights", self.with_weights(partner))
        };
        let cause = format!("'{name}' gives the {what}, as the one file beside this that fits");
        let advice = "For another pair, convert the architecture and pass --weights.";
        Self {
            format,
            files,
            pairing: Some(Finding::new(Code::PairedFiles, cause, advice)),
            ..whole
        }
    }
}
