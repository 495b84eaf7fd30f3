use unmoor_formats::Location;
use unmoor_model::{Finding, Imported, Summary};
use unmoor_options::{Request, Situation};
use unmoor_tensorflow::Format;

use super::KerasModel;

impl super::Source for unmoor_tensorflow::Source {
    fn format(&self) -> &'static str {
        match self.format() {
            Format::SavedModel => "saved_model",
            Format::GraphDef => "graphdef",
            Format::Web => "tfjs_graph",
            Format::MetaGraph | Format::Checkpoint => "checkpoint",
        }
    }

    fn files(&self) -> Vec<Location> {
        self.files().cloned().collect()
    }

    fn summary(&self, request: &Request) -> Summary {
        self.summary(request)
    }

    fn import(&self, request: &Request) -> Result<Imported, Finding> {
        request.refuse_for(Situation::Graph)?;
        self.import(request)
    }

    fn verify(&self) -> Result<(), Finding> {
        self.verify()
    }

    fn as_keras(&self, request: &Request) -> Result<KerasModel<'_>, Finding> {
        request.refuse_for(Situation::Graph)?;
        let file = &super::Source::files(self)[0];
        if self.format() != Format::SavedModel {
            return Err(super::no_keras_model(file));
        }
        let (source, checkpoint) = unmoor_keras::Source::in_saved_model(file)?;
        Ok(KerasModel::InSavedModel(Box::new(source), checkpoint))
    }
}
