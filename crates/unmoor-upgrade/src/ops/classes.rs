//! The classes of Keras 3's ops: where they are, and which stands for a function of `keras.ops`.

use serde_json::Map;
use unmoor_keras::config::Argument;
use unmoor_ops::python::Value;

use super::{Op, slicing, to_json};
use crate::graph::Given;

const NUMPY: &str = "keras.src.ops.numpy";

/// The classes in each module. That of NumPy also has all those that are not listed.
const MODULES: [(&str, &str); 6] = [
    (
        "keras.src.ops.nn",
        "AveragePool BatchNorm Celu Conv ConvTranspose DepthToSpace DepthwiseConv \
         DotProductAttention Elu Gelu Glu HardShrink HardSigmoid HardSilu HardTanh LayerNorm \
         LeakyRelu LogSigmoid LogSoftmax MaxPool Moments MultiHot Normalize OneHot PSNR RMSNorm \
         Relu Relu6 Selu SeparableConv Sigmoid Silu SoftShrink Softmax Softplus Softsign \
         SpaceToDepth SparsePlus SparseSigmoid Sparsemax Squareplus TanhShrink Threshold",
    ),
    (
        "keras.src.ops.core",
        "Cast ConvertToTensor SaturateCast Scatter ScatterUpdate Slice SliceUpdate StopGradient \
         Unstack",
    ),
    (
        "keras.src.ops.math",
        "CDist Erf Erfc Erfinv ExtractSequences FFT FFT2 IFFT2 IRFFT InTopK Logsumexp RFFT Rsqrt \
         SegmentMax SegmentMin SegmentProd SegmentSum TopK",
    ),
    (
        "keras.src.ops.image",
        "CropImages ExtractPatches HSVToRGB PadImages RGBToGrayscale RGBToHSV Resize",
    ),
    (
        "keras.src.ops.linalg",
        "Cholesky Det Inv Norm Solve SolveTriangular",
    ),
    (NUMPY, "SearchSorted"),
];

/// The parameters that a class is called with. It keeps the others in its config.
const OPERANDS: &str = "a array b bins condition constant_values data depthwise_kernel fill_value \
    images indices inputs kernel operands pointwise_kernel predictions query key value segment_ids \
    sorted_sequence start_indices targets updates values weights x x1 x2 xs y";

/// The module in which Keras 3 has an op.
pub fn module_of_op(class: &str) -> &'static str {
    let has_it = |(_, classes): &&(&str, &str)| classes.split(' ').any(|own| own == class);
    MODULES
        .iter()
        .find(has_it)
        .map_or(NUMPY, |(module, _)| module)
}

fn class_of(function: &str) -> String {
    let letters = function.replace("normalization", "norm").replace('_', "");
    let mut listed = MODULES.iter().flat_map(|(_, classes)| classes.split(' '));
    if let Some(class) = listed.find(|class| class.eq_ignore_ascii_case(&letters)) {
        return class.into();
    }
    let capitalised = |word: &str| word[..1].to_uppercase() + &word[1..];
    function.split('_').map(capitalised).collect()
}

/// A list of tensors stays a list, and any other becomes an array.
fn operand(op: &Op, value: &Value<unmoor_keras::config::Reference>) -> Option<Given> {
    match value {
        Value::List(items) if !value.tensors().is_empty() => {
            let items = items.iter().map(|item| op.as_operand(item));
            items.collect::<Option<_>>().map(Argument::List)
        }
        other => op.as_operand(other),
    }
}

pub fn spell(op: &mut Op) -> Option<Given> {
    if op.call.name() == "get_item" {
        return slicing::subscript(op, op.call.get("key").items());
    }
    let mut options = Map::new();
    let mut operands = Vec::new();
    for (parameter, value) in op.call.unread() {
        let name = parameter.name();
        op.call.get(name);
        if !OPERANDS.split(' ').any(|own| own == name) {
            options.insert(name.into(), to_json(value)?);
        } else if parameter.is_rest() {
            operands.extend(operand(op, value)?.items());
        } else {
            operands.push(operand(op, value)?);
        }
    }
    Some(op.emit(&class_of(op.call.name()), options.into(), operands))
}
