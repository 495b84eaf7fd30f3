use unmoor_formats::Location;
use unmoor_model::{Finding, Imported, Summary};
use unmoor_tensorflow::Format;

use crate::Options;
use crate::keras_output::KerasModel;

/// Refuses the options that would change the results of another kind of model.
fn check_options(options: &Options) -> Result<(), Finding> {
    let given = [
        ("--weights", options.weights.is_some()),
        ("--vec-normalize", options.vec_normalize.is_some()),
        ("--activation", options.activation.is_some()),
    ];
    super::refuse_options(&given, "to a TensorFlow graph")
}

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
        check_options(options)?;
        self.import(&options.request())
    }

    fn verify(&self) -> Result<(), Finding> {
        self.verify()
    }

    fn into_keras(self: Box<Self>, options: &Options) -> Result<KerasModel, Finding> {
        check_options(options)?;
        let file = &super::Source::files(&*self)[0];
        if Self::format(&self) != Format::SavedModel {
            return Err(super::no_keras_model(file));
        }
        unmoor_keras::Source::in_saved_model(file)
            .map(|(source, checkpoint)| (source, Some(checkpoint)))
    }
}
