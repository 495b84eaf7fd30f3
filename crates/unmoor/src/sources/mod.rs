//! The families of formats, behind one interface.

pub(crate) mod baselines;
pub(crate) mod bundle;
pub(crate) mod keras;
pub(crate) mod lite;
mod modules;
pub(crate) mod onnx;
pub(crate) mod pickled;
mod tensorflow;
pub(crate) mod web;

use unmoor_formats::Location;
use unmoor_formats::checkpoint::Checkpoint;
use unmoor_model::{Code, Finding, Imported, Summary};
use unmoor_options::Request;

use crate::tensor::Ends;

/// A model whose files are open.
pub(crate) trait Source: Send + Sync {
    /// The name of its format, as [`Report::format`](crate::Report::format) gives it.
    fn format(&self) -> &'static str;

    /// The files that were opened, the main one first.
    fn files(&self) -> Vec<Location>;

    fn summary(&self, request: &Request) -> Summary;

    fn import(&self, request: &Request) -> Result<Imported, Finding>;

    /// Checks the weights that were read so far, where opening has not.
    fn verify(&self) -> Result<(), Finding> {
        Ok(())
    }

    /// The model as Keras describes it.
    fn as_keras(&self, _: &Request) -> Result<KerasModel<'_>, Finding> {
        Err(no_keras_model(&self.files()[0]))
    }

    /// The inputs and outputs of a file that is ONNX already.
    fn finished_ends(&self) -> Option<Ends> {
        None
    }

    /// The packed `fit` call that holds the model.
    fn bundle(&self) -> Option<bundle::Bundle> {
        None
    }
}

/// What a family makes of a file or folder: `None` if it is none of its own.
pub(crate) type Opened = Result<Option<Box<dyn Source>>, Finding>;

/// A model as Keras describes it.
pub(crate) enum KerasModel<'a> {
    /// It was opened as one.
    Own(&'a unmoor_keras::Source),
    /// It was read from a SavedModel, whose checkpoint holds its weights.
    InSavedModel(Box<unmoor_keras::Source>, Checkpoint),
}

impl KerasModel<'_> {
    pub fn source(&self) -> &unmoor_keras::Source {
        match self {
            Self::Own(source) => source,
            Self::InSavedModel(source, _) => source,
        }
    }

    /// Checks the weights that were read so far against their checksums.
    pub fn verify(&self) -> Result<(), Finding> {
        match self {
            Self::Own(source) => source.verify(),
            Self::InSavedModel(_, checkpoint) => Ok(checkpoint.verify()?),
        }
    }
}

fn no_keras_model(place: &Location) -> Finding {
    let cause = "this model is a graph or an agent without Keras layers, so it cannot become a \
        Keras model";
    let advice = "Convert it to ONNX, or to a SavedModel, which Keras 3 can call through \
        keras.layers.TFSMLayer.";
    Finding::new(Code::NotAModel, cause, advice).at(place)
}

/// A folder or pickle with several models, of which none is chosen. It can be described, but not
/// imported.
pub(crate) struct Collection {
    pub place: Location,
    pub choices: Finding,
}

impl Source for Collection {
    fn format(&self) -> &'static str {
        "collection"
    }

    fn files(&self) -> Vec<Location> {
        vec![self.place.clone()]
    }

    fn summary(&self, _: &Request) -> Summary {
        Summary::default()
    }

    fn import(&self, _: &Request) -> Result<Imported, Finding> {
        Err(self.choices.clone())
    }

    fn as_keras(&self, _: &Request) -> Result<KerasModel<'_>, Finding> {
        Err(self.choices.clone())
    }
}
