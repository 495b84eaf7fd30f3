//! Random numbers. They follow the same distributions as TensorFlow's, but are other numbers.

use unmoor_graph::DType;
use unmoor_model::ops::Op;
use unmoor_model::{Code, Expr, Finding};

use crate::import::{Call, Result};

rules! {
    "RandomUniform" => |op| draw(op, false, op.dtype("dtype", DType::F32)?, op.input(0)?),
    "RandomStandardNormal" => |op| draw(op, true, op.dtype("dtype", DType::F32)?, op.input(0)?),
    "RandomUniformInt" => |op| {
        let [shape, low, high] = op.first()?;
        let span = high.long() - low.long();
        (low.long() + (draw(op, false, DType::F64, shape) * span.cast(DType::F64)).long().min(span - 1)).cast(low.dtype())
    },
    "RandomShuffle" => |op| op.input(0).map(|x| x.gather(draw(op, false, DType::F64, x.sizes(0, 1)).sorted()[1], 0))?,
    // The greatest of the logits plus Gumbel noise is a draw from their softmax.
    "Multinomial" => |op| {
        let [logits, count] = op.first()?;
        let noise = -(-draw(op, false, DType::F64, op.b.sizes(&[logits.size(0), count, logits.size(1)])).log()).log();
        (logits.cast(DType::F64).unsqueeze(&[1]) + noise).argmax(2).cast(op.dtype("output_dtype", DType::I64)?)
    },
    "StatelessRandomGetKeyCounter" => |op| [("key", op.input(0)?), ("counter", op.input(0)?)],
    "StatelessRandomUniform StatelessRandomUniformV2" => |op| seeded(op, false)?,
    "StatelessRandomNormal StatelessRandomNormalV2" => |op| seeded(op, true)?,
}

fn draw<'b>(op: &Call<'_, '_, 'b>, normal: bool, dtype: DType, shape: Expr<'b>) -> Expr<'b> {
    let numbers = op.b.filled(dtype, 0.0, shape).apply(Op::Random { normal });
    let cause = "the result is random, and the converted model draws other numbers than TensorFlow does, whatever the seed";
    op.b.warn(
        numbers,
        Finding::new(
            Code::RandomOutput,
            cause,
            "If this is dropout or noise left on, export with training=False.",
        ),
    );
    numbers
}

/// Keras 3 draws with a seed that changes on each call. With a fixed one, the numbers are part of the model.
fn seeded<'b>(op: &Call<'_, '_, 'b>, normal: bool) -> Result<Expr<'b>> {
    if op.input(1)?.constant().is_some() {
        return Err(Finding::unsupported(
            "its seed fixes these numbers, and the converted model cannot draw the same ones",
        ));
    }
    Ok(draw(
        op,
        normal,
        op.dtype("dtype", DType::F32)?,
        op.input(0)?,
    ))
}
