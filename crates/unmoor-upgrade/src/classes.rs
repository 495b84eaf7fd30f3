//! The classes that Keras 2 and Keras 3 share.

use unmoor_keras::config::Layer;

const WINDOW: &str = "kernel_size strides padding data_format dilation_rate activation use_bias";
const SEQUENCE: &str =
    "return_sequences return_state go_backwards stateful unroll zero_output_for_mask";
const CELL: &str = "activation use_bias dropout recurrent_dropout seed";
const VOCABULARY: &str =
    "max_tokens output_mode pad_to_max_tokens sparse vocabulary idf_weights vocabulary_size";
const LOOKUP: &str = "num_oov_indices mask_token oov_token invert";
const FILLING: &str = "fill_mode fill_value interpolation seed";

/// The options that Keras 3 takes for a built-in layer of Keras 2, apart from those that any layer has and from
/// initialisers, regularisers and constraints. `None` for a class that it lacks.
pub fn options_of(layer: &Layer) -> Option<&'static [&'static str]> {
    Some(match layer.family() {
        ("InputLayer", 0) => &["batch_shape sparse ragged optional"],
        ("Add" | "Subtract" | "Multiply" | "Average" | "Maximum" | "Minimum", 0) => &[],
        ("Identity" | "StackedRNNCells" | "TimeDistributed", 0) => &[],
        ("Concatenate" | "Softmax" | "UnitNormalization", 0) => &["axis"],
        ("Dot", 0) => &["axes normalize"],
        ("Activation", 0) => &["activation"],
        ("ReLU", 0) => &["max_value negative_slope threshold"],
        ("LeakyReLU", 0) => &["negative_slope"],
        ("ELU", 0) => &["alpha"],
        ("PReLU", 0) => &["shared_axes"],
        ("Dense", 0) => &["units activation use_bias"],
        ("EinsumDense", 0) => &["equation output_shape activation bias_axes"],
        ("Embedding", 0) => &["input_dim output_dim mask_zero"],
        ("Masking", 0) => &["mask_value"],
        ("Lambda", 0) => &["function output_shape arguments"],
        ("ActivityRegularization", 0) => &["l1 l2"],
        ("Dropout" | "AlphaDropout", 0) => &["rate noise_shape seed"],
        ("GaussianDropout", 0) | ("SpatialDropout", 1) => &["rate seed"],
        ("SpatialDropout", 2..) => &["rate seed data_format"],
        ("GaussianNoise", 0) => &["stddev seed"],

        ("Conv", 1..) => &[WINDOW, "filters groups"],
        ("ConvTranspose", 1..) => &[WINDOW, "filters output_padding"],
        ("DepthwiseConv", 1 | 2) => &[WINDOW, "depth_multiplier"],
        ("SeparableConv", 1 | 2) => &[WINDOW, "filters depth_multiplier"],
        ("MaxPooling" | "AveragePooling", 1..) => &["pool_size strides padding data_format"],
        ("GlobalMaxPooling" | "GlobalAveragePooling", 1..) => &["data_format keepdims"],

        ("BatchNormalization", 0) => &["axis momentum epsilon center scale"],
        ("LayerNormalization", 0) => &["axis epsilon center scale"],
        ("GroupNormalization", 0) => &["groups axis epsilon center scale"],
        ("SpectralNormalization", 0) => &["power_iterations"],
        ("Normalization", 0) => &["axis mean variance invert"],
        ("Rescaling", 0) => &["scale offset"],

        ("Flatten", 0) => &["data_format"],
        ("Reshape", 0) => &["target_shape"],
        ("Permute", 0) => &["dims"],
        ("RepeatVector", 0) => &["n"],
        ("ZeroPadding", 1..) => &["padding data_format"],
        ("Cropping", 1..) => &["cropping data_format"],
        ("UpSampling", 1..) => &["size data_format interpolation"],
        ("Resizing", 0) => &["height width interpolation crop_to_aspect_ratio"],
        ("CenterCrop", 0) => &["height width"],
        ("RandomCrop", 0) => &["height width seed"],
        ("RandomFlip", 0) => &["mode seed"],
        ("RandomContrast", 0) => &["factor seed"],
        ("RandomBrightness", 0) => &["factor value_range seed"],
        ("RandomRotation", 0) => &[FILLING, "factor"],
        ("RandomTranslation" | "RandomZoom", 0) => &[FILLING, "height_factor width_factor"],

        ("RNN", 0) => &[SEQUENCE],
        ("SimpleRNN", 0) => &[SEQUENCE, CELL, "units"],
        ("SimpleRNNCell", 0) => &[CELL, "units"],
        ("GRU", 0) => &[SEQUENCE, CELL, "units recurrent_activation reset_after"],
        ("GRUCell", 0) => &[CELL, "units recurrent_activation reset_after"],
        ("LSTM", 0) => &[
            SEQUENCE,
            CELL,
            "units recurrent_activation unit_forget_bias",
        ],
        ("LSTMCell", 0) => &[CELL, "units recurrent_activation unit_forget_bias"],
        ("ConvLSTM", 1..) => &[
            SEQUENCE,
            CELL,
            WINDOW,
            "filters recurrent_activation unit_forget_bias",
        ],
        ("Bidirectional", 0) => &["merge_mode"],
        ("Attention", 0) => &["use_scale score_mode dropout seed"],
        ("AdditiveAttention", 0) => &["use_scale dropout seed"],
        ("MultiHeadAttention", 0) => {
            &["num_heads key_dim value_dim dropout use_bias output_shape attention_axes seed"]
        }

        ("StringLookup", 0) => &[VOCABULARY, LOOKUP, "encoding"],
        ("IntegerLookup", 0) => &[VOCABULARY, LOOKUP, "vocabulary_dtype"],
        ("TextVectorization", 0) => &[
            VOCABULARY,
            "standardize split ngrams output_sequence_length ragged encoding",
        ],
        ("CategoryEncoding", 0) => &["num_tokens output_mode sparse"],
        ("Discretization", 0) => &["bin_boundaries num_bins epsilon output_mode sparse"],
        ("Hashing", 0) => &["num_bins mask_value salt output_mode sparse"],
        ("HashedCrossing", 0) => &["num_bins output_mode sparse"],

        ("LayerScale", 0) => &["init_values projection_dim"],
        ("StochasticDepth", 0) => &["drop_path_rate"],
        ("CustomScaleLayer", 0) => &["scale"],
        _ => return None,
    })
}

/// The families that run along a sequence from initial states.
pub const RECURRENT: &str = "RNN SimpleRNN GRU LSTM ConvLSTM CuDNNGRU CuDNNLSTM Bidirectional";

/// Those that Keras 3 lacks, and that are built from others.
pub const REPLACED: &str = "ThresholdedReLU CuDNNLSTM CuDNNGRU LocallyConnected1D LocallyConnected2D RandomHeight RandomWidth";

/// Those that Keras 3 lacks, and that nothing stands in for.
pub const GONE: &str = "Merge Highway MaxoutDense SReLU ParametricSoftplus Deconv2D DenseFeatures SequenceFeatures \
    FeatureSpace RandomFourierFeatures TFSMLayer FlaxLayer JaxLayer TorchModuleWrapper";

/// The module in which Keras 3 has a layer.
pub fn module_of(class: &str) -> &'static str {
    match class {
        "Functional" => "keras.src.models.functional",
        "Sequential" => "keras",
        "LayerScale" | "StochasticDepth" => "keras.src.applications.convnext",
        "CustomScaleLayer" => "keras.src.applications.inception_resnet_v2",
        "GroupedQueryAttention" => "keras.src.layers.attention.grouped_query_attention",
        _ => "keras.layers",
    }
}

pub const INITIALISERS: &str = "Constant GlorotNormal GlorotUniform HeNormal HeUniform Identity LecunNormal \
    LecunUniform Ones Orthogonal RandomNormal RandomUniform TruncatedNormal VarianceScaling Zeros";

pub const REGULARISERS: &str = "L1 L2 L1L2 OrthogonalRegularizer";

pub const CONSTRAINTS: &str = "MaxNorm MinMaxNorm NonNeg UnitNorm";

pub const SCHEDULES: &str = "CosineDecay CosineDecayRestarts ExponentialDecay InverseTimeDecay PiecewiseConstantDecay PolynomialDecay";

pub const LOSSES: &str = "BinaryCrossentropy BinaryFocalCrossentropy CategoricalCrossentropy \
    CategoricalFocalCrossentropy CategoricalHinge CosineSimilarity Hinge Huber KLDivergence LogCosh MeanAbsoluteError \
    MeanAbsolutePercentageError MeanSquaredError MeanSquaredLogarithmicError Poisson SparseCategoricalCrossentropy \
    SquaredHinge CTC Dice Tversky Circle";

pub const LOSS_FUNCTIONS: &str = "binary_crossentropy binary_focal_crossentropy categorical_crossentropy \
    categorical_focal_crossentropy categorical_hinge cosine_similarity hinge huber kl_divergence log_cosh \
    mean_absolute_error mean_absolute_percentage_error mean_squared_error mean_squared_logarithmic_error poisson \
    sparse_categorical_crossentropy squared_hinge mse mae mape msle kld bce ctc dice tversky";

pub const METRICS: &str = "AUC Accuracy BinaryAccuracy BinaryCrossentropy BinaryIoU CategoricalAccuracy \
    CategoricalCrossentropy CategoricalHinge CosineSimilarity F1Score FBetaScore FalseNegatives FalsePositives Hinge \
    IoU KLDivergence LogCoshError Mean MeanAbsoluteError MeanAbsolutePercentageError MeanIoU MeanSquaredError \
    MeanSquaredLogarithmicError OneHotIoU OneHotMeanIoU Poisson Precision PrecisionAtRecall R2Score Recall \
    RecallAtPrecision RootMeanSquaredError SensitivityAtSpecificity SparseCategoricalAccuracy \
    SparseCategoricalCrossentropy SparseTopKCategoricalAccuracy SpecificityAtSensitivity SquaredHinge Sum \
    TopKCategoricalAccuracy TrueNegatives TruePositives";

pub const METRIC_FUNCTIONS: &str = "binary_accuracy categorical_accuracy sparse_categorical_accuracy \
    top_k_categorical_accuracy sparse_top_k_categorical_accuracy";
