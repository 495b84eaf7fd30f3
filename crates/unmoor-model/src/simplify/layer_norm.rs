//! Finds layer normalisation in the ways that TensorFlow and Keras spell it.

use unmoor_graph::DType;

use crate::Expr;
use crate::ops::{Binary, Op, Reduction, Unary};

pub(super) fn fuse(value: Expr) -> Option<Expr> {
    if value.dtype() != DType::F32 {
        return None;
    }
    let Parts {
        x,
        mean,
        factor,
        offset,
    } = centred_first(value).or_else(|| scaled_first(value))?;
    let (inverse, scale) = match factor
        .either_of(Binary::Mul)
        .find(|(_, scale)| scale.constant().is_some())
    {
        Some((inverse, scale)) => (inverse, Some(scale)),
        None => (factor, None),
    };
    let (variance, epsilon) = inverse
        .unary_of(Unary::Rsqrt)?
        .either_of(Binary::Add)
        .find_map(|(v, e)| Some((v, e.number()?)))?;
    let axes = trailing_mean(mean, x)?;
    let (deviation, again) = averaged(variance)?.binary_of(Binary::Mul)?;
    let is_deviation = deviation == again && deviation.binary_of(Binary::Sub) == Some((x, mean));
    if !is_deviation
        || trailing_mean(variance, variance.input(0)) != Some(axes)
        || value.dims() != x.dims()
    {
        return None;
    }
    let b = value.builder();
    let shape = (-axes..0)
        .map(|axis| x.known_size(axis))
        .collect::<Option<Vec<_>>>()?;
    let normalised = b.emit(
        Op::LayerNorm {
            axis: -axes,
            epsilon: (epsilon as f32).into(),
        },
        &[x, b.filled(DType::F32, 1.0, b.ints(&shape)), b.absent()],
    );
    // The scale and the offset are folded in with those of other ops.
    let scaled = scale.map_or(normalised, |scale| normalised * scale);
    Some(offset.map_or(scaled, |offset| scaled + offset))
}

/// `(x - mean) * factor + offset`.
struct Parts<'b> {
    x: Expr<'b>,
    mean: Expr<'b>,
    factor: Expr<'b>,
    offset: Option<Expr<'b>>,
}

/// `(x - mean) * factor` or `(x - mean) / sqrt(...)`.
fn centred_first(value: Expr) -> Option<Parts> {
    let divided = value
        .binary_of(Binary::Div)
        .and_then(|(centred, root)| Some((centred, root.unary_of(Unary::Sqrt)?.rsqrt())));
    divided
        .into_iter()
        .chain(value.either_of(Binary::Mul))
        .find_map(|(centred, factor)| {
            let (x, mean) = centred.binary_of(Binary::Sub)?;
            Some(Parts {
                x,
                mean,
                factor,
                offset: None,
            })
        })
}

/// `x * factor + (offset - mean * factor)`.
fn scaled_first(value: Expr) -> Option<Parts> {
    let mut products = value
        .either_of(Binary::Add)
        .flat_map(|(product, rest)| product.either_of(Binary::Mul).map(move |pair| (pair, rest)));
    products.find_map(|((x, factor), rest)| {
        let negated = |product| Expr::cofactor(product, factor)?.unary_of(Unary::Neg);
        let subtracted = rest
            .binary_of(Binary::Sub)
            .and_then(|(offset, product)| Some((product.cofactor(factor)?, Some(offset))));
        let added = || {
            rest.either_of(Binary::Add)
                .find_map(|(product, offset)| Some((negated(product)?, Some(offset))))
        };
        let (mean, offset) = subtracted
            .or_else(added)
            .or_else(|| Some((negated(rest)?, None)))?;
        Some(Parts {
            x,
            mean,
            factor,
            offset,
        })
    })
}

fn averaged(value: Expr) -> Option<Expr> {
    value.operand_if(|op| {
        matches!(
            op,
            Op::Reduce {
                kind: Reduction::Mean,
                keep: true
            }
        )
    })
}

/// Over how many last axes of `x` a value is the mean.
fn trailing_mean(value: Expr, x: Expr) -> Option<i64> {
    if averaged(value)? != x {
        return None;
    }
    let axes = value.input(1).fact().ints()?;
    let rank = x.rank()? as i64;
    let count = axes.len() as i64;
    (count > 0 && axes.into_iter().eq(rank - count..rank)).then_some(count)
}
