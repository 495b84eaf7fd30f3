//! Where Keras 3 keeps its ops.

/// The module in which Keras 3 has an op.
pub fn module_of_op(class: &str) -> &'static str {
    match class {
        "AveragePool"
        | "BatchNorm"
        | "Celu"
        | "Conv"
        | "ConvTranspose"
        | "DepthToSpace"
        | "DepthwiseConv"
        | "DotProductAttention"
        | "Elu"
        | "Gelu"
        | "Glu"
        | "HardShrink"
        | "HardSigmoid"
        | "HardSilu"
        | "HardTanh"
        | "LayerNorm"
        | "LeakyRelu"
        | "LogSigmoid"
        | "LogSoftmax"
        | "MaxPool"
        | "Moments"
        | "MultiHot"
        | "Normalize"
        | "OneHot"
        | "PSNR"
        | "RMSNorm"
        | "Relu"
        | "Relu6"
        | "Selu"
        | "SeparableConv"
        | "Sigmoid"
        | "Silu"
        | "SoftShrink"
        | "Softmax"
        | "Softplus"
        | "Softsign"
        | "SpaceToDepth"
        | "SparsePlus"
        | "SparseSigmoid"
        | "Sparsemax"
        | "Squareplus"
        | "TanhShrink"
        | "Threshold" => "keras.src.ops.nn",
        "Cast" | "ConvertToTensor" | "SaturateCast" | "Scatter" | "ScatterUpdate" | "Slice"
        | "SliceUpdate" | "StopGradient" | "Unstack" => "keras.src.ops.core",
        "CDist" | "Erf" | "Erfc" | "Erfinv" | "ExtractSequences" | "FFT" | "FFT2" | "IFFT2"
        | "IRFFT" | "InTopK" | "Logsumexp" | "RFFT" | "Rsqrt" | "SegmentMax" | "SegmentMin"
        | "SegmentProd" | "SegmentSum" | "TopK" => "keras.src.ops.math",
        "CropImages" | "ExtractPatches" | "HSVToRGB" | "PadImages" | "RGBToGrayscale"
        | "RGBToHSV" | "Resize" => "keras.src.ops.image",
        "Cholesky" | "Det" | "Inv" | "Norm" | "Solve" | "SolveTriangular" => "keras.src.ops.linalg",
        _ => "keras.src.ops.numpy",
    }
}
