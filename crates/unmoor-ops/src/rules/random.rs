//! Random numbers. They follow the same distributions as TensorFlow's, but are other numbers.

use unmoor_graph::DType;
use unmoor_model::ops::Op;
use unmoor_model::{Code, Expr, Finding};

use crate::Result;
use crate::call::Call;
use crate::data::Outputs;
use crate::rule::{Rule::*, Table};

pub const RULES: Table = &[
    ("RandomUniform RandomStandardNormal", Single(random)),
    ("RandomUniformInt", OfThree(random_integers)),
    ("RandomShuffle", OfOne(shuffle)),
    ("Multinomial", Single(multinomial)),
    ("StatelessRandomGetKeyCounter", Multiple(key_and_counter)),
    (
        "StatelessRandomUniform StatelessRandomUniformV2",
        Single(seeded),
    ),
    (
        "StatelessRandomNormal StatelessRandomNormalV2",
        Single(seeded),
    ),
];

fn draw(normal: bool, dtype: DType, shape: Expr) -> Expr {
    let b = shape.builder();
    let numbers = b.filled(dtype, 0.0, shape).apply(Op::Random { normal });
    let cause = "the result is random, and the converted model draws different numbers from the \
        original, whatever the seed";
    let advice = "If this is dropout or noise left on, export with training=False.";
    b.warn(numbers, Finding::new(Code::RandomOutput, cause, advice));
    numbers
}

/// If `x` is drawn from 0 up to 1, a tensor of its shape and type that is not random.
pub(super) fn template_of_uniform(x: Expr) -> Option<Expr> {
    (x.op()? == Op::Random { normal: false }).then(|| x.input(0))
}

/// Uniform between 0 and 1.
fn fractions(shape: Expr) -> Expr {
    draw(false, DType::F64, shape)
}

fn random<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let is_normal = call.op().contains("Normal");
    let dtype = call.dtype("dtype", DType::F32)?;
    Ok(draw(is_normal, dtype, call.input(0)?))
}

fn random_integers<'b>(shape: Expr<'b>, low: Expr<'b>, high: Expr<'b>) -> Expr<'b> {
    let span = high.long() - low.long();
    let offsets = (fractions(shape) * span.cast(DType::F64)).long();
    (low.long() + offsets.min(span - 1)).cast(low.dtype())
}

fn shuffle(x: Expr) -> Expr {
    let [_, order] = fractions(x.sizes(0, 1)).sorted();
    x.gather(order, 0)
}

/// The greatest of the logits plus Gumbel noise is a draw from their softmax.
fn multinomial<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [logits, count] = call.first()?;
    let shape = call
        .builder()
        .sizes(&[logits.size(0), count, logits.size(1)]);
    let noise = -(-fractions(shape).log()).log();
    let classes = (logits.cast(DType::F64).unsqueeze(&[1]) + noise).argmax(2);
    Ok(classes.cast(call.dtype("output_dtype", DType::I64)?))
}

/// The seed is passed on only so that the op that draws can tell whether it is fixed.
fn key_and_counter<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let seed = call.input(0)?;
    Ok(Outputs::named(&[("key", seed), ("counter", seed)]))
}

/// Keras 3 draws with a seed that changes on each call. With a fixed one, the numbers are part of
/// the model.
fn seeded<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    if call.input(1)?.constant().is_some() {
        let cause = "this op's seed fixes its random numbers, and the converted model cannot draw \
            the same ones";
        return Err(Finding::unsupported(cause));
    }
    random(call)
}
