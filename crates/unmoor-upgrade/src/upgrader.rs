//! What all passes share.

use std::collections::BTreeMap;
use std::fmt::Display;

use unmoor_keras::version::Version;
use unmoor_model::{Code, Finding};

/// Who takes the result.
#[derive(Clone, Debug)]
pub enum Purpose {
    /// Keras's own loader, which finds a layer's weights by its class and its place in the graph.
    File,
    /// The Python package, which finds them by the layer's name. It has these custom objects, each
    /// with whether it is a layer that makes a mask, and this release of Keras.
    Live(BTreeMap<String, bool>, Version),
}

impl Purpose {
    /// The Keras that will run the model.
    pub fn release(&self) -> Version {
        match self {
            Self::File => crate::KERAS_3,
            Self::Live(_, release) => *release,
        }
    }
}

pub struct Upgrader<'a> {
    /// The Keras that wrote the model.
    pub version: Version,
    pub purpose: &'a Purpose,
    pub refusals: Vec<Finding>,
    pub warnings: Vec<Finding>,
    /// Whether a trainable weight has changed its layout, so that an optimiser's slots no longer
    /// fit it.
    pub has_moved_weights: bool,
}

/// The finding for something that no Keras 3 model can do.
pub fn inexpressible(cause: impl Display) -> Finding {
    let advice = "Convert the model to ONNX, or load it with the tf-keras package. Or write the \
        layer for Keras 3 and give it to unmoor.load_model in custom_objects, under the name of \
        its class.";
    Finding::new(Code::UnsupportedLayer, cause, advice)
}

impl<'a> Upgrader<'a> {
    pub fn new(version: Version, purpose: &'a Purpose) -> Self {
        Self {
            version,
            purpose,
            refusals: Vec::new(),
            warnings: Vec::new(),
            has_moved_weights: false,
        }
    }

    pub fn writes_file(&self) -> bool {
        matches!(self.purpose, Purpose::File)
    }

    /// Whether the user gives an object of this name.
    pub fn is_supplied(&self, name: &str) -> bool {
        matches!(self.purpose, Purpose::Live(supplied, _) if supplied.contains_key(name))
    }

    /// Notes that loading will need an object of this name.
    pub fn need(&mut self, place: &str, name: &str) {
        if self.writes_file() {
            let cause = format!("the new file refers to '{name:.80}', but does not hold its code");
            let advice = "Write that class or function for Keras 3, and pass it in custom_objects \
                when you load the file.";
            let warning = Finding::new(Code::CustomCode, cause, advice);
            self.warnings.push(warning.at(place));
        }
    }

    /// Warns that training will not go on as it would have.
    pub fn warn_of_training(&mut self, place: &str, cause: impl Display, advice: &str) {
        let warning = Finding::new(Code::TrainingState, cause, advice);
        self.warnings.push(warning.at(place));
    }
}
