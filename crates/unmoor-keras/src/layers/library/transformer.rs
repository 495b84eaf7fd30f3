//! KerasHub's embeddings of positions, and its transformer blocks.

use unmoor_graph::{DType, Tensor};
use unmoor_model::ops::Unary;
use unmoor_model::{Expr, Finding};

use super::through;
use crate::Result;
use crate::config::{Argument, Layer, Node};
use crate::layers::Formula::{Many, One};
use crate::layers::basic::size_or_any;
use crate::layers::{Call, Entry, Flow, Mask};

pub const POSITIONS: Entry = Entry {
    classes: &["PositionEmbedding"],
    weights: |slots| slots.add("embeddings"),
    formula: One(learnt_positions),
    ..Entry::PLAIN
};

pub const SINES: Entry = Entry {
    classes: &["SinePositionEncoding"],
    formula: One(sines),
    ..Entry::PLAIN
};

pub const TOKENS_AND_POSITIONS: Entry = Entry {
    classes: &["TokenAndPositionEmbedding"],
    formula: Many(tokens_and_positions),
    mask: Mask::OfInnerLayers,
    ..Entry::PLAIN
};

pub const ENCODER: Entry = Entry {
    classes: &["TransformerEncoder"],
    formula: Many(encoder),
    mask: Mask::Keeps,
    ..Entry::PLAIN
};

pub const DECODER: Entry = Entry {
    classes: &["TransformerDecoder"],
    formula: Many(decoder),
    mask: Mask::Keeps,
    ..Entry::PLAIN
};

/// The positions along the steps of `x`.
fn positions<'b>(c: &Call<'_, 'b>, x: Expr<'b>) -> Result<Expr<'b>> {
    match c.argument(1, "start_index") {
        None => Ok(x.positions(-2)),
        Some(Argument::Plain(start)) if start.is_i64() => {
            Ok(x.positions(-2) + start.as_i64().unwrap_or_default())
        }
        Some(_) => Err(c.invalid("start_index")),
    }
}

fn learnt_positions<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = c.x()?;
    let table = c.weight(
        "embeddings",
        &[c.size("sequence_length")?, size_or_any(x, -1)],
    )?;
    Ok(table
        .gather(positions(c, x)?.flatten(), 0)
        .broadcast(x.shape()))
}

fn sines<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = c.x()?;
    let width = x.known_size(-1).filter(|&width| width <= 1 << 20);
    let width = width.ok_or_else(|| {
        Finding::unsupported("the last axis of this layer's input has no fixed size")
    })?;
    let wavelength = c.number("max_wavelength", 10_000.0)?;
    let frequency = |at: i64| wavelength.powf(-(at / 2 * 2) as f64 / width as f64);
    let frequencies: Vec<f64> = (0..width).map(frequency).collect();
    let frequencies = c.b.constant(Tensor::from_floats(c.dtype, &frequencies));
    let is_odd = (0..width).map(|at| at % 2);
    let is_odd = c.b.constant(Tensor::from_ints(DType::Bool, is_odd));
    let angles = positions(c, x)?.flatten().cast(c.dtype).unsqueeze(&[1]) * frequencies;
    let waves = is_odd.select(angles.unary(Unary::Cos), angles.unary(Unary::Sin));
    Ok(waves.broadcast(x.shape()))
}

fn tokens_and_positions<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    let [tokens, places] = &c.layer.inner[..] else {
        return Err(c.invalid("layers"));
    };
    let embedded = c.delegate(tokens, &Node::of(c.input()?))[0];
    let value = embedded.value + through(c, places, embedded.value);
    Ok(vec![Flow { value, ..embedded }])
}

/// Which keys each query may attend to, given the position and the keyword of the padding mask.
/// The attention mask follows that.
fn attention_mask<'b>(
    c: &Call<'_, 'b>,
    keys: Flow<'b>,
    position: usize,
    prefix: &str,
) -> Result<Option<Expr<'b>>> {
    let given = |position, kind| -> Result<_> {
        let mask = c.tensor(position, &format!("{prefix}{kind}_mask"))?;
        Ok(mask.map(|mask| mask.value.cast(DType::I32).cast(DType::Bool)))
    };
    let padding = given(position, "padding")?.or(keys.mask);
    let masks = [
        padding.map(|mask| mask.unsqueeze(&[1])),
        given(position + 1, "attention")?,
    ];
    Ok(masks.into_iter().flatten().reduce(|one, other| one & other))
}

fn attend<'b>(
    c: &Call<'_, 'b>,
    attention: &Layer,
    [query, value]: [Flow<'b>; 2],
    mask: Option<Expr<'b>>,
) -> Expr<'b> {
    let mut node = Node::with(vec![Argument::Tensor(query), Argument::Tensor(value)]);
    if let Some(mask) = mask {
        node.named
            .insert("attention_mask".into(), Argument::Tensor(mask.into()));
    }
    c.delegate(attention, &node)[0].value
}

/// The same by a decoder's attention, which neither reads the masks of its inputs nor takes them
/// off.
fn attend_in_decoder<'b>(
    c: &Call<'_, 'b>,
    attention: &Layer,
    operands: [Expr<'b>; 2],
    mask: Option<Expr<'b>>,
) -> Expr<'b> {
    let unmasked = c.context().unmasked.borrow().clone();
    let result = attend(c, attention, operands.map(Flow::from), mask);
    c.context().unmasked.replace(unmasked);
    result
}

/// Adds a change to `x`, with a norm before or after.
fn residual<'b>(
    c: &Call<'_, 'b>,
    norm: &Layer,
    x: Expr<'b>,
    change: impl Fn(Expr<'b>) -> Expr<'b>,
) -> Expr<'b> {
    if c.flag("normalize_first", false) {
        change(through(c, norm, x)) + x
    } else {
        through(c, norm, change(x) + x)
    }
}

fn feed_forward<'b>(c: &Call<'_, 'b>, x: Expr<'b>, input: Flow<'b>) -> Result<Vec<Flow<'b>>> {
    let ([.., wide, narrow, norm], false) = (&c.layer.inner[..], c.training) else {
        return Err(c.unsupported(
            "unmoor does not convert this layer when it is called with training=True",
        ));
    };
    let value = residual(c, norm, x, |x| through(c, narrow, through(c, wide, x)));
    Ok(vec![Flow { value, ..input }])
}

fn encoder<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    let input = c.input()?;
    let [attention, norm, ..] = &c.layer.inner[..] else {
        return Err(c.invalid("layers"));
    };
    let mask = attention_mask(c, input, 1, "")?;
    let x = residual(c, norm, c.float()?, |value| {
        attend(c, attention, [Flow { value, ..input }; 2], mask)
    });
    feed_forward(c, x, input)
}

fn decoder<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    let input = c
        .tensor(0, "decoder_sequence")?
        .ok_or_else(|| c.invalid("input"))?;
    let [attention, norm, others @ ..] = &c.layer.inner[..] else {
        return Err(c.invalid("layers"));
    };
    let mut x = input.value.cast(c.dtype);
    let mut mask = attention_mask(c, input, 2, "decoder_")?;
    let causality = c.argument(10, "use_causal_mask");
    if !matches!(causality, Some(Argument::Plain(flag)) if flag == false) {
        let steps = x.positions(1).flatten();
        let causal = steps.unsqueeze(&[1]).greater_equal(steps).unsqueeze(&[0]);
        mask = Some(mask.map_or(causal, |mask| mask & causal));
    }
    x = residual(c, norm, x, |x| {
        attend_in_decoder(c, attention, [x, x], mask)
    });
    if let [attention, norm, _, _, _] = others {
        let encoded = c.tensor(1, "encoder_sequence")?;
        let encoded = encoded.ok_or_else(|| c.invalid("encoder_sequence"))?;
        let mask = attention_mask(c, encoded, 4, "encoder_")?;
        x = residual(c, norm, x, |x| {
            attend_in_decoder(c, attention, [x, encoded.value], mask)
        });
    }
    feed_forward(c, x, input)
}
