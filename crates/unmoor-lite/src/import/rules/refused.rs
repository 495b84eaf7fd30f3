//! The builtin ops that are not converted.

use super::Rule::Refused;
use super::Table;

const STABLEHLO: &str = "\
    STABLEHLO_ABS STABLEHLO_AND STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CASE STABLEHLO_CBRT \
    STABLEHLO_CLAMP STABLEHLO_COMPARE STABLEHLO_CONCATENATE STABLEHLO_CONVERT \
    STABLEHLO_CONVOLUTION STABLEHLO_COSINE STABLEHLO_CUSTOM_CALL STABLEHLO_DIVIDE \
    STABLEHLO_DOT_GENERAL STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE \
    STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR STABLEHLO_GATHER STABLEHLO_IOTA STABLEHLO_LOG \
    STABLEHLO_LOGISTIC STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_PAD STABLEHLO_POWER \
    STABLEHLO_REDUCE STABLEHLO_REDUCE_WINDOW STABLEHLO_REMAINDER STABLEHLO_RESHAPE \
    STABLEHLO_RNG_BIT_GENERATOR STABLEHLO_RSQRT STABLEHLO_SCATTER STABLEHLO_SELECT \
    STABLEHLO_SHIFT_LEFT STABLEHLO_SLICE STABLEHLO_SORT STABLEHLO_SUBTRACT STABLEHLO_TANH \
    STABLEHLO_TRANSPOSE STABLEHLO_WHILE";

pub const RULES: Table = &[
    (
        STABLEHLO,
        Refused("is a StableHLO op that unmoor does not convert"),
    ),
    (
        "REDUCE_WINDOW",
        Refused("is a StableHLO op that unmoor does not convert"),
    ),
    (
        "BITCAST LSH_PROJECTION",
        Refused("reads the bytes of numbers, which no ONNX op can"),
    ),
    (
        "SKIP_GRAM",
        Refused("belongs to early text models, and unmoor does not convert it"),
    ),
    (
        "EMBEDDING_LOOKUP_SPARSE HASHTABLE_LOOKUP",
        Refused("is written by no current converter, and unmoor does not convert it"),
    ),
    (
        "CALL CONCAT_EMBEDDINGS PLACEHOLDER_FOR_GREATER_OP_CODES",
        Refused("is not supported, and LiteRT cannot run it either"),
    ),
    (
        "CUSTOM DELEGATE",
        Refused("stands for code that is not in the file"),
    ),
];
