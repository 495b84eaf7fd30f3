use unmoor_formats::Location;
use unmoor_model::{Finding, Imported, Summary};
use unmoor_tensorflow::Format;

use crate::Options;
use crate::keras_output::KerasModel;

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

    fn into_keras(self: Box<Self>) -> Result<KerasModel, Finding> {
        let file = &super::Source::files(&*self)[0];
        if Self::format(&self) != Format::SavedModel {
            return Err(super::no_keras_model(file));
        }
        unmoor_keras::Source::in_saved_model(file).map(|(source, checkpoint)| (source, Some(checkpoint)))
    }
}
