use unmoor_formats::Location;
use unmoor_model::{Finding, Imported, Summary};
use unmoor_tensorflow::Format;

use crate::Options;

impl super::Source for unmoor_tensorflow::Source {
    fn format(&self) -> &'static str {
        match self.format() {
            Format::SavedModel => "saved_model",
            Format::GraphDef => "graphdef",
            Format::MetaGraph | Format::Checkpoint => "checkpoint",
        }
    }

    fn files(&self) -> Vec<Location> {
        self.files().cloned().collect()
    }

    fn summary(&self, options: &Options) -> Summary {
        self.summary(&options.request())
    }

    fn import(&self, options: &Options) -> Result<Imported, Finding> {
        self.import(&options.request())
    }

    fn verify(&self) -> Result<(), Finding> {
        self.verify()
    }
}
