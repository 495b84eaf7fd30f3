//! The ops into which TensorFlow's optimiser and TensorFlow.js fuse a bias and an activation.

use unmoor_model::Expr;
use unmoor_model::ops::Unary;

use super::convolution::{Layout, convolve, convolve_depthwise};
use crate::call::Call;
use crate::rule::{Rule::*, Table};
use crate::{NamedCall, Result};

pub const RULES: Table = &[
    (
        "_FusedConv2D",
        Single(|call| on_image(call, convolve(call)?)),
    ),
    (
        "_FusedDepthwiseConv2dNative FusedDepthwiseConv2dNative",
        Single(|call| on_image(call, convolve_depthwise(call)?)),
    ),
    ("_FusedMatMul", Single(multiply)),
    ("Prelu", OfTwo(prelu)),
];

fn prelu<'b>(x: Expr<'b>, slope: Expr<'b>) -> Expr<'b> {
    x.relu() + x.min(0) * slope
}

fn on_image<'b>(call: &Call<'_, 'b>, y: Expr<'b>) -> Result<Expr<'b>> {
    let filter_format = call.text("filter_format", "HWIO");
    if filter_format != "HWIO" {
        return call.unsupported("filter_format", filter_format);
    }
    let later_axes = if Layout::of(call, 2)?.is_channels_last {
        0
    } else {
        2
    };
    finish(call, y, later_axes)
}

fn multiply<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let product = NamedCall::new(call.builder(), "MatMul")
        .inputs(&call.first::<2>()?)
        .attr("transpose_a", call.flag("transpose_a", false))
        .attr("transpose_b", call.flag("transpose_b", false));
    finish(call, product.single()?, 0)
}

/// Applies the fused steps. So many axes come after the channels.
fn finish<'b>(call: &Call<'_, 'b>, mut y: Expr<'b>, later_axes: usize) -> Result<Expr<'b>> {
    call.ignore(&["epsilon", "num_args", "num_host_args"]);
    let slope = call.float("leakyrelu_alpha", 0.2);
    let mut arguments = (2..).map(|position| call.input(position));
    let mut argument = || arguments.next().expect("positions do not end");
    for step in &call.list("fused_ops").s {
        y = match &*String::from_utf8_lossy(step) {
            "NoOp" => y,
            "BiasAdd" => y + argument()?.trailing_axes(later_axes),
            "Prelu" => prelu(y, argument()?),
            "LeakyRelu" => y.unary(Unary::LeakyRelu(slope.into())),
            op @ ("Elu" | "Relu" | "Relu6" | "Sigmoid" | "Tanh") => {
                NamedCall::new(call.builder(), op).input(y).single()?
            }
            other => return call.unsupported("fused_ops", other),
        };
    }
    Ok(y)
}
