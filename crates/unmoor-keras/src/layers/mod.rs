//! The table of Keras's layers. Each file lists the entries of one family, with their formulas.

mod call;
mod entry;
mod slots;

mod activation;
mod activation_layers;
mod attention;
mod audio;
mod basic;
mod categories;
mod convolution;
mod image;
mod lambda;
mod layout;
pub(crate) mod library;
mod lookup;
mod masks;
mod merging;
mod models;
mod noise;
mod normalisation;
mod ops;
mod pooling;
mod quantised;
mod recurrent;
mod refused;
mod reshaping;
mod text;

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::LazyLock;

pub(crate) use activation::OF_JAVASCRIPT;
pub use activation::{built_in as built_in_activation, may_be_custom as may_be_custom_activation};
pub use activation_layers::{ACTIVATION, DROPS_MASK, RELU, SOFTMAX_READS_MASKS};
pub use attention::takes_masks_away;
pub use basic::{DENSE, EINSUM_DENSE, EMBEDDING, IDENTITY, INPUT};
pub use call::{Call, Context, Flow, State, Walker};
pub use entry::{
    Adjustment, Attribute, DtypeOption, Entry, Extras, Formula, Holds, Keras3, Mask, Replacement,
};
pub use image::{UP_SAMPLING, has_old_sampling};
pub use lambda::{ADVICE_ON_FUNCTION, LAMBDA, trace as trace_lambda};
pub use library::{Endpoint, ModuleCall, SavedModels};
pub use lookup::{INTEGER_LOOKUP, missing_from_file};
pub use merging::{ADD, AVERAGE, CONCATENATE, DOT, MAXIMUM, MULTIPLY};
pub use models::{FUNCTIONAL, PIPELINE, SEQUENTIAL};
pub use noise::DROPOUT;
pub use normalisation::{NORMALIZATION, RESCALING};
pub(crate) use ops::ComplexTensors;
pub use pooling::GLOBAL_AVERAGE_1D;
pub use recurrent::{BIDIRECTIONAL, GRU, JOINED_GATES, LSTM, REPEATS_STATE};
pub use refused::{ADDED_TERM, MERGE};
pub use slots::{Slot, Slots};
use unmoor_model::{Builder, Code, Finding};

use crate::Result;
use crate::config::{Layer, Provider, short_name};
use crate::version::Version;

const FAMILIES: &[&[&Entry]] = &[
    activation_layers::ENTRIES,
    attention::ENTRIES,
    audio::ENTRIES,
    basic::ENTRIES,
    categories::ENTRIES,
    convolution::ENTRIES,
    image::ENTRIES,
    lambda::ENTRIES,
    lookup::ENTRIES,
    merging::ENTRIES,
    models::ENTRIES,
    noise::ENTRIES,
    normalisation::ENTRIES,
    pooling::ENTRIES,
    recurrent::ENTRIES,
    refused::ENTRIES,
    reshaping::ENTRIES,
    text::ENTRIES,
];

/// Each name of a class, with its entry.
fn named_entries() -> impl Iterator<Item = (&'static str, &'static Entry)> {
    FAMILIES.iter().copied().flatten().flat_map(|&entry| {
        let names = entry.classes.iter().chain(entry.earlier_names);
        names.map(move |&name| (name, entry))
    })
}

/// The entry for a class of Keras's, by its present or an earlier name.
pub fn entry_named(class: &str) -> Option<&'static Entry> {
    static BY_NAME: LazyLock<HashMap<&str, &Entry>> = LazyLock::new(|| named_entries().collect());
    BY_NAME.get(class).copied()
}

impl Layer {
    /// What the table says of it. Ops and the layers of a model's author have no entry.
    pub fn entry(&self) -> Option<&'static Entry> {
        match self.provider {
            Provider::Layers => entry_named(&self.class),
            Provider::Library => library::entry_named(&self.class),
            _ => None,
        }
    }

    /// Whether this is its entry.
    pub fn is(&self, entry: &Entry) -> bool {
        self.provider == Provider::Layers && entry.is_named(&self.class)
    }

    /// Whether it, or a layer inside it, has this entry.
    pub fn contains(&self, entry: &Entry) -> bool {
        self.is(entry) || self.inner.iter().any(|inner| inner.contains(entry))
    }

    /// Changes its class.
    pub fn become_a(&mut self, entry: &Entry) {
        self.class = entry.class().to_owned();
    }

    /// How it holds the layers inside it.
    pub fn holds(&self) -> Holds {
        self.entry().map_or(Holds::Wrapped, |entry| entry.holds)
    }

    /// What it does with masks, if the table says.
    pub fn mask_rule(&self) -> Option<Mask> {
        if self.flag(DROPS_MASK, false) {
            return Some(Mask::KeepsInKeras3);
        }
        self.entry().map(|entry| entry.mask)
    }

    /// How it is spelt in Keras 3, if the table says.
    pub fn keras_3(&self) -> Option<Keras3> {
        self.entry().map(|entry| entry.keras_3)
    }

    /// Whether it runs along a sequence from initial states.
    pub fn is_recurrent(&self) -> bool {
        self.mask_rule() == Some(Mask::OfSequence)
    }

    /// Whether its class can be converted.
    pub fn is_supported(&self) -> bool {
        check_class(self).is_ok()
    }
}

/// The way out for any layer that cannot be converted.
pub const EXPORT_INSTEAD: &str = "In an environment where Keras can load the model, export a \
    SavedModel (model.export(path), or tf.saved_model.save) and convert that. Or stop before \
    this layer by naming an earlier one with --outputs.";

fn unsupported(cause: impl Display) -> Finding {
    Finding::new(Code::UnsupportedLayer, cause, EXPORT_INSTEAD)
}

/// The finding for something whose code is not in the file, or must not be run.
fn custom_code(what: impl Display, name: &str) -> Finding {
    let cause = format!("{what} Python code, which the file does not hold");
    let advice = format!(
        "Pass --code FILE.py, with the script, notebook or module that defines {:.60}. Or \
            export a SavedModel in an environment where Keras can load the model. To leave this \
            layer out, name where to start or stop with --inputs or --outputs.",
        short_name(name)
    );
    Finding::new(Code::CustomCode, cause, advice)
}

fn formula(layer: &Layer) -> Result<Formula> {
    match (layer.provider, layer.entry()) {
        (_, Some(entry)) => Ok(entry.formula),
        (Provider::Layers, None) if layer.module.is_some() => {
            Ok(Formula::Refused("unmoor does not know this layer of Keras"))
        }
        (Provider::Layers | Provider::Library | Provider::User, None) => Ok(Formula::PythonCode),
        (Provider::KerasOps | Provider::TensorFlow, None) => ops::rule(layer).ok_or_else(|| {
            let name = &layer.name;
            let function = layer.text("function").unwrap_or(&layer.class);
            unsupported(format_args!(
                "'{name}' applies {function}, which unmoor converts only from a SavedModel"
            ))
        }),
    }
}

// These two name the layer in the cause, so that each such layer is listed.
fn refused_for(layer: &Layer, reason: &str) -> Finding {
    let name = &layer.name;
    unsupported(format_args!("'{name}' cannot be converted: {reason}"))
}

fn needs_code(layer: &Layer) -> Finding {
    let Layer { name, class, .. } = layer;
    custom_code(
        format!("'{name}' is of the class {class}, and so needs"),
        class,
    )
}

/// Refuses a layer that cannot be converted, whatever it is called with.
pub(crate) fn check_class(layer: &Layer) -> Result<()> {
    match formula(layer)? {
        Formula::One(_) | Formula::Many(_) => Ok(()),
        Formula::Refused(reason) => Err(refused_for(layer, reason)),
        Formula::PythonCode => Err(needs_code(layer)),
    }
}

/// Refuses a layer for all that shows while its inputs are not known.
pub(crate) fn check_without_inputs(b: &Builder, layer: &Layer, version: Version) -> Result<()> {
    check_class(layer)?;
    if layer.is(&LAMBDA) {
        lambda::check_function(b, layer, version)?;
    }
    Ok(())
}

/// Builds the outputs of a call, with the masks that the layer's mask rule leaves them.
pub(crate) fn apply<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    let passes_masks = c.layer.mask_rule().map(|rule| rule.is_passed_on(c.version));
    match formula(c.layer)? {
        Formula::One(build) => {
            let mut output = Flow::from(build(c)?);
            if passes_masks == Some(true) {
                output.mask = c.input()?.mask;
            }
            Ok(vec![output])
        }
        Formula::Many(build) => {
            let mut outputs = build(c)?;
            if passes_masks == Some(false) {
                outputs.iter_mut().for_each(|output| output.mask = None);
            }
            Ok(outputs)
        }
        Formula::Refused(reason) => Err(refused_for(c.layer, reason)),
        Formula::PythonCode => Err(needs_code(c.layer)),
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn no_class_has_two_entries() {
        let twice = named_entries().map(|(name, _)| name).duplicates();
        assert_eq!(twice.collect_vec(), [""; 0]);
    }

    #[test]
    fn a_class_of_the_author_has_no_entry() {
        let layer = |provider| Layer::new("first", "Dense", provider, Default::default());
        assert!(layer(Provider::Layers).is(&DENSE));
        assert!(layer(Provider::User).entry().is_none());
    }

    #[test]
    fn weights_are_numbered_under_each_attribute() {
        let paths = |class| {
            let layer = Layer::new("first", class, Provider::Layers, Default::default());
            let slots = layer.slots(crate::version::Version(3, 15));
            slots.into_iter().map(|slot| slot.path).collect_vec()
        };
        assert_eq!(paths("Dense"), ["vars/0", "vars/1"]);
        assert_eq!(paths("GRU"), ["cell/vars/0", "cell/vars/1", "cell/vars/2"]);
        assert_eq!(paths("MultiHeadAttention")[2], "key_dense/vars/0");
    }
}
