//! Complex tensors, as a real and an imaginary tensor. They may live inside a model, but not at its ends.

use itertools::Itertools;
use unmoor_model::Expr;

use super::Rule;
use crate::import::{Call, Item, Outputs, Result};

rules! {
    "Complex" => |op| op.first().map(|[real, imaginary]| Item::Complex(real + imaginary.filled_like(0.0), imaginary + real.filled_like(0.0)))?,
    "Real" => |op| parts(op, 0)?.0,
    "Imag" => |op| parts(op, 0)?.1,
    "Conj" => |op| parts(op, 0).map(|(real, imaginary)| Item::Complex(real, -imaginary))?,
    "ComplexAbs" => |op| parts(op, 0).map(|(real, imaginary)| (real * real + imaginary * imaginary).sqrt())?,
    "Angle" => |op| parts(op, 0).map(|(real, imaginary)| imaginary.atan2(real))?,
}

/// Ops that treat the two parts alike and apart.
const LINEAR: &str = "Add AddN AddV2 BroadcastTo Concat ConcatV2 Cumsum EnsureShape ExpandDims Fill Gather GatherNd GatherV2 Mean \
    MirrorPad Neg Pack Pad PadV2 Reshape ReverseV2 Roll Select SelectV2 Slice Split SplitV Squeeze StridedSlice Sub Sum Tile \
    Transpose Unpack ZerosLike";

type Parts<'b> = (Expr<'b>, Expr<'b>);

pub(super) fn parts<'b>(op: &Call<'_, '_, 'b>, position: usize) -> Result<Parts<'b>> {
    match op.data(position)? {
        Item::Complex(real, imaginary) => Ok((real, imaginary)),
        _ => op.input(position).map(|real| (real, real.filled_like(0.0))),
    }
}

fn times<'b>((a, b): Parts<'b>, (c, d): Parts<'b>) -> Parts<'b> {
    (a * c - b * d, a * d + b * c)
}

/// Applies a rule to a node with complex inputs.
pub(super) fn apply<'b>(op: &Call<'_, '_, 'b>, rule: Rule) -> Result<Outputs<'b>> {
    let on_part = |part: usize| {
        let item = |item: &Item<'b>| {
            if let Item::Complex(..) = item {
                item.parts()[part].into()
            } else {
                item.clone()
            }
        };
        Ok(rule(&op.with(op.items.iter().map(item).collect()))?
            .items
            .iter()
            .flat_map(Item::parts)
            .collect_vec())
    };
    let (real, imaginary) = match op.kind() {
        "Shape" | "Size" | "Rank" => return Ok(on_part(0)?.into()),
        "Mul" => times(parts(op, 0)?, parts(op, 1)?),
        "Square" => times(parts(op, 0)?, parts(op, 0)?),
        "Div" | "RealDiv" => {
            let (c, d) = parts(op, 1)?;
            times(parts(op, 0)?, (c / (c * c + d * d), -d / (c * c + d * d)))
        }
        "Exp" => parts(op, 0)
            .map(|(real, angle)| (real.exp() * angle.cos(), real.exp() * angle.sin()))?,
        "Cast" => match (
            parts(op.ignore(&["Truncate"]), 0)?,
            op.data_type("DstT")
                .and_then(|target| target.complex_part()),
        ) {
            ((real, imaginary), Some(part)) => (real.cast(part), imaginary.cast(part)),
            ((real, imaginary), None)
                if op.dtype("DstT", real.dtype())? == unmoor_graph::DType::Bool =>
            {
                return Ok((!(real.equal(0) & imaginary.equal(0))).into());
            }
            _ => return Ok(on_part(0)?.into()),
        },
        name if LINEAR.split_whitespace().contains(&name) => {
            let both: Result<_> = on_part(0).and_then(|real| Ok(real.into_iter().zip(on_part(1)?)));
            return Ok(both?
                .map(|(real, imaginary)| Item::Complex(real, imaginary))
                .collect_vec()
                .into());
        }
        _ => return rule(op),
    };
    Ok(Item::Complex(real, imaginary).into())
}
