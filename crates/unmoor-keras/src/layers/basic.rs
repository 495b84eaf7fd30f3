//! Inputs, dense layers and embeddings.

use itertools::Itertools;
use serde_json::Value;
use unmoor_model::Expr;
use unmoor_model::ops::Op;

use super::Formula::{Many, One};
use super::activation::activated;
use super::masks::any_feature;
use super::quantised::{self, Scheme};
use super::slots::kernel_and_bias;
use super::{Call, DtypeOption, Entry, Flow, Keras3, Mask, Slots};
use crate::Result;

pub const ENTRIES: &[&Entry] = &[
    &INPUT,
    &IDENTITY,
    &DENSE,
    &EINSUM_DENSE,
    &EMBEDDING,
    &Entry {
        classes: &["ReversibleEmbedding"],
        unread_options: &["reverse_dtype"],
        weights: embedding_weights,
        formula: Many(embedding),
        mask: Mask::MasksZeros,
        keras_3: Keras3::New,
        ..Entry::PLAIN
    },
    &Entry {
        classes: &["Masking"],
        options: &[&["mask_value"]],
        formula: Many(masking),
        mask: Mask::Makes,
        ..Entry::PLAIN
    },
    &Entry {
        classes: &["ActivityRegularization"],
        options: &[&["l1", "l2"]],
        unread_options: &["l1", "l2"],
        formula: One(|c| c.x()),
        mask: Mask::Keeps,
        ..Entry::PLAIN
    },
    &Entry {
        classes: &["LayerScale"],
        telltale: Some("projection_dim"),
        options: &[&["init_values", "projection_dim"]],
        unread_options: &["init_values"],
        weights: |slots| slots.add("gamma"),
        formula: One(layer_scale),
        module: "keras.src.applications.convnext",
        ..Entry::PLAIN
    },
];

/// `InputLayer`.
pub const INPUT: Entry = Entry {
    classes: &["InputLayer"],
    options: &[&["batch_shape", "sparse", "ragged", "optional"]],
    unread_options: &["optional"],
    dtype: DtypeOption::Result,
    formula: One(|c| c.x()),
    mask: Mask::Keeps,
    ..Entry::PLAIN
};

/// `Identity`.
pub const IDENTITY: Entry = Entry {
    classes: &["Identity"],
    formula: One(|c| c.x()),
    mask: Mask::KeepsInKeras3,
    ..Entry::PLAIN
};

/// `Dense`.
pub const DENSE: Entry = Entry {
    classes: &["Dense"],
    options: &[&["units", "activation", "use_bias"]],
    weights: dense_weights,
    formula: One(dense),
    mask: Mask::Keeps,
    ..Entry::PLAIN
};

/// `EinsumDense`.
pub const EINSUM_DENSE: Entry = Entry {
    classes: &["EinsumDense"],
    options: &[&["equation", "output_shape", "activation", "bias_axes"]],
    unread_options: &["output_shape"],
    weights: einsum_weights,
    formula: One(einsum_dense),
    ..Entry::PLAIN
};

/// `Embedding`.
pub const EMBEDDING: Entry = Entry {
    classes: &["Embedding"],
    options: &[&["input_dim", "output_dim", "mask_zero"]],
    weights: embedding_weights,
    formula: Many(embedding),
    mask: Mask::MasksZeros,
    ..Entry::PLAIN
};

/// The size that a weight must have to fit an axis: any, if the axis is open.
pub fn size_or_any(x: Expr, axis: i64) -> i64 {
    x.known_size(axis).unwrap_or(-1)
}

fn dense_weights(slots: &mut Slots) {
    kernel_and_bias(slots);
    quantised::add_weights(slots);
}

fn dense<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = c.float()?;
    let units = c.size("units")?;
    let shape = [size_or_any(x, -1), units];
    let product = match Scheme::of(c.layer) {
        None => x.matmul(c.weight("kernel", &shape)?),
        Some(Scheme::EightBits) => {
            let [kernel, divisor] = quantised::eight_bit_kernel(c, &shape)?;
            quantised::rounded_input(c, x, &[-1])?.matmul(kernel) / divisor
        }
        Some(_) => {
            let kernel = quantised::four_bit_kernel(c, shape[0], units)?;
            quantised::rounded_input(c, x, &[-1])?.matmul(kernel)
        }
    };
    activated(c, c.biased(product, &[units])?)
}

fn einsum_weights(slots: &mut Slots) {
    slots.add("kernel");
    if slots.layer.option("bias_axes").is_some() {
        slots.add("bias");
    }
    quantised::add_weights(slots);
}

fn einsum_dense<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = c.float()?;
    let equation = c.text("equation", "")?;
    let invalid = || c.invalid("equation");
    let (operands, result) = equation.split_once("->").ok_or_else(invalid)?;
    let (_, kernel_letters) = operands.split_once(',').ok_or_else(invalid)?;
    let spelt = spelt_out(equation, x)?;
    let y = match Scheme::of(c.layer) {
        Some(scheme) => quantised_einsum(c, scheme, x, &spelt)?,
        None => {
            let kernel = c.weight("kernel", &vec![-1; kernel_letters.len()])?;
            c.b.emit(Op::Einsum(spelt), &[x, kernel])
        }
    };
    match bias_shape(c.text("bias_axes", "")?, result, y)? {
        Some(shape) => activated(c, y + c.weight("bias", &shape)?),
        None => activated(c, y),
    }
}

/// `equation` has no dots.
fn quantised_einsum<'b>(
    c: &Call<'_, 'b>,
    scheme: Scheme,
    x: Expr<'b>,
    equation: &str,
) -> Result<Expr<'b>> {
    let terms = equation.split([',', '-', '>']).collect_vec();
    let [input, kernel, "", result] = terms[..] else {
        return Err(c.invalid("equation"));
    };
    let summed = input.chars().positions(|letter| !result.contains(letter));
    let summed = summed.map(|axis| axis as i64).collect_vec();
    let rounded = quantised::rounded_input(c, x, &summed)?;
    let multiply = |kernel| {
        c.b.emit(Op::Einsum(equation.to_owned()), &[rounded, kernel])
    };
    if scheme == Scheme::EightBits {
        let [kernel, divisor] = quantised::eight_bit_kernel(c, &vec![-1; kernel.len()])?;
        return Ok(multiply(kernel) / divisor);
    }

    // The file holds the kernel as a matrix, so its shape follows from the input and the result.
    let declared = match c.layer.option("output_shape") {
        Some(Value::Array(sizes)) => sizes.iter().collect_vec(),
        size => Vec::from_iter(size),
    };
    let has_leading_dots = c.text("equation", "")?.starts_with('.');
    let undeclared = if has_leading_dots {
        result.len().saturating_sub(declared.len())
    } else {
        1
    };
    let size = |letter: char| match input.find(letter) {
        Some(axis) => x.known_size(axis as i64),
        None => declared
            .get(result.find(letter)?.checked_sub(undeclared)?)?
            .as_i64(),
    };
    let is_size = |size: &i64| (1..1 << 31).contains(size);
    let shape: Option<Vec<i64>> = kernel
        .chars()
        .map(|own| size(own).filter(is_size))
        .collect();
    let shape = shape.ok_or_else(|| c.invalid("output_shape"))?;
    let kept = kernel
        .chars()
        .zip(&shape)
        .filter(|(letter, _)| result.contains(*letter));
    let columns = kept.fold(1_i64, |count, (_, size)| {
        count.saturating_mul(*size).min(1 << 40)
    });
    let matrix = quantised::four_bit_kernel(c, -1, columns)?;
    Ok(multiply(matrix.reshape_to(&shape)))
}

/// The shape of a bias along some letters of an einsum's result, if the result has any of them.
fn bias_shape(axes: &str, result: &str, y: Expr) -> Result<Option<Vec<i64>>> {
    let letters = result.trim_matches('.');
    let Some(first) = letters.find(|letter| axes.contains(letter)) else {
        return Ok(None);
    };
    let hidden = y.known_rank()?.saturating_sub(letters.len());
    let hidden_before = if result.starts_with('.') { hidden } else { 0 };
    let size = |(at, letter): (usize, char)| {
        if axes.contains(letter) {
            size_or_any(y, (hidden_before + at) as i64)
        } else {
            1
        }
    };
    let mut shape = letters.char_indices().skip(first).map(size).collect_vec();
    shape.extend(vec![1; hidden - hidden_before]);
    Ok(Some(shape))
}

/// An equation with letters in place of the dots in its first term.
fn spelt_out(equation: &str, x: Expr) -> Result<String> {
    let first_term = equation.chars().take_while(|&letter| letter != ',');
    let named = first_term.filter(char::is_ascii_alphabetic).count();
    let alphabet = ('a'..='z').chain('A'..='Z');
    let free = alphabet.filter(|&letter| !equation.contains(letter));
    let letters: String = free.take(x.known_rank()?.saturating_sub(named)).collect();
    Ok(equation.replace("...", &letters))
}

fn embedding_weights(slots: &mut Slots) {
    slots.add("embeddings");
    if !slots.layer.flag("tie_weights", true) {
        slots.add("reverse_embeddings");
    }
    quantised::add_weights(slots);
}

fn embedding<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    let x = c.input()?.value;
    let tokens = c.size("input_dim")?;
    let width = c.size("output_dim")?;
    let table = || c.weight("embeddings", &[tokens, width]);
    let is_tied = c.flag("tie_weights", true);
    let cap = c.number("logit_soft_cap", 0.0)?;
    let masks_zero = c.flag("mask_zero", false);
    if !c.is_asked("reverse") {
        let value = match Scheme::of(c.layer) {
            Some(scheme) => quantised::embedded(c, scheme, x, [tokens, width])?,
            None => table()?.gather(x, 0),
        };
        let mask = masks_zero.then(|| !x.equal(0));
        return Ok(vec![Flow { value, mask }]);
    }
    let kernel = if is_tied {
        table()?.transpose(&[1, 0])
    } else {
        c.weight("reverse_embeddings", &[width, tokens])?
    };
    let mut logits = x.cast(c.dtype).matmul(kernel);
    if cap != 0.0 {
        logits = (logits / cap).tanh() * cap;
    }
    Ok(vec![logits.into()])
}

fn masking<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    let x = c.x()?;
    let mask = any_feature(!x.equal(c.number("mask_value", 0.0)?));
    Ok(vec![Flow {
        value: x * mask.unsqueeze(&[-1]).cast(x.dtype()),
        mask: Some(mask),
    }])
}

fn layer_scale<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    Ok(c.float()? * c.weight("gamma", &[c.size("projection_dim")?])?)
}
