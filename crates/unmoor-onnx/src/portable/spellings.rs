//! Other spellings of ops that OpenVINO or OpenCV gets wrong, or cannot load.

use itertools::Itertools;
use unmoor_model::ops::{Binary, Op, Unary};
use unmoor_model::{Applied, Expr};

use super::Runtimes;

/// A longer loop stays one.
const MAX_UNROLLED_STEPS: i64 = 2048;

pub(super) fn respell<'b>(applied: &Applied<'b>, runtimes: &Runtimes) -> Option<Expr<'b>> {
    let x = *applied.inputs().first()?;
    match applied.node.op {
        // OpenVINO rounds the bias down to a whole number.
        Op::Lrn {
            radius,
            bias,
            alpha,
            beta,
        } if bias.0 > 0.0 && bias.0.fract() != 0.0 => {
            let with_bias_of_one = Op::Lrn {
                radius,
                bias: 1.0.into(),
                alpha: (alpha.0 / bias.0).into(),
                beta,
            };
            Some(x.apply(with_bias_of_one) * f64::from(bias.0).powf(-f64::from(beta.0)))
        }
        Op::Fourier {
            inverse: false,
            one_sided: true,
        } if runtimes.openvino => {
            let whole = x.apply(Op::Fourier {
                inverse: false,
                one_sided: false,
            });
            Some(whole.slice(1, 0, x.size(1) / 2 + 1))
        }
        Op::Binary(Binary::Mul) => gated_without_hard_swish(applied.outputs()[0]),
        _ => None,
    }
}

/// OpenCV takes any product with this hard sigmoid for a hard swish, whatever the other factor is.
/// Twice the slope on half the input is the same gate.
fn gated_without_hard_swish(product: Expr) -> Option<Expr> {
    let with_slope = |slope: f32| Unary::HardSigmoid {
        slope: slope.into(),
        offset: 0.5.into(),
    };
    product.either_of(Binary::Mul).find_map(|(gate, other)| {
        let x = gate.unary_of(with_slope(1.0 / 6.0))?;
        (x != other).then(|| other * (x * 0.5).unary(with_slope(1.0 / 3.0)))
    })
}

/// Writes out each step of a loop whose count is known. OpenCV runs few ops inside a loop.
pub(super) fn unroll<'b>(applied: &Applied<'b>) -> Option<Vec<Expr<'b>>> {
    if applied.node.op != Op::Loop {
        return None;
    }
    let b = applied.builder();
    let body = &applied.node.regions[0];
    let inputs = applied.inputs();
    let results = body
        .results
        .iter()
        .map(|&result| b.expr(result))
        .collect_vec();
    let count = inputs[0].number()? as i64;
    let never_stops_early = inputs[1].is_all(1.0) && results[0].is_all(1.0);
    if !never_stops_early || !(1..=MAX_UNROLLED_STEPS).contains(&count) {
        return None;
    }
    let mut carried = inputs[2..].to_vec();
    let mut stacked = vec![Vec::new(); results.len() - 1 - carried.len()];
    for step in 0..count {
        b.check_size().ok()?;
        let arguments = [&[b.int(step)], &carried[..]].concat();
        let mut values = b.inline(body, &arguments, &results[1..]);
        for (column, value) in stacked.iter_mut().zip(values.split_off(carried.len())) {
            column.push(value);
        }
        carried = values;
    }
    carried.extend(stacked.iter().map(|column| b.stack(column, 0)));
    Some(carried)
}
