//! The ONNX node for each op.

use bytes::Bytes;
use itertools::Itertools;
use unmoor_formats::proto::onnx::AttributeProto;
use unmoor_graph::DType;
use unmoor_model::ops::*;
use unmoor_model::{Applied, Expr};

use super::elementwise::{binary, unary};
use super::{Attributes, Lowering};

impl<'b> Lowering<'b> {
    pub(super) fn node(&mut self, applied: &Applied<'b>) {
        let op = &applied.node.op;
        let name = &applied.node.origin.name;
        let mut x = applied.inputs();
        if matches!(op, Op::Resize { .. }) && x[2].def().is_some() {
            self.resize_sizes
                .entry(x[2].scope())
                .or_default()
                .push(x[2]);
        }
        let (op_type, attributes) = self.spell(op, &mut x, applied.outputs()[0]);
        let mut input = match self.in_four_bits(op, &x) {
            Some(names) => names,
            None => x.into_iter().map(|input| self.name(input)).collect_vec(),
        };
        if let Op::Rnn(_) = op {
            input[0] = self.own_sequence(name, input[0].clone());
        }
        if let Op::ListReserve(sizes) = op
            && sizes.as_ref().is_none_or(|sizes| sizes.contains(&None))
        {
            input[0] = self.with_hidden_shape(name, input[0].clone(), sizes.is_none());
        }
        if let Op::ListSet { .. } = op {
            let erased = self.names.unique(name);
            self.push(
                "SequenceErase",
                name,
                vec![input[0].clone(), input[2].clone()],
                vec![erased.clone()],
                Vec::new(),
            );
            input[0] = erased;
        }
        let output = applied
            .outputs()
            .into_iter()
            .map(|output| self.name(output))
            .collect();
        if *op == Op::Cast(DType::F16) && self.rounds_halves {
            return self.round_to_half(name, input, output, attributes);
        }
        self.push(&op_type, name, input, output, attributes);
    }

    /// The op type and attributes of a node, whose inputs become those that ONNX wants.
    fn spell<'o>(
        &self,
        op: &'o Op,
        x: &mut Vec<Expr<'b>>,
        result: Expr<'b>,
    ) -> (String, Attributes<'o>) {
        let b = self.b;
        match op {
            Op::Unary(kind) => {
                if let Unary::Clip { min, max } = kind {
                    x.extend([min, max].map(|bound| b.scalar(result.dtype(), bound.0.into())));
                }
                unary(*kind)
            }
            Op::Binary(kind) => binary(*kind),
            Op::Select => onnx!("Where"),
            Op::Cast(dtype) => onnx!("Cast", to = *dtype),
            Op::Quantise(grid) => on_grid("QuantizeLinear", *grid),
            Op::Dequantise(grid) => on_grid("DequantizeLinear", *grid),
            Op::Reduce { kind, keep } => self.reduce(*kind, *keep, x),
            Op::ArgReduce { axis, greatest } => {
                onnx!(
                    if *greatest { "ArgMax" } else { "ArgMin" },
                    axis = *axis,
                    keepdims = false
                )
            }
            Op::CumSum {
                axis,
                exclusive,
                reverse,
            } => {
                x.push(b.int(*axis));
                onnx!("CumSum", exclusive = *exclusive, reverse = *reverse)
            }
            Op::Softmax { axis, log } => {
                onnx!(if *log { "LogSoftmax" } else { "Softmax" }, axis = *axis)
            }
            Op::MatMul => onnx!("MatMul"),
            Op::Gemm => onnx!("Gemm"),
            Op::Einsum(equation) => onnx!("Einsum", equation = &**equation),
            Op::Determinant => onnx!("Det"),
            Op::Fourier { inverse, one_sided } => {
                let (op_type, mut attributes) =
                    onnx!("DFT", inverse = *inverse, onesided = *one_sided);
                if self.opset < 20 {
                    attributes.push(("axis", 1.into()));
                }
                (op_type, attributes)
            }
            Op::Random { normal: true } => onnx!("RandomNormalLike"),
            Op::Random { normal: false } => onnx!("RandomUniformLike"),

            Op::Shape => onnx!("Shape"),
            Op::Reshape { copy: false } if self.opset >= 14 && may_hold_zero(x[1]) => {
                onnx!("Reshape", allowzero = true)
            }
            Op::Reshape { .. } => onnx!("Reshape"),
            Op::Transpose(order) => {
                onnx!(
                    "Transpose",
                    perm = order.iter().map(|&axis| axis as i64).collect_vec()
                )
            }
            Op::Squeeze(axes) if self.opset < 13 => onnx!("Squeeze", axes = axes.to_vec()),
            Op::Unsqueeze(axes) if self.opset < 13 => onnx!("Unsqueeze", axes = axes.to_vec()),
            Op::Squeeze(axes) => {
                x.push(b.ints(axes));
                onnx!("Squeeze")
            }
            Op::Unsqueeze(axes) => {
                x.push(b.ints(axes));
                onnx!("Unsqueeze")
            }
            Op::Broadcast => onnx!("Expand"),
            Op::Tile => onnx!("Tile"),
            Op::Concat(axis) => onnx!("Concat", axis = *axis),
            Op::Split { axis, parts } if x[1].is_absent() && self.opset >= 18 => {
                onnx!("Split", axis = *axis, num_outputs = *parts as i64)
            }
            Op::Split { axis, .. } if !x[1].is_absent() && self.opset < 13 => {
                let sizes = x.remove(1).constant().map(|sizes| sizes.ints());
                onnx!("Split", axis = *axis, split = sizes.unwrap_or_default())
            }
            Op::Split { axis, .. } => onnx!("Split", axis = *axis),
            Op::Slice(axes) => {
                x.insert(3, b.ints(axes));
                x.truncate(if x[4].is_all(1.0) { 4 } else { 5 });
                onnx!("Slice")
            }
            Op::Pad(Border::Constant) => onnx!("Pad"),
            Op::Pad(Border::Reflect) => onnx!("Pad", mode = "reflect"),
            Op::Range => onnx!("Range"),

            Op::Gather(axis) => onnx!("Gather", axis = *axis),
            Op::GatherNd(0) if self.opset < 12 => onnx!("GatherND"),
            Op::GatherNd(batch) => onnx!("GatherND", batch_dims = *batch as i64),
            Op::GatherElements(axis) => onnx!("GatherElements", axis = *axis),
            Op::Scatter(None) => onnx!("ScatterElements"),
            Op::Scatter(Some(reduction)) => onnx!(
                "ScatterElements",
                reduction = match reduction {
                    Reduction::Sum | Reduction::Mean => "add",
                    Reduction::Prod => "mul",
                    Reduction::Min => "min",
                    Reduction::Max => "max",
                }
            ),
            Op::NonZero => onnx!("NonZero"),
            Op::Unique => onnx!("Unique", sorted = false),
            Op::TopK { greatest } => onnx!("TopK", largest = *greatest),
            Op::ReverseSequence => onnx!("ReverseSequence", time_axis = 0, batch_axis = 1),
            Op::Lookup(keys) => {
                let count = keys.len() as i64;
                let (op_type, mut attributes) = onnx!(
                    "ai.onnx.ml.LabelEncoder",
                    values_int64s = (0..count).collect_vec(),
                    default_int64 = count
                );
                attributes.push(match keys.dtype() {
                    DType::Str => ("keys_strings", keys.strings().to_vec().into()),
                    _ => ("keys_int64s", keys.ints().into()),
                });
                (op_type, attributes)
            }
            Op::Text(Text::Case { upper }) => onnx!(
                "StringNormalizer",
                case_change_action = if *upper { "UPPER" } else { "LOWER" },
                is_case_sensitive = true,
                locale = "C"
            ),
            Op::Text(Text::Matches(pattern)) => onnx!("RegexFullMatch", pattern = pattern.clone()),
            Op::Text(Text::Split { separator, limit }) => {
                let (op_type, mut attributes) = onnx!("StringSplit", delimiter = separator.clone());
                attributes.extend(limit.map(|limit| ("maxsplit", limit.into())));
                (op_type, attributes)
            }

            Op::Conv { window, groups } => sliding(onnx!("Conv", group = *groups), window),
            Op::ConvTranspose {
                window,
                groups,
                extra,
            } => sliding(
                onnx!(
                    "ConvTranspose",
                    group = *groups,
                    output_padding = extra.clone()
                ),
                window,
            ),
            Op::Pool { window, kind } => match kind {
                Pooling::Average => sliding(onnx!("AveragePool"), window),
                Pooling::Max | Pooling::MaxWithPosition => sliding(onnx!("MaxPool"), window),
            },
            Op::LayerNorm { axis, epsilon } => {
                onnx!("LayerNormalization", axis = *axis, epsilon = epsilon.0)
            }
            Op::Prelu => onnx!("PRelu"),
            Op::ChannelAffine => {
                let ones = x[1]
                    .known_size(0)
                    .map(|channels| b.floats(result.dtype(), &vec![1.0; channels as usize]));
                x.extend(ones);
                onnx!("BatchNormalization", epsilon = 0.0)
            }
            Op::Lrn {
                radius,
                bias,
                alpha,
                beta,
            } => {
                let size = 2 * radius + 1;
                onnx!(
                    "LRN",
                    size = size,
                    bias = bias.0,
                    alpha = alpha.0 * size as f32,
                    beta = beta.0
                )
            }
            Op::Resize {
                linear,
                coordinates,
            } => {
                x.insert(1, b.absent());
                if self.opset < 13 {
                    // These inputs were not yet optional.
                    for input in x[1..3].iter_mut().filter(|input| input.is_absent()) {
                        *input = b.floats(DType::F32, &[]);
                    }
                }
                let coordinates = match coordinates {
                    Coordinates::Asymmetric => "asymmetric",
                    Coordinates::AlignCorners => "align_corners",
                    Coordinates::HalfPixel => "half_pixel",
                };
                let mode = if *linear { "linear" } else { "nearest" };
                onnx!(
                    "Resize",
                    mode = mode,
                    coordinate_transformation_mode = coordinates,
                    nearest_mode = "floor"
                )
            }
            Op::DepthToSpace(block) => onnx!("DepthToSpace", blocksize = *block),
            Op::SpaceToDepth(block) => onnx!("SpaceToDepth", blocksize = *block),
            Op::NonMaxSuppression => onnx!("NonMaxSuppression"),
            Op::Rnn(rnn) => recurrent(rnn, x[2].known_size(2).unwrap_or(0)),

            Op::ListReserve(_) => {
                x.remove(0);
                onnx!("SplitToSequence", keepdims = false)
            }
            Op::ListFrom => onnx!("SplitToSequence", keepdims = !x[1].is_absent()),
            Op::ListStack | Op::ListConcat => {
                onnx!(
                    "ConcatFromSequence",
                    axis = 0,
                    new_axis = *op == Op::ListStack
                )
            }
            Op::ListLength => onnx!("SequenceLength"),
            Op::ListGet => onnx!("SequenceAt"),
            Op::ListSet { .. } => {
                x.swap(1, 2);
                onnx!("SequenceInsert")
            }
            Op::ListPush => onnx!("SequenceInsert"),
            Op::ListPop => onnx!("SequenceErase"),

            Op::Custom(custom) => {
                let attributes = custom
                    .attributes
                    .iter()
                    .map(|(name, value)| (&**name, attribute(value)));
                (
                    format!("{}.{}", custom.domain, custom.name),
                    attributes.collect(),
                )
            }
            Op::If | Op::Loop | Op::Refused(_) => unreachable!("{op:?} is not one plain node"),
        }
    }

    fn reduce(
        &self,
        kind: Reduction,
        keep: bool,
        x: &mut Vec<Expr<'b>>,
    ) -> (String, Attributes<'static>) {
        let axes = x[1].constant().map(|axes| axes.ints());
        let rank = x[0].rank().unwrap_or(0) as i64;
        // Runtimes keep their fast layout of images through this one.
        if kind == Reduction::Mean
            && keep
            && rank > 2
            && x[0].dtype() == DType::F32
            && axes == Some((2..rank).collect())
        {
            x.pop();
            return onnx!("GlobalAveragePool");
        }
        let op_type = match kind {
            Reduction::Sum => "ReduceSum",
            Reduction::Mean => "ReduceMean",
            Reduction::Prod => "ReduceProd",
            Reduction::Min => "ReduceMin",
            Reduction::Max => "ReduceMax",
        };
        let (op_type, mut attributes) = onnx!(op_type, keepdims = keep);
        match axes {
            Some(axes) if self.opset < 13 || kind != Reduction::Sum && self.opset < 18 => {
                x.pop();
                attributes.push(("axes", axes.into()));
            }
            None if !x[1].is_absent() => attributes.push(("noop_with_empty_axes", true.into())),
            _ => {}
        }
        (op_type, attributes)
    }
}

fn on_grid(op_type: &str, grid: Grid) -> (String, Attributes<'static>) {
    match grid.axis {
        Some(axis) => onnx!(op_type, axis = axis as i64),
        None => onnx!(op_type),
    }
}

fn may_hold_zero(shape: Expr) -> bool {
    shape.fact().ints().is_none_or(|sizes| sizes.contains(&0))
}

fn sliding<'a>(
    (op_type, mut attributes): (String, Attributes<'a>),
    window: &Window,
) -> (String, Attributes<'a>) {
    attributes.extend([
        ("kernel_shape", window.size.clone().into()),
        ("strides", window.strides.clone().into()),
    ]);
    if window.dilations.iter().any(|&dilation| dilation != 1) {
        attributes.push(("dilations", window.dilations.clone().into()));
    }
    match &window.pads {
        Some(pads) => {
            let side = |side: usize| pads.iter().map(move |pad| pad[side]);
            attributes.push(("pads", side(0).chain(side(1)).collect_vec().into()));
        }
        None => attributes.push(("auto_pad", "SAME_UPPER".into())),
    }
    (op_type, attributes)
}

fn recurrent(rnn: &Rnn, units: i64) -> (String, Attributes<'static>) {
    let (direction, count) = match rnn.direction {
        Direction::Forward => ("forward", 1),
        Direction::Backward => ("reverse", 1),
        Direction::Both => ("bidirectional", 2),
    };
    let (op_type, mut attributes) = match rnn.cell {
        Cell::Simple => onnx!("RNN"),
        Cell::Gru { reset_after } => onnx!("GRU", linear_before_reset = reset_after),
        Cell::Lstm => onnx!("LSTM"),
    };
    let spell = |activation: &Option<Unary>| {
        activation.map_or_else(|| onnx!("Affine", alpha = 1.0, beta = 0.0), unary)
    };
    let activations = rnn
        .activations
        .repeat(count)
        .iter()
        .map(spell)
        .collect_vec();
    let names = activations
        .iter()
        .map(|(name, _)| Bytes::from(name.clone()))
        .collect_vec();
    attributes.extend([
        ("hidden_size", units.into()),
        ("direction", direction.into()),
        ("activations", names.into()),
    ]);
    for (at, key) in ["activation_alpha", "activation_beta"]
        .into_iter()
        .enumerate()
    {
        let numbers = activations
            .iter()
            .filter_map(|(_, settings)| settings.get(at)?.1.f)
            .collect_vec();
        if !numbers.is_empty() {
            attributes.push((key, numbers.into()));
        }
    }
    (op_type, attributes)
}

fn attribute(value: &Attribute) -> AttributeProto {
    match value.clone() {
        Attribute::Int(int) => int.into(),
        Attribute::Float(float) => float.0.into(),
        Attribute::Text(text) => text.into(),
        Attribute::Ints(ints) => ints.into(),
        Attribute::Floats(floats) => floats.iter().map(|float| float.0).collect_vec().into(),
        Attribute::Texts(texts) => texts.into(),
    }
}
