//! Where Keras 3 keeps its ops.

use super::is_among;

/// The module in which Keras 3 has an op.
pub fn module_of_op(class: &str) -> &'static str {
    const NN: &str = "Relu Relu6 Sigmoid SparseSigmoid Softplus Softsign SoftShrink SparsePlus Silu Squareplus \
        LogSigmoid LeakyRelu HardSigmoid HardSilu Elu Selu Gelu Celu Glu TanhShrink HardTanh HardShrink Softmax \
        LogSoftmax Sparsemax OneHot Normalize DepthToSpace SpaceToDepth";
    let modules = [
        ("keras.src.ops.nn", NN),
        (
            "keras.src.ops.core",
            "Cast ConvertToTensor Slice StopGradient Unstack",
        ),
        ("keras.src.ops.math", "Erf Erfc Logsumexp Rsqrt"),
        ("keras.src.ops.image", "ExtractPatches Resize"),
        ("keras.src.ops.linalg", "Norm"),
    ];
    modules
        .into_iter()
        .find(|(_, classes)| is_among(class, classes))
        .map_or("keras.src.ops.numpy", |(module, _)| module)
}
