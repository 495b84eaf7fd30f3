//! The ops. Each is defined once: its attributes here, and its facts and value in its family's
//! file.
//!
//! Images are channels-first. An axis may count from the end only where the rank is unknown.
//! Indices, sizes and axes that are inputs are int64.

mod evaluate;
mod grid;
mod index;
mod infer;
mod layout;
mod list;
mod math;
mod nn;
mod sizes;

use std::rc::Rc;

use bytes::Bytes;
pub use grid::Grid;
pub(crate) use layout::inverse_order;
pub use layout::slice_range;
pub use math::{Binary, Reduction, Unary};
pub use nn::{Cell, Coordinates, Direction, Pooling, Rnn, Window};
use unmoor_graph::{DType, Dim, Fact, Kind, Symbols, Tensor, show_shape};

use crate::Finding;

/// A float attribute.
pub type Real = ordered_float::OrderedFloat<f32>;

/// What lies beyond the edge of a padded tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Border {
    /// One value.
    Constant,
    /// The tensor in a mirror, without its edge.
    Reflect,
}

/// An op on strings that ONNX has.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Text {
    /// Changes ASCII letters of a vector to upper case, or else to lower case.
    Case {
        /// Which.
        upper: bool,
    },
    /// Gives the parts, padded along a new last axis, and their numbers. No separator means runs of
    /// spaces.
    Split {
        /// What stands between parts.
        separator: Bytes,
        /// How often to split at most.
        limit: Option<i64>,
    },
    /// Whether the whole string matches an RE2 pattern.
    Matches(Bytes),
}

/// An attribute of a custom op.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the types say it all")]
pub enum Attribute {
    Int(i64),
    Float(Real),
    Text(Bytes),
    Ints(Vec<i64>),
    Floats(Vec<Real>),
    Texts(Vec<Bytes>),
}

/// An op that the user's runtime supplies.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Custom {
    /// The ONNX domain.
    pub domain: String,
    /// The op's name in it.
    pub name: String,
    /// Its attributes.
    pub attributes: Vec<(String, Attribute)>,
    /// The types of its outputs.
    pub outputs: Vec<DType>,
}

/// What a node computes. Each comment lists the inputs; one in brackets may be absent.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the comment on an op covers its attributes")]
pub enum Op {
    /// x.
    Unary(Unary),
    /// a, b; they broadcast.
    Binary(Binary),
    /// condition, a, b; they broadcast.
    Select,
    /// x.
    Cast(DType),
    /// x, scale, zero. Gives `x / scale + zero` in the type of the zero, within its bounds. Halves
    /// round to even.
    Quantise(Grid),
    /// x, scale, zero. Gives `(x - zero) * scale` in float32. It is never folded, so that weights
    /// stay small.
    Dequantise(Grid),
    /// x, \[axes\]. With no axes, all are reduced.
    Reduce { kind: Reduction, keep: bool },
    /// x. Gives the position of the first greatest or least element.
    ArgReduce { axis: i64, greatest: bool },
    /// x.
    CumSum {
        axis: i64,
        exclusive: bool,
        reverse: bool,
    },
    /// x.
    Softmax { axis: i64, log: bool },
    /// a, b, of rank two or more; batches broadcast.
    MatMul,
    /// a, b, \[bias\]; matrices.
    Gemm,
    /// One input for each term of an explicit equation.
    Einsum(String),
    /// x.
    Determinant,
    /// x of shape \[batch, length, 1 or 2\]; gives \[batch, frequencies, 2\].
    Fourier { inverse: bool, one_sided: bool },
    /// like. Uniform in \[0, 1), or standard normal.
    Random { normal: bool },

    /// x.
    Shape,
    /// x, shape. One size may be -1. With `copy`, 0 stands for the size that x has there.
    Reshape { copy: bool },
    /// x.
    Transpose(Vec<usize>),
    /// x.
    Squeeze(Vec<i64>),
    /// x. The axes are those of the result.
    Unsqueeze(Vec<i64>),
    /// x, shape; they broadcast.
    Broadcast,
    /// x, multiples.
    Tile,
    /// The parts.
    Concat(i64),
    /// x, \[sizes\]. With no sizes, the parts are equal.
    Split { axis: i64, parts: usize },
    /// x, starts, ends, steps, each with an element for each axis. Positions are clamped as ONNX
    /// does.
    Slice(Vec<i64>),
    /// x, all leading then all trailing amounts, \[value\].
    Pad(Border),
    /// start, limit, step.
    Range,

    /// x, indices.
    Gather(i64),
    /// x, indices. So many leading axes are a batch.
    GatherNd(usize),
    /// x, indices of the same rank.
    GatherElements(i64),
    /// x, indices, updates of the same rank. Updates replace, or are reduced into, elements along
    /// axis 0.
    Scatter(Option<Reduction>),
    /// x. Gives \[rank, count\].
    NonZero,
    /// A vector. Gives its values in order of appearance, where each first appears, the inverse,
    /// and counts.
    Unique,
    /// x, k. Gives sorted values and positions along the last axis; ties keep their order.
    TopK { greatest: bool },
    /// x of shape \[time, batch, ...\], lengths.
    ReverseSequence,
    /// Keys. Gives the position of each in this vector, or the vector's length.
    Lookup(Tensor),
    /// Strings.
    Text(Text),

    /// x, kernel of shape \[out, in / groups, ...\], \[bias\].
    Conv { window: Window, groups: i64 },
    /// x, kernel of shape \[in, out / groups, ...\], \[bias\]. `extra` lengthens the result.
    ConvTranspose {
        window: Window,
        groups: i64,
        extra: Vec<i64>,
    },
    /// x.
    Pool { window: Window, kind: Pooling },
    /// x, scale, \[offset\]. Normalises over the axes from `axis`, which counts from the end.
    LayerNorm { axis: i64, epsilon: Real },
    /// x, scale, offset, mean, one of each for a channel. Gives `(x - mean) * scale + offset`.
    ChannelAffine,
    /// x, slope. Multiplies what is negative by the slope, which broadcasts to the shape of x.
    Prelu,
    /// x. Local response normalisation, with `alpha` applied to the sum.
    Lrn {
        radius: i64,
        bias: Real,
        alpha: Real,
        beta: Real,
    },
    /// x, \[scales\], \[sizes\], of all four axes. Bilinear, or else nearest with positions rounded
    /// down.
    Resize {
        linear: bool,
        coordinates: Coordinates,
    },
    /// x.
    DepthToSpace(i64),
    /// x.
    SpaceToDepth(i64),
    /// boxes, scores, the most for a class, overlap threshold, \[score threshold\]. Gives (batch,
    /// class, box) rows.
    NonMaxSuppression,
    /// As ONNX has them: x, W, R, \[B\], \[lengths\], \[h\], and for an LSTM \[c\].
    Rnn(Rnn),

    /// length, filler. A list of unwritten elements, which read as the filler's; `None` is an
    /// unknown size.
    ListReserve(Option<Vec<Option<i64>>>),
    /// x, \[lengths\]. Cuts along axis 0: into slices, or into runs of these lengths.
    ListFrom,
    /// list.
    ListStack,
    /// list.
    ListConcat,
    /// list.
    ListLength,
    /// list, position.
    ListGet,
    /// list, position, element. With `grow`, the position may lie past the end.
    ListSet { grow: bool },
    /// list, element.
    ListPush,
    /// list. Gives it without its last element.
    ListPop,

    /// condition. The first region runs if it holds, or else the second.
    If,
    /// limit, condition, carried values. Runs while the condition holds, at most `limit` times. The
    /// body takes the step and the carried values, and gives the condition, the carried values, and
    /// values to be stacked.
    Loop,
    /// Any.
    Custom(Rc<Custom>),
    /// Something that cannot be converted, with the reason; or, with none, something that needs it.
    Refused(Option<Rc<Finding>>),
}

/// What keeps the builder from sharing or moving a node.
#[derive(PartialEq)]
enum Effect {
    None,
    /// It fails on an index that is out of range, which the loop around it may be there to prevent.
    MayFail,
    /// Equal inputs need not give equal outputs.
    Varies,
}

type Checked<T> = Result<T, String>;
type Inputs<'a> = &'a [Rc<Fact>];

impl Op {
    fn effect(&self) -> Effect {
        match self {
            Op::Random { .. } | Op::Custom(_) | Op::Refused(_) => Effect::Varies,
            Op::Gather(_) | Op::GatherNd(_) | Op::ListGet | Op::ListSet { .. } | Op::ListPop => {
                Effect::MayFail
            }
            Op::Unary(_)
            | Op::Binary(_)
            | Op::Select
            | Op::Cast(_)
            | Op::Quantise(_)
            | Op::Dequantise(_)
            | Op::Reduce { .. }
            | Op::ArgReduce { .. }
            | Op::CumSum { .. }
            | Op::Softmax { .. }
            | Op::MatMul
            | Op::Gemm
            | Op::Einsum(_)
            | Op::Determinant
            | Op::Fourier { .. }
            | Op::Shape
            | Op::Reshape { .. }
            | Op::Transpose(_)
            | Op::Squeeze(_)
            | Op::Unsqueeze(_)
            | Op::Broadcast
            | Op::Tile
            | Op::Concat(_)
            | Op::Split { .. }
            | Op::Slice(_)
            | Op::Pad(_)
            | Op::Range
            | Op::GatherElements(_)
            | Op::Scatter(_)
            | Op::NonZero
            | Op::Unique
            | Op::TopK { .. }
            | Op::ReverseSequence
            | Op::Lookup(_)
            | Op::Text(_)
            | Op::Conv { .. }
            | Op::ConvTranspose { .. }
            | Op::Pool { .. }
            | Op::LayerNorm { .. }
            | Op::ChannelAffine
            | Op::Prelu
            | Op::Lrn { .. }
            | Op::Resize { .. }
            | Op::DepthToSpace(_)
            | Op::SpaceToDepth(_)
            | Op::NonMaxSuppression
            | Op::Rnn(_)
            | Op::ListReserve(_)
            | Op::ListFrom
            | Op::ListStack
            | Op::ListConcat
            | Op::ListLength
            | Op::ListPush
            | Op::If
            | Op::Loop => Effect::None,
        }
    }

    /// Whether equal inputs give equal outputs.
    pub(crate) fn is_pure(&self) -> bool {
        self.effect() != Effect::Varies
    }

    /// Whether it may be moved before a loop that might not run at all.
    pub(crate) fn is_hoistable(&self) -> bool {
        self.effect() == Effect::None
    }

    /// Whether it only gives its input's elements another shape.
    pub fn is_reshape(&self) -> bool {
        matches!(self, Op::Reshape { .. } | Op::Squeeze(_) | Op::Unsqueeze(_))
    }

    /// Spells the axes without negative numbers, where the rank is known.
    pub(crate) fn count_axes_from_start(&mut self, x: Inputs) {
        let ranked = if matches!(self, Op::Concat(_)) {
            x
        } else {
            x.get(..1).unwrap_or(x)
        };
        let Some(rank) = ranked.iter().find_map(|x| x.rank()) else {
            return;
        };
        let (added, axes) = match self {
            Op::Unsqueeze(axes) => (axes.len(), &mut axes[..]),
            Op::Squeeze(axes) | Op::Slice(axes) => (0, &mut axes[..]),
            Op::ArgReduce { axis, .. }
            | Op::CumSum { axis, .. }
            | Op::Softmax { axis, .. }
            | Op::Split { axis, .. }
            | Op::Concat(axis)
            | Op::Gather(axis)
            | Op::GatherElements(axis) => (0, std::slice::from_mut(axis)),
            _ => return,
        };
        let rank = (rank + added) as i64;
        for axis in axes {
            if (-rank..0).contains(axis) {
                *axis += rank;
            }
        }
    }
}

/// The most elements that folding reads and computes.
pub(crate) const MAX_COMPUTED: usize = 1 << 18;
/// The most elements that folding gives, if that is more than went in.
const MAX_GROWN: usize = 1 << 12;

/// Rejects shapes that no tensor could have, so that arithmetic on sizes cannot overflow.
pub(crate) fn check_shape(fact: &Fact) -> Checked<()> {
    let shape = fact.shape.as_deref().unwrap_or_default();
    let sizes: Option<Vec<usize>> = shape
        .iter()
        .filter_map(|dim| dim.known())
        .map(|n| n.try_into().ok())
        .collect();
    match sizes.and_then(|sizes| unmoor_graph::element_count(&sizes)) {
        Some(_) if shape.len() <= Fact::MAX_RANK => Ok(()),
        _ => Err(format!(
            "no tensor can have the shape {}",
            show_shape(shape)
        )),
    }
}

/// The position of an axis, unless the rank is unknown.
fn position(fact: &Fact, axis: i64) -> Checked<Option<usize>> {
    match (fact.rank(), fact.axis(axis)) {
        (Some(rank), None) => Err(format!("a tensor of rank {rank} has no axis {axis}")),
        (_, position) => Ok(position),
    }
}

fn without_axes(fact: &Fact, axes: &[i64]) -> Checked<Option<Vec<Dim>>> {
    let dropped = axes
        .iter()
        .map(|&axis| position(fact, axis))
        .collect::<Checked<Vec<_>>>()?;
    let kept = |shape: &Vec<Dim>| {
        (0..shape.len())
            .filter(|&at| !dropped.contains(&Some(at)))
            .map(|at| shape[at])
            .collect()
    };
    Ok(fact.shape.as_ref().map(kept))
}

/// The shape of a tensor that must have this rank.
fn ranked(fact: &Fact, rank: usize, s: &mut Symbols) -> Checked<Vec<Dim>> {
    match &fact.shape {
        Some(shape) if shape.len() != rank => Err(format!(
            "a tensor of rank {rank} is needed, but this one has the shape {}",
            show_shape(shape)
        )),
        shape => Ok(shape.clone().unwrap_or_else(|| s.fresh_shape(rank))),
    }
}

fn same_dtype(facts: Inputs) -> Checked<DType> {
    match facts
        .iter()
        .find(|fact| fact.kind != Kind::Absent && fact.dtype != facts[0].dtype)
    {
        Some(other) => Err(format!(
            "the inputs must have one type, but are {} and {}",
            facts[0].dtype, other.dtype
        )),
        None => Ok(facts[0].dtype),
    }
}

fn same_dim(a: Dim, b: Dim, s: &mut Symbols) -> Checked<Dim> {
    s.same(a, b).ok_or_else(|| {
        let sizes = show_shape(&[a, b]);
        format!("the shapes of this op's inputs do not fit: the sizes {sizes} should be equal")
    })
}

fn broadcast_shapes(a: &[Dim], b: &[Dim], s: &mut Symbols) -> Checked<Vec<Dim>> {
    let rank = a.len().max(b.len());
    let dim = |shape: &[Dim], at: usize| {
        (at + shape.len())
            .checked_sub(rank)
            .map_or(Dim::ONE, |at| shape[at])
    };
    let shape: Option<_> = (0..rank)
        .map(|at| s.broadcast(dim(a, at), dim(b, at)))
        .collect();
    shape.ok_or_else(|| {
        format!(
            "the shapes {} and {} do not broadcast",
            show_shape(a),
            show_shape(b)
        )
    })
}

/// The shape that a vector of sizes spells.
fn spelled(sizes: &Fact, s: &mut Symbols) -> Option<Vec<Dim>> {
    Some(
        sizes
            .elements()?
            .into_iter()
            .map(|size| size.unwrap_or_else(|| s.fresh()))
            .collect(),
    )
}
