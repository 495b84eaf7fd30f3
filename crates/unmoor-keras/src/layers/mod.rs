//! The table from a class of layer to the rule that builds it.

mod activation;
mod attention;
mod audio;
mod basic;
mod call;
mod convolution;
mod image;
mod lookup;
mod masks;
mod merging;
mod normalisation;
mod ops;
mod pooling;
mod recurrent;
mod reshaping;
mod text;

pub use activation::is_built_in as is_built_in_activation;
pub use attention::takes_masks_away;
pub use ops::{function as op_function, is_channels_last, is_keras_op};
use unmoor_model::ops::{Pooling, Reduction};
use unmoor_model::{Code, Expr, Finding};

use crate::config::{Layer, Provider};
pub use crate::import::Flow;
use crate::{Result, is_among};
pub use call::Call;

/// The way out for any layer that cannot be converted.
pub const EXPORT_INSTEAD: &str = "Where the model still loads, export a SavedModel (model.export(path), or \
    tf.saved_model.save) and convert that. Or stop before this layer with --outputs.";

type Single = for<'a, 'b> fn(&Call<'a, 'b>) -> Result<Expr<'b>>;

/// What an op layer computes.
pub enum Formula {
    One(Single),
    Many(for<'a, 'b> fn(&Call<'a, 'b>) -> Result<Vec<Flow<'b>>>),
}

impl From<Formula> for Rule {
    fn from(formula: Formula) -> Self {
        match formula {
            Formula::One(build) => Rule::DropsMask(build),
            Formula::Many(build) => Rule::General(build),
        }
    }
}

/// How a layer is built, and what becomes of its input's mask.
pub enum Rule {
    DropsMask(Single),
    KeepsMask(Single),
    /// Keras 2 drops it.
    KeepsMaskInKeras3(Single),
    /// It gives its outputs with their masks.
    General(for<'a, 'b> fn(&Call<'a, 'b>) -> Result<Vec<Flow<'b>>>),
}

impl Rule {
    pub fn apply<'b>(&self, c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
        let (build, keeps_mask) = match self {
            Rule::General(build) => return build(c),
            Rule::DropsMask(build) => (build, false),
            Rule::KeepsMask(build) => (build, true),
            Rule::KeepsMaskInKeras3(build) => (build, c.version.is_keras_3()),
        };
        Ok(vec![Flow {
            value: build(c)?,
            mask: if keeps_mask { c.input()?.mask } else { None },
        }])
    }
}

/// Layers that change images only in training.
const AUGMENTATIONS: &str = "AugMix CutMix MixUp RandAugment RandomBrightness RandomColorDegeneration \
    RandomColorJitter RandomContrast RandomElasticTransform RandomErasing RandomFlip RandomGaussianBlur \
    RandomGrayscale RandomHeight RandomHue RandomInvert RandomPerspective RandomPosterization RandomRotation \
    RandomSaturation RandomSharpness RandomShear RandomTranslation RandomWidth RandomZoom Solarization";

fn built_in(layer: &Layer) -> Option<Rule> {
    use Rule::*;
    Some(match layer.family() {
        ("Functional" | "Sequential" | "Pipeline", 0) => General(basic::model),
        ("TimeDistributed", 0) => General(basic::time_distributed),
        ("SpectralNormalization", 0) => DropsMask(|c| {
            Ok(c.ignoring("power_iterations")
                .delegate(c.wrapped()?, c.node)[0]
                .value)
        }),
        ("InputLayer", 0) => KeepsMask(|c| c.ignoring("optional").x()),
        ("Identity", 0) => KeepsMaskInKeras3(|c| c.x()),
        ("ActivityRegularization", 0) => KeepsMask(|c| c.ignoring("l1 l2").x()),
        ("Dropout" | "AlphaDropout" | "GaussianDropout" | "GaussianNoise", 0)
        | ("SpatialDropout", 1..) => KeepsMask(basic::noise),
        ("StochasticDepth", 0) => DropsMask(basic::noise),
        ("Dense", 0) => KeepsMask(basic::dense),
        ("EinsumDense", 0) => DropsMask(basic::einsum_dense),
        ("Embedding" | "ReversibleEmbedding", 0) => General(basic::embedding),
        ("Masking", 0) => General(masks::masking),
        ("LayerScale", 0) => DropsMask(|c| {
            Ok(c.ignoring("init_values").float()?
                * c.weight("gamma", &[c.size("projection_dim")?])?)
        }),

        ("Activation", 0) => KeepsMask(|c| activation::activated(c, c.x()?)),
        ("ReLU" | "LeakyReLU" | "ELU" | "ThresholdedReLU", 0) => {
            KeepsMask(|c| activation::of_layer(c, c.float()?))
        }
        ("PReLU", 0) => KeepsMask(activation::prelu),
        ("Softmax", 0) => KeepsMask(activation::softmax),

        ("Conv", 1..) => DropsMask(convolution::plain),
        ("ConvTranspose", 1..) => DropsMask(convolution::transposed),
        ("DepthwiseConv" | "SeparableConv", 1 | 2) => DropsMask(convolution::depthwise),
        ("LocallyConnected", 1 | 2) => DropsMask(convolution::locally_connected),
        ("MaxPooling", 1..) => DropsMask(|c| pooling::windowed(c, Pooling::Max)),
        ("AveragePooling", 1..) => DropsMask(|c| pooling::windowed(c, Pooling::Average)),
        ("GlobalMaxPooling", 1..) => DropsMask(|c| pooling::global(c, Reduction::Max)),
        ("GlobalAveragePooling", 1..) => DropsMask(|c| pooling::global(c, Reduction::Mean)),
        ("AdaptiveMaxPooling", 1..) => DropsMask(|c| pooling::adaptive(c, Reduction::Max)),
        ("AdaptiveAveragePooling", 1..) => DropsMask(|c| pooling::adaptive(c, Reduction::Mean)),

        ("BatchNormalization", 0) => KeepsMask(normalisation::batch),
        ("LayerNormalization", 0) => KeepsMask(normalisation::layer),
        ("GroupNormalization", 0) => KeepsMask(normalisation::group),
        ("UnitNormalization", 0) => KeepsMask(normalisation::unit),
        ("RMSNormalization", 0) => DropsMask(normalisation::root_mean_square),
        ("Normalization", 0) => KeepsMaskInKeras3(normalisation::adapted),
        ("Rescaling", 0) => KeepsMaskInKeras3(normalisation::rescaling),

        ("Add" | "Subtract" | "Multiply" | "Average" | "Maximum" | "Minimum", 0) => {
            General(merging::elementwise)
        }
        ("Concatenate", 0) => General(merging::concatenate),
        ("Dot", 0) => DropsMask(merging::dot),
        ("CustomScaleLayer", 0) => DropsMask(merging::scaled_sum),

        ("Flatten", 0) => DropsMask(reshaping::flatten),
        ("Reshape", 0) => DropsMask(reshaping::reshape),
        ("Permute", 0) => DropsMask(reshaping::permute),
        ("RepeatVector", 0) => {
            DropsMask(|c| Ok(c.x()?.unsqueeze(&[1]).tile(c.b.ints(&[1, c.size("n")?, 1]))))
        }
        ("ZeroPadding", 1..) => DropsMask(reshaping::zero_padding),
        ("Cropping", 1..) => DropsMask(reshaping::cropping),
        ("UpSampling", 1..) => DropsMask(image::up_sampling),
        ("Resizing", 0) => DropsMask(image::resizing),
        ("CenterCrop" | "RandomCrop", 0) => DropsMask(image::centre_crop),
        ("AutoContrast", 0) => DropsMask(image::auto_contrast),
        (class, 0) if is_among(class, AUGMENTATIONS) => DropsMask(image::augmentation),

        ("SimpleRNN" | "GRU" | "LSTM" | "CuDNNGRU" | "CuDNNLSTM" | "RNN", 0)
        | ("ConvLSTM", 1..) => General(recurrent::layer),
        ("SimpleRNNCell" | "GRUCell" | "LSTMCell" | "StackedRNNCells", 0) => {
            DropsMask(|c| Err(c.unsupported("a cell is converted only inside an RNN layer")))
        }
        ("Bidirectional", 0) => General(recurrent::bidirectional),
        ("Attention" | "AdditiveAttention", 0) => General(attention::single_head),
        ("MultiHeadAttention" | "GroupedQueryAttention", 0) => General(attention::multi_head),

        ("STFTSpectrogram", 0) => DropsMask(audio::short_time),
        ("MelSpectrogram", 0) => DropsMask(audio::mel),
        ("StringLookup" | "IntegerLookup", 0) => DropsMask(lookup::lookup),
        ("TextVectorization", 0) => DropsMask(text::vectorised),
        ("CategoryEncoding", 0) => DropsMask(lookup::category_encoding),
        ("Discretization", 0) => DropsMask(lookup::discretisation),
        _ => return None,
    })
}

/// Why a layer of Keras's own is not converted.
fn reason_to_refuse(layer: &Layer) -> Option<&'static str> {
    Some(match layer.family().0 {
        "Hashing" | "HashedCrossing" => "ONNX has no op for its hash function",
        "Equalization" | "ContrastLimitedAdaptiveHistogramEqualization" => {
            "unmoor does not build histograms of images"
        }
        "MaxNumBoundingBoxes" => "it works on labels, for training",
        "RandomFourierFeatures" => "it is an experimental layer that Keras has dropped",
        "DenseFeatures" | "SequenceFeatures" | "FeatureSpace" => {
            "it takes feature columns, not tensors"
        }
        "Merge" | "Highway" | "MaxoutDense" | "SReLU" | "ParametricSoftplus" | "Deconv" => {
            "it ended with Keras 1"
        }
        "TFSMLayer" => "it only points to a SavedModel, which is not in this file",
        "Lambda" | "FlaxLayer" | "JaxLayer" | "TorchModuleWrapper" => return None,
        _ if layer.names_module => "unmoor does not know this layer of Keras",
        _ => return None,
    })
}

/// The finding for something whose code is not in the file, or must not be run.
fn custom_code(what: impl std::fmt::Display) -> Finding {
    Finding::new(
        Code::CustomCode,
        format!("{what} Python code, which unmoor never runs"),
        EXPORT_INSTEAD,
    )
}

/// The rule for a layer. A finding names its layer in the cause, so that each is listed.
pub fn rule(layer: &Layer) -> Result<Rule> {
    let (name, class) = (&layer.name, &layer.class);
    let unsupported = |cause| Finding::new(Code::UnsupportedLayer, cause, EXPORT_INSTEAD);
    let custom = || {
        custom_code(format_args!(
            "'{name}' is of the class {class}, and so needs"
        ))
    };
    match layer.provider {
        Provider::User => Err(custom()),
        Provider::Layers => built_in(layer).ok_or_else(|| {
            reason_to_refuse(layer).map_or_else(custom, |reason| {
                unsupported(format!("'{name}' cannot be converted: {reason}"))
            })
        }),
        Provider::KerasOps | Provider::TensorFlow => {
            ops::rule(layer).map(Rule::from).ok_or_else(|| {
                let function = layer
                    .option("function")
                    .and_then(|function| function.as_str())
                    .unwrap_or(class);
                unsupported(format!(
                    "'{name}' applies {function}, which unmoor converts only from a SavedModel"
                ))
            })
        }
    }
}

pub fn is_supported(layer: &Layer) -> bool {
    rule(layer).is_ok()
}
