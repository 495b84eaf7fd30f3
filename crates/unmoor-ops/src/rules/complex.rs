//! Complex tensors, as a real and an imaginary tensor. They may live inside a model, but not at its
//! ends.

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::Expr;

use crate::Result;
use crate::call::{Call, Part};
use crate::data::{Data, Outputs};
use crate::rule::{Rule, Rule::*, Table};

pub const RULES: Table = &[
    ("Complex", Multiple(from_parts)),
    ("Real", Single(|call| Ok(parts(call, 0)?.0))),
    ("Imag", Single(|call| Ok(parts(call, 0)?.1))),
    ("Conj", Multiple(conjugate)),
    ("ComplexAbs", Single(magnitude)),
    ("Angle", Single(angle)),
];

/// Ops that treat the two parts alike and apart.
const LINEAR: &str = "Add AddN AddV2 BroadcastTo Concat ConcatV2 Cumsum EnsureShape ExpandDims \
    Fill Gather GatherNd GatherV2 Mean MirrorPad Neg Pack Pad PadV2 Reshape ReverseV2 Roll Select \
    SelectV2 Slice Split SplitV Squeeze StridedSlice Sub Sum Tile Transpose Unpack ZerosLike";

/// The real and the imaginary part.
pub(super) type Parts<'b> = (Expr<'b>, Expr<'b>);

/// The parts of an input, which may also be real.
pub(super) fn parts<'b>(call: &Call<'_, 'b>, position: usize) -> Result<Parts<'b>> {
    if let Data::Complex(real, imaginary) = call.data(position)? {
        return Ok((real, imaginary));
    }
    let real = call.input(position)?;
    Ok((real, real.filled_like(0.0)))
}

fn from_parts<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let [real, imaginary] = call.first()?;
    // Adding zeros broadcasts each part to the shape of the other.
    Ok(Outputs::complex(
        real + imaginary.filled_like(0.0),
        imaginary + real.filled_like(0.0),
    ))
}

fn conjugate<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let (real, imaginary) = parts(call, 0)?;
    Ok(Outputs::complex(real, -imaginary))
}

fn magnitude<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (real, imaginary) = parts(call, 0)?;
    let (scale, (real, imaginary)) = normalised((real, imaginary));
    Ok((real * real + imaginary * imaginary).sqrt() * scale)
}

/// A number as a scale and parts of at most 1, whose squares neither overflow nor vanish.
fn normalised((real, imaginary): Parts) -> (Expr, Parts) {
    let larger = real.abs().max(imaginary.abs());
    let is_usable = larger.greater(0) & larger.less(f64::INFINITY);
    let scale = is_usable.select(larger, 1);
    (scale, (real / scale, imaginary / scale))
}

fn angle<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (real, imaginary) = parts(call, 0)?;
    Ok(imaginary.atan2(real))
}

fn times<'b>((a, b): Parts<'b>, (c, d): Parts<'b>) -> Parts<'b> {
    (a * c - b * d, a * d + b * c)
}

fn divide<'b>((a, b): Parts<'b>, divisor: Parts<'b>) -> Parts<'b> {
    let (scale, (c, d)) = normalised(divisor);
    let norm = c * c + d * d;
    times((a / scale, b / scale), (c / norm, -d / norm))
}

fn exp((real, angle): Parts) -> Parts {
    let radius = real.exp();
    (radius * angle.cos(), radius * angle.sin())
}

pub(super) fn has_complex_input(call: &Call) -> bool {
    (0..call.input_count()).any(|position| matches!(call.data(position), Ok(Data::Complex(..))))
}

/// Applies an op to complex inputs. `rule` is what it means for real ones.
pub(super) fn apply<'b>(call: &Call<'_, 'b>, rule: Rule) -> Result<Outputs<'b>> {
    let (real, imaginary) = match call.op() {
        "Mul" => times(parts(call, 0)?, parts(call, 1)?),
        "Square" => times(parts(call, 0)?, parts(call, 0)?),
        "Div" | "RealDiv" => divide(parts(call, 0)?, parts(call, 1)?),
        "Exp" => exp(parts(call, 0)?),
        "Cast" => return cast(call),
        "Shape" | "Size" | "Rank" => return on_part(call, rule, Part::Real),
        op if LINEAR.split_whitespace().contains(&op) => return on_each_part(call, rule),
        _ => return rule.apply(call),
    };
    Ok(Outputs::complex(real, imaginary))
}

fn on_part<'b>(call: &Call<'_, 'b>, rule: Rule, part: Part) -> Result<Outputs<'b>> {
    call.show_part(Some(part));
    let outputs = rule.apply(call);
    call.show_part(None);
    outputs
}

fn on_each_part<'b>(call: &Call<'_, 'b>, rule: Rule) -> Result<Outputs<'b>> {
    let real = on_part(call, rule, Part::Real)?.real()?;
    let imaginary = on_part(call, rule, Part::Imaginary)?.real()?;
    let pairs = real.into_iter().zip(imaginary);
    Ok(pairs
        .map(|(real, imaginary)| Data::Complex(real, imaginary))
        .collect())
}

fn cast<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    call.ignore(&["Truncate"]);
    let (real, imaginary) = parts(call, 0)?;
    let target = call
        .data_type("DstT")
        .ok_or_else(|| Call::missing("DstT"))?;
    if let Some(part) = target.complex_part() {
        return Ok(Outputs::complex(real.cast(part), imaginary.cast(part)));
    }
    let output = match call.dtype("DstT", real.dtype())? {
        DType::Bool => !(real.equal(0) & imaginary.equal(0)),
        dtype => real.cast(dtype),
    };
    Ok(output.into())
}
