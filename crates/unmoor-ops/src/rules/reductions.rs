//! Ops that reduce or accumulate along an axis.

use unmoor_graph::DType;
use unmoor_model::Expr;
use unmoor_model::ops::{Op, Reduction};

use crate::Result;
use crate::call::Call;
use crate::data::Outputs;
use crate::rule::{Rule::*, Table};

pub const RULES: Table = &[
    ("Sum Any", Single(|call| reduce(call, Reduction::Sum))),
    ("Mean", Single(|call| reduce(call, Reduction::Mean))),
    ("Min", Single(|call| reduce(call, Reduction::Min))),
    ("Max", Single(|call| reduce(call, Reduction::Max))),
    ("Prod", Single(product)),
    ("All", Single(all)),
    ("EuclideanNorm", Single(euclidean_norm)),
    (
        "L2Loss",
        OfOne(|x| (x * x).reduce_all(Reduction::Sum) / 2.0),
    ),
    ("ArgMax ArgMin", Single(position_of_extreme)),
    ("Cumsum", Single(cumsum)),
    ("Cumprod", Single(cumprod)),
    ("Softmax", OfOne(|x| x.softmax(-1))),
    ("LogSoftmax", OfOne(log_softmax)),
    ("SoftmaxCrossEntropyWithLogits", Multiple(cross_entropy)),
    (
        "SparseSoftmaxCrossEntropyWithLogits",
        Multiple(sparse_cross_entropy),
    ),
];

fn reduce<'b>(call: &Call<'_, 'b>, kind: Reduction) -> Result<Expr<'b>> {
    reduce_value(call, call.input(0)?, kind)
}

/// Reduces `x`, which has the shape of the first input, along the axes that the call names.
fn reduce_value<'b>(call: &Call<'_, 'b>, x: Expr<'b>, kind: Reduction) -> Result<Expr<'b>> {
    let [input, axes] = call.first()?;
    let keep = call.flag("keep_dims", false);
    if let Some(axes) = axes.fact().ints() {
        return Ok(x.reduce(kind, &axes, keep));
    }
    // This is how Python says "all axes" of a tensor whose rank it does not know.
    let is_all = axes.counts_up() && axes.dim(0) == input.shape().dim(0);
    let axes = if is_all {
        call.builder().absent()
    } else {
        axes.flatten().long()
    };
    Ok(x.reduce_along(kind, axes, keep))
}

fn product<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let b = call.builder();
    let [mut x, axes] = call.first()?;
    // onnxruntime multiplies in float64, which does not hold every int64.
    let may_lose_digits = x.dtype() == DType::I64 && !x.is_size() && x.constant().is_none();
    let axes = match axes.fact().ints() {
        Some(axes) if may_lose_digits => axes,
        _ => return reduce(call, Reduction::Prod),
    };
    for &axis in &axes {
        let from_one = x.pad_axis(axis, 1, 0, Some(b.int(1)));
        x = from_one
            .cumprod(axis, false, false)
            .gather(b.ints(&[-1]), axis);
    }
    if call.flag("keep_dims", false) {
        Ok(x)
    } else {
        Ok(x.squeeze(&axes))
    }
}

fn all<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let is_any_false = reduce_value(call, !call.input(0)?, Reduction::Sum)?;
    Ok(!is_any_false)
}

fn euclidean_norm<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = call.input(0)?;
    Ok(reduce_value(call, x * x, Reduction::Sum)?.sqrt())
}

fn position_of_extreme<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let axis = call.fixed_int(1, "axis")?;
    let greatest = call.op() == "ArgMax";
    let position = call.input(0)?.apply(Op::ArgReduce { axis, greatest });
    Ok(position.cast(call.dtype("output_type", DType::I64)?))
}

fn cumsum<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = call.input(0)?;
    Ok(x.apply(Op::CumSum {
        axis: call.fixed_int(1, "axis")?,
        exclusive: call.flag("exclusive", false),
        reverse: call.flag("reverse", false),
    }))
}

fn cumprod<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = call.input(0)?;
    let axis = call.fixed_int(1, "axis")?;
    let exclusive = call.flag("exclusive", false);
    let reverse = call.flag("reverse", false);
    Ok(x.cumprod(axis, exclusive, reverse))
}

fn log_softmax(x: Expr) -> Expr {
    x.apply(Op::Softmax {
        axis: -1,
        log: true,
    })
}

fn cross_entropy<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let [logits, labels] = call.first()?;
    let loss = -(labels * log_softmax(logits)).sum(-1);
    let gradient = logits.softmax(-1) - labels;
    Ok(Outputs::named(&[("loss", loss), ("backprop", gradient)]))
}

fn sparse_cross_entropy<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let [logits, labels] = call.first()?;
    let chosen = log_softmax(logits).gather_elements(labels.unsqueeze(&[1]), 1);
    let loss = -chosen.squeeze(&[1]);
    let gradient = logits.softmax(-1) - labels.one_hot(logits.size(-1)).cast(logits.dtype());
    Ok(Outputs::named(&[("loss", loss), ("backprop", gradient)]))
}
