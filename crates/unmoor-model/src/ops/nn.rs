//! Ops that slide over images or run along sequences.

use itertools::Itertools;
use unmoor_graph::{DType, Dim, Fact, Kind, Symbols};

use super::{Checked, Inputs, Unary, ranked, same_dim, same_dtype};

/// How a kernel moves over the spatial axes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    /// The kernel's size on each axis.
    pub size: Vec<i64>,
    /// The distance between its positions.
    pub strides: Vec<i64>,
    /// The distance between its elements.
    pub dilations: Vec<i64>,
    /// Before and after each axis. `None` is TensorFlow's SAME, worked out at run time.
    pub pads: Option<Vec<[i64; 2]>>,
}

impl Window {
    /// How many positions of an axis the dilated kernel spans.
    pub fn reach(&self, axis: usize) -> i64 {
        (self.size[axis] - 1) * self.dilations[axis] + 1
    }

    fn output(&self, input: &[Dim], s: &mut Symbols) -> Checked<Vec<Dim>> {
        let size = |(axis, &input): (usize, &Dim)| {
            let stride = self.strides[axis];
            let spare = self
                .pads
                .as_ref()
                .map_or(-1, |pads| pads[axis][0] + pads[axis][1] - self.reach(axis));
            match input {
                Dim::Known(size) if size + spare < -stride => {
                    Err("the kernel is larger than its input".to_owned())
                }
                Dim::Known(size) => Ok(Dim::Known((size + spare + stride) / stride)),
                _ if (spare, stride) == (-1, 1) => Ok(input),
                _ => Ok(s.fresh()),
            }
        };
        input.iter().enumerate().map(size).collect()
    }
}

/// What a pool takes of each window. Padding never counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pooling {
    /// The mean.
    Average,
    /// The greatest element.
    Max,
    /// The greatest element, and its row-major position in the whole input.
    MaxWithPosition,
}

/// Where an output pixel lies in the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Coordinates {
    /// The top left corners of the images coincide.
    Asymmetric,
    /// The centres of the corner pixels coincide.
    AlignCorners,
    /// The outer edges of the images coincide.
    HalfPixel,
}

/// The formula of a recurrent step, with ONNX's order of gates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cell {
    /// One gate.
    Simple,
    /// Update, reset and candidate.
    Gru {
        /// Whether the reset gate applies after the recurrent product.
        reset_after: bool,
    },
    /// Input, output, forget and candidate.
    Lstm,
}

/// Which way a recurrence runs through time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Direction {
    Forward,
    Backward,
    Both,
}

/// A recurrent layer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rnn {
    /// Its formula.
    pub cell: Cell,
    /// Its direction.
    pub direction: Direction,
    /// For one direction: the gates', the candidate's and an LSTM's output's; a simple cell has
    /// one. `None` is linear.
    pub activations: Vec<Option<Unary>>,
}

pub fn conv(x: Inputs, window: &Window, groups: i64, s: &mut Symbols) -> Checked<Fact> {
    let rank = window.size.len() + 2;
    let input = ranked(&x[0], rank, s)?;
    let kernel = ranked(&x[1], rank, s)?;
    same_dim(input[1], s.product(&[kernel[1], Dim::Known(groups)]), s)?;
    Ok(Fact::new(
        same_dtype(x)?,
        [vec![input[0], kernel[0]], window.output(&input[2..], s)?].concat(),
    ))
}

pub fn conv_transpose(
    x: Inputs,
    window: &Window,
    groups: i64,
    extra: &[i64],
    s: &mut Symbols,
) -> Checked<Fact> {
    let rank = window.size.len() + 2;
    let input = ranked(&x[0], rank, s)?;
    let kernel = ranked(&x[1], rank, s)?;
    same_dim(input[1], kernel[0], s)?;
    let mut shape = vec![input[0], s.product(&[kernel[1], Dim::Known(groups)])];
    for (axis, [before, after]) in window.pads.iter().flatten().enumerate() {
        let spread = s.product(&[input[2 + axis], Dim::Known(window.strides[axis])]);
        shape.push(s.sum(&[
            spread,
            Dim::Known(window.reach(axis) - window.strides[axis] + extra[axis] - before - after),
        ]));
    }
    Ok(Fact::new(same_dtype(x)?, shape))
}

pub fn pool(x: &Fact, window: &Window, kind: Pooling, s: &mut Symbols) -> Checked<Vec<Fact>> {
    let input = ranked(x, window.size.len() + 2, s)?;
    let shape = [input[..2].to_vec(), window.output(&input[2..], s)?].concat();
    let mut outputs = vec![Fact::new(x.dtype, shape.clone())];
    if kind == Pooling::MaxWithPosition {
        outputs.push(Fact::new(DType::I64, shape));
    }
    Ok(outputs)
}

pub fn resize(x: Inputs, s: &mut Symbols) -> Checked<Fact> {
    let mut shape = ranked(&x[0], 4, s)?;
    let scales = if x[1].kind == Kind::Absent {
        None
    } else {
        x[1].constant.as_ref()
    };
    let sizes = x[2].elements();
    for (axis, size) in shape.iter_mut().enumerate().skip(2) {
        *size = match scales {
            Some(scales) => s.product(&[*size, Dim::Known(scales.ints()[axis])]),
            None => s.or_fresh(sizes.as_ref().and_then(|sizes| *sizes.get(axis)?)),
        };
    }
    Ok(Fact::new(x[0].dtype, shape))
}

pub fn shuffle(x: &Fact, block: i64, to_space: bool, s: &mut Symbols) -> Checked<Fact> {
    let mut shape = ranked(x, 4, s)?;
    let block = [Dim::Known(block); 2];
    for (axis, factors) in [(1, &block[..]), (2, &block[1..]), (3, &block[1..])] {
        shape[axis] = match s.quotient(&[shape[axis]], factors) {
            _ if (axis == 1) != to_space => s.product(&[&[shape[axis]], factors].concat()),
            None if shape[axis].known().is_some() => {
                return Err("the block size does not divide the input".into());
            }
            quotient => s.or_fresh(quotient),
        };
    }
    Ok(Fact::new(x.dtype, shape))
}

pub fn rnn(x: Inputs, rnn: &Rnn, s: &mut Symbols) -> Checked<Vec<Fact>> {
    let input = ranked(&x[0], 3, s)?;
    let kernel = ranked(&x[1], 3, s)?;
    let recurrent = ranked(&x[2], 3, s)?;
    same_dim(input[2], kernel[2], s)?;
    let state = vec![recurrent[0], input[1], recurrent[2]];
    let sequence = [&input[..1], &state].concat();
    let shapes = [sequence, state.clone(), state]
        .into_iter()
        .take(if rnn.cell == Cell::Lstm { 3 } else { 2 });
    Ok(shapes
        .map(|shape| Fact::new(x[0].dtype, shape))
        .collect_vec())
}
