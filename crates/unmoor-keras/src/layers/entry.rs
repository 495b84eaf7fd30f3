//! What the table says of a class of layer.

use unmoor_model::Expr;

use super::{Call, Flow, Slots};
use crate::Result;
use crate::config::{Layer, Shape, json};
use crate::version::Version;

/// All that unmoor knows of one class, or of classes that differ only in their names.
pub struct Entry {
    /// Their names in Keras 3, or in the last Keras that had them.
    pub classes: &'static [&'static str],
    /// Other names that files give the first of them.
    pub earlier_names: &'static [&'static str],
    /// For a name that is popular for layers of one's own, an option that Keras's class always
    /// has. An HDF5 file names no module, so nothing else tells the two apart.
    pub telltale: Option<&'static str>,
    /// The options that Keras 2 and Keras 3 both take, in groups. Initialisers, regularisers,
    /// constraints and the options of every layer are not listed.
    pub options: &'static [&'static [&'static str]],
    /// Options of any release that change no prediction, so that the formula need not read them.
    pub unread_options: &'static [&'static str],
    /// Earlier names of options, each with today's.
    pub renamed_options: &'static [(&'static str, &'static str)],
    /// Restores options that some releases of Keras 3 do not save, given the shapes that the file
    /// records for its input and its output.
    pub restore_options: fn(&mut Layer, &Shape, &Shape),
    /// What its option `dtype` means.
    pub dtype: DtypeOption,
    /// How it holds other layers, if it does.
    pub holds: Holds,
    /// Declares its own weights, in the order in which Keras keeps them.
    pub weights: fn(&mut Slots),
    /// What a `.keras` file holds for it besides.
    pub extras: Extras,
    /// What it computes. Where releases differ, the formula asks the call for its version.
    pub formula: Formula,
    /// What it does with masks.
    pub mask: Mask,
    /// Whether such a layer computes something else in training.
    pub depends_on_mode: fn(&Layer, Version) -> bool,
    /// Whether unmoor's Python package has a subclass that trains even when its model predicts.
    pub can_always_train: bool,
    /// How it is spelt in Keras 3.
    pub keras_3: Keras3,
    /// The module in which Keras 3 has it.
    pub module: &'static str,
}

impl Entry {
    /// A layer without weights that drops its mask, and is the same in Keras 2 and Keras 3.
    pub(super) const PLAIN: Self = Self {
        classes: &[],
        earlier_names: &[],
        telltale: None,
        options: &[],
        unread_options: &[],
        renamed_options: &[],
        restore_options: |_, _, _| {},
        dtype: DtypeOption::Policy,
        holds: Holds::Wrapped,
        weights: |_| {},
        extras: Extras::Nothing,
        formula: Formula::PythonCode,
        mask: Mask::Drops,
        depends_on_mode: |layer, _| has_noise(layer),
        can_always_train: false,
        keras_3: Keras3::Same,
        module: "keras.layers",
    };

    /// The name of its first class.
    pub fn class(&self) -> &'static str {
        self.classes[0]
    }

    /// Whether a file may call it by this name.
    pub fn is_named(&self, class: &str) -> bool {
        self.classes.contains(&class) || self.earlier_names.contains(&class)
    }

    /// Whether Keras has registered it under a package's name.
    pub fn is_registered(&self) -> bool {
        self.earlier_names.iter().any(|name| name.contains('>'))
    }

    /// Whether Keras 2 and Keras 3 both take this option.
    pub fn takes(&self, option: &str) -> bool {
        self.options.iter().any(|group| group.contains(&option))
    }
}

/// Whether a layer has dropout or noise of any kind switched on.
fn has_noise(layer: &Layer) -> bool {
    const STRENGTHS: [&str; 5] = [
        "rate",
        "stddev",
        "dropout",
        "recurrent_dropout",
        "drop_path_rate",
    ];
    let mut strengths = STRENGTHS.iter().filter_map(|key| layer.option(key));
    strengths.any(|strength| json::number(strength) > Some(0.0))
}

/// What a layer computes at inference.
#[derive(Clone, Copy)]
pub enum Formula {
    /// One output, whose mask is the input's if the layer passes that on.
    One(for<'a, 'b> fn(&Call<'a, 'b>) -> Result<Expr<'b>>),
    /// Any number of outputs, each with the mask that it has if the layer passes masks on.
    Many(for<'a, 'b> fn(&Call<'a, 'b>) -> Result<Vec<Flow<'b>>>),
    /// It is not converted, for this reason.
    Refused(&'static str),
    /// It runs code of the model's author.
    PythonCode,
}

/// What a layer does with the masks of its inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mask {
    /// It ignores the mask, and gives none.
    Drops,
    /// It passes the mask on.
    Keeps,
    /// Keras 3 passes it on, and Keras 2 drops it.
    KeepsInKeras3,
    /// It leaves out the masked steps, and gives no mask.
    Consumes,
    /// It lowers the masked logits, and passes the mask on.
    LowersLogits,
    /// It passes the mask on. Keras 2 also leaves the masked steps out of its statistics.
    WeighsInKeras2,
    /// It makes a mask of its input's values.
    Makes,
    /// With `mask_zero`, it masks the token 0.
    MasksZeros,
    /// Its own function for masks decides, if it has one.
    OfFunction,
    /// The layers inside it decide.
    OfInnerLayers,
    /// It hands the mask to the layer that it wraps, and passes on what that gives.
    OfWrapped,
    /// It wraps a layer that runs on each step.
    OfSteps,
    /// It skips the masked steps of its sequence, and passes the mask on with a sequence.
    OfSequence,
    /// It joins the masks of its inputs, and they change no value.
    Joins,
    /// It joins them, and from Keras 3.4 they change its values or the way that they are joined.
    JoinsAndApplies,
    /// It reads the masks of its list of inputs, and passes on the query's.
    OfListedQuery,
    /// The same for inputs that are separate arguments.
    OfQuery,
}

impl Mask {
    /// Whether the outputs can have a mask in this release.
    pub fn is_passed_on(self, version: Version) -> bool {
        match self {
            Self::Drops | Self::Consumes => false,
            Self::Keeps | Self::LowersLogits | Self::WeighsInKeras2 => true,
            Self::Makes | Self::MasksZeros | Self::OfInnerLayers | Self::OfWrapped => true,
            Self::OfFunction => true,
            Self::KeepsInKeras3 => version.is_keras_3(),
            Self::OfSteps | Self::OfSequence => version < Version(3, 16),
            // Early Keras 3 loses the masks of a list of inputs.
            Self::Joins | Self::JoinsAndApplies | Self::OfListedQuery => {
                !(Version(3, 0)..Version(3, 4)).contains(&version)
            }
            Self::OfQuery => version >= Version(2, 10),
        }
    }

    /// Whether the layer looks at the masks that it is given.
    pub fn is_read(self) -> bool {
        !matches!(
            self,
            Self::Drops | Self::Keeps | Self::KeepsInKeras3 | Self::OfFunction
        )
    }
}

/// How a layer holds other layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holds {
    /// It wraps one layer, if any.
    Wrapped,
    /// One cell.
    Cell,
    /// A list of cells.
    Cells,
    /// A forward and a backward layer.
    Directions,
    /// A list of layers, each of which feeds the next.
    Chain,
    /// A list of layers that are wired in any way.
    Graph,
}

/// Where the weights of a layer inside another lie in a `.keras` file.
pub enum Attribute {
    /// Under this name.
    Own(&'static str),
    /// In this list, under the layer's class and number.
    List(&'static str),
}

impl Holds {
    /// The attribute that holds the layer at this position.
    pub fn attribute(self, position: usize) -> Attribute {
        match self {
            Self::Wrapped => Attribute::Own("layer"),
            Self::Cell => Attribute::Own("cell"),
            Self::Cells => Attribute::List("cells"),
            Self::Directions if position == 0 => Attribute::Own("forward_layer"),
            Self::Directions => Attribute::Own("backward_layer"),
            Self::Chain | Self::Graph => Attribute::List("layers"),
        }
    }
}

/// What a `.keras` file holds for a layer besides the weights that it declares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extras {
    /// Nothing, so that any other array is a fault.
    Nothing,
    /// Arrays that inference does not read.
    Unread,
    /// A copy of the kernel of the layer that it wraps, before its own weight.
    WrappedKernel,
    /// A vocabulary and perhaps `idf_weights`.
    Vocabulary,
    /// The same, and a copy of both under this attribute.
    VocabularyAndCopy(&'static str),
}

/// What the option `dtype` of a layer means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DtypeOption {
    /// The policy in which it computes.
    Policy,
    /// The type of its result.
    Result,
    /// Nothing, since its other options decide the type.
    Implied,
}

/// How a class is spelt in Keras 3.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keras3 {
    /// As in Keras 2.
    Same,
    /// By the same class, after a change to its options, its weights or its call.
    Adjusted(Adjustment),
    /// By another class.
    Replaced(Replacement),
    /// It came with Keras 3.
    New,
    /// Nothing in a `.keras` file can stand for it.
    Gone,
}

/// What a layer of Keras 2 needs in Keras 3.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Adjustment {
    /// Its function is named, and any bytecode is left out.
    NameFunction,
    /// `reset_after` is stated, since its default has changed.
    StateResetAfter,
    /// Its list of axes becomes one axis.
    OneAxis,
    /// Its config speaks of a kernel that it never had.
    ForgetKernel,
    /// It is given floats, since Keras 3 would round what it makes of integers.
    CastInput,
    /// The same, and it keeps TensorFlow 1's sampling if it had that.
    KeepSampling,
    /// It keeps scaling its images when it does not train.
    KeepScaling,
    /// It becomes a slice if it leaves nothing, which Keras 3 refuses.
    SliceIfEmpty,
    /// Its inputs are normalised before it, since Keras 3 takes another least length.
    NormaliseFirst,
    /// An op stands for it, for the same reason, unless it passes a mask on.
    NormaliseInstead,
    /// Its mean of integers is cast back to them.
    KeepIntegers,
    /// Its boundaries must be in its config.
    NeedBoundaries,
    /// It gets the count of examples that old releases did not keep.
    AddCount,
    /// Its vocabulary goes into its config.
    ListVocabulary,
    /// The same, and its functions are named.
    ListVocabularyAndFunctions,
}

/// What stands in Keras 3 for a class that it lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replacement {
    /// A ReLU with a threshold.
    Relu,
    /// An Identity, since it changed only training.
    Identity,
    /// An LSTM, with the weights laid out anew.
    Lstm,
    /// A GRU, with the weights laid out anew.
    Gru,
    /// An EinsumDense on patches of its input.
    Patches,
}
