use unmoor_formats::Location;
use unmoor_keras::{Format, Request};
use unmoor_model::{Finding, Imported, Summary};

use super::{Opened, refuse_options, shaped_inputs};
use crate::Options;
use crate::keras_output::KerasModel;

/// Opens a file, a folder or an unpacked archive, if it is a Keras model.
pub(crate) fn open(place: &Location, options: &Options) -> Opened {
    let weights = options.weights.as_ref().map(Location::on_disk);
    Ok(unmoor_keras::Source::open(place, weights.as_ref())?.map(|source| Box::new(source) as _))
}

/// Refuses the first option that means nothing for a Keras model.
fn check_options(options: &Options) -> Result<(), Finding> {
    let given = [
        ("--signature_def", options.signature.is_some()),
        ("--tag", options.tags.is_some()),
        ("--concrete_function", options.concrete_function.is_some()),
        ("--use_default", !options.use_default.is_empty()),
        ("--ignore_default", !options.ignore_default.is_empty()),
        ("--use-graph-names", options.use_graph_names),
        ("--custom-ops", !options.custom_ops.is_empty()),
        ("--vec-normalize", options.vec_normalize.is_some()),
        ("--activation", options.activation.is_some()),
    ];
    refuse_options(&given, "to a Keras model")
}

impl super::Source for unmoor_keras::Source {
    fn format(&self) -> &'static str {
        match self.format() {
            Format::Hdf5 => "h5",
            Format::Archive => "keras",
            Format::Json => "keras_json",
        }
    }

    fn files(&self) -> Vec<Location> {
        self.files().to_vec()
    }

    fn into_keras(self: Box<Self>, _: &Options) -> Result<KerasModel, Finding> {
        Ok((*self, None))
    }

    fn summary(&self, _: &Options) -> Summary {
        self.summary()
    }

    fn import(&self, options: &Options) -> Result<Imported, Finding> {
        check_options(options)?;
        self.import(&Request {
            inputs: shaped_inputs(options),
            outputs: options.outputs.clone(),
        })
    }
}
