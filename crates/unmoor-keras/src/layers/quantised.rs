//! The layers that Keras 3's `quantize` has changed. Their weights stay integers.

use itertools::Itertools;
use unmoor_graph::{DType, Tensor};
use unmoor_model::ops::{Grid, Reduction, Unary};
use unmoor_model::{Expr, Quantisation};

use super::basic::{DENSE, EINSUM_DENSE, EMBEDDING};
use super::{Call, Slots};
use crate::Result;
use crate::config::{Layer, misfit};

const SETTINGS: &str = "quantization_config";

/// How a layer's weights are stored.
#[derive(Clone, Copy, PartialEq)]
pub enum Scheme {
    /// One byte each, with a divisor for each channel.
    EightBits,
    /// Two in a byte, with a divisor for each channel.
    FourBits,
    /// Two in a byte, with a scale and a zero for each block of so many in a channel.
    Blocks(i64),
}

impl Scheme {
    /// The scheme of a layer, if it is quantised in a way that we know.
    pub fn of(layer: &Layer) -> Option<Self> {
        let is_supported = [&DENSE, &EINSUM_DENSE, &EMBEDDING]
            .iter()
            .any(|entry| layer.is(entry));
        let policy = &layer.option("dtype")?["config"];
        if !is_supported || policy["source_name"] != "float32" {
            return None;
        }
        let mode = policy["mode"].as_str()?;
        if mode == "int8" {
            return Some(Self::EightBits);
        }
        // Releases that name no block size in the mode pack their weights in another way.
        match mode.strip_prefix("int4/")?.parse().ok()? {
            -1 => Some(Self::FourBits),
            size @ 1.. => Some(Self::Blocks(size)),
            _ => None,
        }
    }
}

/// Declares the weights that quantising adds after a layer's others.
pub fn add_weights(slots: &mut Slots) {
    match Scheme::of(slots.layer) {
        None => {}
        Some(Scheme::EightBits | Scheme::FourBits) => slots.add_fixed(&["scale"]),
        Some(Scheme::Blocks(_)) => slots.add_fixed(&["scale", "zero", "g_idx"]),
    }
}

/// The input as the layer rounds it, by the largest magnitude along these axes.
pub fn rounded_input<'b>(c: &Call<'_, 'b>, x: Expr<'b>, axes: &[i64]) -> Result<Expr<'b>> {
    c.ignore(&[SETTINGS]);
    let settings = c.layer.option(SETTINGS);
    let quantiser = settings.map(|settings| &settings["config"]["activation_quantizer"]);
    let (lowest, highest, epsilon) = match quantiser {
        None if Scheme::of(c.layer) == Some(Scheme::EightBits) => (-127.0, 127.0, 1e-7),
        Some(quantiser) if !quantiser.is_null() => {
            let config = &quantiser["config"];
            let range = &config["value_range"];
            let is_known = quantiser["class_name"] == "AbsMaxQuantizer";
            match [&range[0], &range[1], &config["epsilon"]].map(|number| number.as_f64()) {
                [Some(lowest), Some(highest), Some(epsilon)] if is_known => {
                    (lowest, highest, epsilon)
                }
                _ => return Err(c.invalid(SETTINGS)),
            }
        }
        _ => return Ok(x),
    };
    let largest = x.abs().reduce(Reduction::Max, axes, true);
    let steps_per_unit = highest / (largest + epsilon);
    let steps = (x * steps_per_unit).unary(Unary::Round);
    Ok(steps.clamp(lowest, highest) / steps_per_unit)
}

fn integers(c: &Call, name: &str, shape: &[i64]) -> Result<Tensor> {
    let tensor = c.fitting(name, shape)?;
    if tensor.dtype() != DType::I8 {
        let dtype = tensor.dtype();
        return Err(misfit(format!(
            "the stored {name} is {dtype}, and must be int8"
        )));
    }
    Ok(tensor.clone())
}

fn constant<'b>(c: &Call<'_, 'b>, name: &str, integers: Tensor) -> Expr<'b> {
    let origin = c.b.origin();
    c.b.enter(format!("{}/{name}", c.path), "variable");
    let weight = c.b.quantised_weight(integers);
    c.b.set_origin(origin);
    weight
}

/// The stored integers as floats. The builder would fold a cast, and so store floats.
fn as_floats(integers: Expr, is_four_bit: bool) -> Expr {
    let b = integers.builder();
    let unit = Quantisation {
        grid: Grid {
            axis: None,
            is_four_bit,
            ..Grid::default()
        },
        scale: b.scalar(DType::F32, 1.0),
        zero: b.scalar(DType::I8, 0.0),
    };
    unit.dequantise(integers)
}

/// The integers of an 8-bit kernel as floats, and what its product must be divided by.
pub fn eight_bit_kernel<'b>(c: &Call<'_, 'b>, shape: &[i64]) -> Result<[Expr<'b>; 2]> {
    let kernel = constant(c, "kernel", integers(c, "kernel", shape)?);
    let rank = c.stored("scale")?.map_or(1, |scale| scale.shape().len());
    let divisor = c.weight("scale", &vec![-1; rank])?;
    Ok([as_floats(kernel, false), divisor])
}

/// Each byte as two integers, the lower half first.
fn unpacked(packed: &Tensor) -> Option<Tensor> {
    let halves = |byte: u8| [(byte << 4) as i8 >> 4, byte as i8 >> 4].map(|half| half as u8);
    let bytes: Vec<u8> = packed.to_bytes().into_iter().flat_map(halves).collect();
    let &[rows, pairs] = packed.shape() else {
        return None;
    };
    Tensor::from_bytes(DType::I8, vec![rows, 2 * pairs], bytes)
}

/// The number of the block that each of so many positions is in.
fn block_numbers<'b>(c: &Call<'_, 'b>, count: i64, size: i64) -> Result<Expr<'b>> {
    let stored = c.fitting("g_idx", &[count])?.floats();
    let numbers = (0..count).map(|position| position / size).collect_vec();
    if !numbers.iter().map(|&number| number as f64).eq(stored) {
        return Err(
            c.unsupported("the blocks of this layer's 4-bit weights are not stored in order")
        );
    }
    Ok(c.b.ints(&numbers))
}

/// The real numbers of a 4-bit kernel with so many rows and columns.
pub fn four_bit_kernel<'b>(c: &Call<'_, 'b>, rows: i64, columns: i64) -> Result<Expr<'b>> {
    let packed = integers(c, "kernel", &[rows, (columns + 1) / 2])?;
    let rows = packed.shape()[0] as i64;
    let unpacked = unpacked(&packed).ok_or_else(|| misfit("the stored kernel is not a matrix"))?;
    let kernel = constant(c, "kernel", unpacked.slice(1, 0, columns as usize, 1));
    let Some(Scheme::Blocks(size)) = Scheme::of(c.layer) else {
        return Ok(as_floats(kernel, true) / c.weight("scale", &[columns])?);
    };
    block_numbers(c, rows, size)?;
    let size = size.min(rows).max(1);
    let blocks = (rows + size - 1) / size;
    let scale = c.weight("scale", &[blocks, columns])?;
    let zero = constant(c, "zero", integers(c, "zero", &[blocks, columns])?);
    let whole_blocks = as_floats(kernel, true)
        .fit_axis(0, c.b.int(blocks * size))
        .reshape_to(&[blocks, size, columns]);
    let real = (whole_blocks - zero.cast(DType::F32).unsqueeze(&[1])) * scale.unsqueeze(&[1]);
    Ok(real.reshape_to(&[-1, columns]).slice(0, 0, rows))
}

/// The rows of a quantised embedding. Only those that are taken become floats.
pub fn embedded<'b>(
    c: &Call<'_, 'b>,
    scheme: Scheme,
    indices: Expr<'b>,
    [tokens, width]: [i64; 2],
) -> Result<Expr<'b>> {
    c.ignore(&[SETTINGS]);
    let rows_of = |name: &str, columns: i64| -> Result<Expr<'b>> {
        let table = constant(c, name, integers(c, name, &[tokens, columns])?);
        Ok(table.gather(indices, 0).cast(DType::F32))
    };
    let steps = match scheme {
        Scheme::EightBits => rows_of("embeddings", width)?,
        _ => {
            let bytes = rows_of("embeddings", (width + 1) / 2)?;
            let upper = (bytes / 16.0).floor();
            let lower = bytes - ((bytes + 8.0) / 16.0).floor() * 16.0;
            let pairs = c.b.concat(&[lower, upper], -1);
            let place = |column: i64| column / 2 + column % 2 * ((width + 1) / 2);
            pairs.gather(c.b.ints(&(0..width).map(place).collect_vec()), -1)
        }
    };
    let Scheme::Blocks(size) = scheme else {
        let divisors = c.weight("scale", &[tokens])?.gather(indices, 0);
        return Ok(steps / divisors.unsqueeze(&[-1]));
    };
    let block_of = block_numbers(c, width, size)?;
    let blocks = (width - 1) / size + 1;
    let scales = c.weight("scale", &[tokens, blocks])?.gather(indices, 0);
    let zeros = rows_of("zero", blocks)?;
    Ok((steps - zeros.gather(block_of, -1)) * scales.gather(block_of, -1))
}
