//! Ops that reduce, accumulate, count or search along an axis.

use unmoor_graph::DType;
use unmoor_model::Expr;
use unmoor_model::ops::{Op, Reduction, Unary};

use crate::import::{Call, Outputs, Result};

rules! {
    "Sum" => |op| reduce(op, op.input(0)?, Reduction::Sum)?,
    "Mean" => |op| reduce(op, op.input(0)?, Reduction::Mean)?,
    "Prod" => |op| match (op.input(0)?, op.input(1)?.fact().ints()) {
        // onnxruntime multiplies in float64, which does not hold every int64.
        (x, Some(axes)) if x.dtype() == DType::I64 && !x.is_size() && x.constant().is_none() => {
            let last = |x, &axis| Expr::pad_axis(x, axis, 1, 0, Some(op.b.int(1))).cumprod(axis, false, false).gather(op.b.ints(&[-1]), axis);
            let kept = axes.iter().fold(x, last);
            if op.flag("keep_dims", false) { kept } else { kept.squeeze(&axes) }
        }
        (x, _) => reduce(op, x, Reduction::Prod)?,
    },
    "Min" => |op| reduce(op, op.input(0)?, Reduction::Min)?,
    "Max" => |op| reduce(op, op.input(0)?, Reduction::Max)?,
    "Any" => |op| reduce(op, op.input(0)?, Reduction::Sum)?,
    "All" => |op| !reduce(op, !op.input(0)?, Reduction::Sum)?,
    "EuclideanNorm" => |op| reduce(op, op.input(0)? * op.input(0)?, Reduction::Sum)?.sqrt(),
    "L2Loss" => |op| (op.input(0)? * op.input(0)?).reduce_all(Reduction::Sum) / 2.0,
    "ArgMax ArgMin" => |op| {
        let position = Op::ArgReduce { axis: op.fixed_int(1, "axis")?, greatest: op.kind() == "ArgMax" };
        op.input(0)?.apply(position).cast(op.dtype("output_type", DType::I64)?)
    },
    "Cumsum" => |op| {
        let (exclusive, reverse) = (op.flag("exclusive", false), op.flag("reverse", false));
        op.input(0)?.apply(Op::CumSum { axis: op.fixed_int(1, "axis")?, exclusive, reverse })
    },
    "Cumprod" => |op| op.input(0)?.cumprod(op.fixed_int(1, "axis")?, op.flag("exclusive", false), op.flag("reverse", false)),

    "Softmax" => |op| op.input(0)?.softmax(-1),
    "LogSoftmax" => |op| op.input(0)?.apply(Op::Softmax { axis: -1, log: true }),
    "SoftmaxCrossEntropyWithLogits" => |op| {
        let [logits, labels] = op.first()?;
        [("loss", -(labels * logits.apply(Op::Softmax { axis: -1, log: true })).sum(-1)), ("backprop", logits.softmax(-1) - labels)]
    },
    "SparseSoftmaxCrossEntropyWithLogits" => |op| {
        let [logits, labels] = op.first()?;
        let loss = -logits.apply(Op::Softmax { axis: -1, log: true }).gather_elements(labels.unsqueeze(&[1]), 1).squeeze(&[1]);
        [("loss", loss), ("backprop", logits.softmax(-1) - labels.one_hot(logits.size(-1)).cast(logits.dtype()))]
    },

    "TopK TopKV2" => |op| {
        let count = if op.ignore(&["sorted"]).kind() == "TopK" { op.b.int(op.int("k", 0)) } else { op.input(1)? };
        let [values, indices] = op.input(0)?.top(count, true);
        [("values", values), ("indices", indices.cast(op.dtype("index_type", DType::I32)?))]
    },
    "NthElement" => |op| op.input(0)?.top(op.input(1)? + 1, op.flag("reverse", false))[0].at(-1, -1),
    "InTopK InTopKV2" => |op| {
        let ([scores, targets], count) = (op.first()?, if op.kind() == "InTopK" { op.b.int(op.int("k", 0)) } else { op.input(2)?.long() });
        let (targets, last) = (targets.long(), scores.size(1) - 1);
        let own = scores.gather_elements(targets.clamp(0, last).unsqueeze(&[1]), 1);
        let is_finite = !(scores.unary(Unary::IsNan) | scores.unary(Unary::IsInf)).sum(1);
        scores.greater(own).long().sum(1).less(count) & is_finite & targets.greater_equal(0) & targets.less_equal(last)
    },
    "LowerBound UpperBound" => |op| {
        let (sorted, values) = (op.input(0)?.unsqueeze(&[1]), op.input(1)?.unsqueeze(&[2]));
        let is_before = if op.kind() == "LowerBound" { sorted.less(values) } else { sorted.less_equal(values) };
        is_before.cast(op.dtype("out_type", DType::I32)?).sum(2)
    },
    "Unique UniqueWithCounts" => |op| {
        let ([values, _, inverse, counts], dtype) = (op.b.emit_n(Op::Unique, &[op.input(0)?]), op.dtype("out_idx", DType::I32)?);
        let outputs = [("y", values), ("idx", inverse.cast(dtype)), ("count", counts.cast(dtype))];
        Outputs::grouped(outputs.into_iter().take(if op.kind() == "Unique" { 2 } else { 3 }).map(|(name, value)| (name, vec![value])))
    },
    "ListDiff" => |op| {
        let [x, removed] = op.first()?;
        let kept = (!x.unsqueeze(&[1]).equal(removed).sum(1)).true_positions();
        [("out", x.gather(kept, 0)), ("idx", kept.cast(op.dtype("out_idx", DType::I32)?))]
    },
    "Bincount DenseBincount" => |op| bincount(op)?,
    "HistogramFixedWidth" => |op| {
        let [values, range, bins] = op.first()?;
        let (values, low, bins) = (values.flatten(), range.at(0, 0), bins.sole().long());
        let width = (range.at(1, 0) - low).cast(DType::F64) / bins.cast(DType::F64);
        let bin = ((values.max(low) - low).cast(DType::F64) / width).min((bins - 1).cast(DType::F64)).long();
        let zeros = op.b.filled(op.dtype("dtype", DType::I32)?, 0.0, op.b.sizes(&[bins]));
        zeros.scatter(bin, bin.filled_like(1.0).cast(zeros.dtype()), Some(Reduction::Sum))
    },
}

fn reduce<'b>(op: &Call<'_, '_, 'b>, x: Expr<'b>, kind: Reduction) -> Result<Expr<'b>> {
    let (axes, keep) = (op.input(1)?, op.flag("keep_dims", false));
    // This is how Python says "all axes" of a tensor whose rank it does not know.
    let is_all = axes.counts_up() && axes.dim(0) == op.input(0)?.shape().dim(0);
    Ok(match axes.fact().ints() {
        Some(axes) => x.reduce(kind, &axes, keep),
        None => x.reduce_along(
            kind,
            if is_all {
                op.b.absent()
            } else {
                axes.flatten().long()
            },
            keep,
        ),
    })
}

fn bincount<'b>(op: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    let ([values, size, weights], b) = (op.first()?, op.b);
    let has_rows = op.kind() == "DenseBincount" && values.known_rank()? == 2;
    let (size, rows) = (
        size.sole().long(),
        if has_rows { values.size(0) } else { b.int(1) },
    );
    // Each row has one more bin, for the values that are too large.
    let bins = values.long().min(size);
    let bins = if has_rows {
        bins + (rows.range() * (size + 1)).unsqueeze(&[1])
    } else {
        bins
    }
    .flatten();
    // No weights means ones.
    let weights = weights.flatten().pad_axis(
        0,
        0,
        bins.size(0) - weights.count(),
        Some(b.scalar(weights.dtype(), 1.0)),
    );
    let zeros = b.filled(weights.dtype(), 0.0, b.sizes(&[rows * (size + 1)]));
    let counts = zeros
        .scatter(bins, weights, Some(Reduction::Sum))
        .reshape_as(&[rows, size + 1])
        .slice(1, 0, size);
    let counts = if op.flag("binary_output", false) {
        counts.min(1)
    } else {
        counts
    };
    Ok(if has_rows {
        counts
    } else {
        counts.squeeze(&[0])
    })
}
