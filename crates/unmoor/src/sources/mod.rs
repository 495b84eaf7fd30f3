//! The families of formats, behind one interface.

pub(crate) mod baselines;
pub(crate) mod bundle;
pub(crate) mod keras;
pub(crate) mod pickled;
mod tensorflow;

use unmoor_formats::Location;
use unmoor_model::{Code, Finding, Imported, Summary};

use crate::Options;
use crate::keras_output::KerasModel;

/// A model whose files are open.
pub(crate) trait Source {
    /// The name of its format, as [`Report::format`](crate::Report::format) gives it.
    fn format(&self) -> &'static str;

    /// The files that were opened, the main one first.
    fn files(&self) -> Vec<Location>;

    fn summary(&self, options: &Options) -> Summary;

    fn import(&self, options: &Options) -> Result<Imported, Finding>;

    /// Checks the weights that were read so far, where opening has not.
    fn verify(&self) -> Result<(), Finding> {
        Ok(())
    }

    /// The model as Keras describes it.
    fn into_keras(self: Box<Self>, _: &Options) -> Result<KerasModel, Finding> {
        Err(no_keras_model(&self.files()[0]))
    }

    /// The packed `fit` call that holds the model.
    fn bundle(&self) -> Option<bundle::Bundle> {
        None
    }
}

/// Refuses the first of these options that is given. `when` ends the sentence that says so.
pub(crate) fn refuse_options(options: &[(&str, bool)], when: &str) -> Result<(), Finding> {
    options
        .iter()
        .find(|&&(_, is_given)| is_given)
        .map_or(Ok(()), |(flag, _)| {
            let cause = format!("this option does not apply {when}");
            Err(Finding::new(Code::UnsupportedOption, cause, "Leave it out.").at(flag))
        })
}

/// The names of the inputs that were asked for, each with its shape.
pub(crate) fn shaped_inputs(options: &Options) -> Vec<(String, Option<Vec<i64>>)> {
    options
        .request()
        .inputs
        .into_iter()
        .map(|feed| (feed.name, feed.shape))
        .collect()
}

fn no_keras_model(place: &Location) -> Finding {
    let advice = "Convert it to ONNX or to a SavedModel, which keras.layers.TFSMLayer can call.";
    Finding::new(
        Code::NotAModel,
        "this is a graph or an agent, and has no Keras layers",
        advice,
    )
    .at(place)
}

/// A folder or pickle with several models, of which none is chosen. It can be described, but not imported.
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

    fn summary(&self, _: &Options) -> Summary {
        Summary::default()
    }

    fn import(&self, _: &Options) -> Result<Imported, Finding> {
        Err(self.choices.clone())
    }

    fn into_keras(self: Box<Self>, _: &Options) -> Result<KerasModel, Finding> {
        Err(self.choices)
    }
}

/// What a family makes of a file or folder: `None` if it is none of its own.
pub(crate) type Opened = Result<Option<Box<dyn Source>>, Finding>;
