//! Convolution and pooling. The model's images are channels-first, so most of these stand between transposes.

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::ops::{Border, Op, Pooling};
use unmoor_model::{Expr, Finding, Padding, Sliding};

use super::slicing::amounts;
use crate::import::{Call, Outputs, Result};

rules! {
    "Conv2D" => |op| convolve(op, 2)?,
    "Conv3D" => |op| convolve(op, 3)?,
    "DepthwiseConv2dNative" => |op| {
        let layout = Layout::of(op, 2)?;
        let (kernel, groups) = depthwise_kernel(op.input(1)?)?;
        layout.restore(layout.first(op.input(0)?).conv(kernel, groups, &layout.sliding(op)?)?)
    },
    "Conv2DBackpropInput DepthwiseConv2dNativeBackpropInput" => |op| convolve_backward(op, 2)?,
    "Conv3DBackpropInputV2" => |op| convolve_backward(op, 3)?,
    "MaxPool MaxPoolV2" => |op| pool(op, Pooling::Max, 2)?,
    "MaxPool3D" => |op| pool(op, Pooling::Max, 3)?,
    "AvgPool" => |op| pool(op, Pooling::Average, 2)?,
    "AvgPool3D" => |op| pool(op, Pooling::Average, 3)?,
    "MaxPoolWithArgmax" => |op| pool_with_positions(op)?,
    "ExtractImagePatches" => |op| {
        let layout = Layout::of(op, 2)?;
        let size = layout.spatial(op, "ksizes", &op.list("ksizes").i)?;
        layout.restore(op.b.concat(&layout.first(op.input(0)?).shifted_views(&size, &layout.sliding(op)?, 0.0)?, 1))
    },
    "Dilation2D" => |op| {
        let (layout, filter) = (Layout::of(op, 2)?, op.input(1)?);
        let size = [0, 1].map(|axis| filter.known_size(axis).unwrap_or(0));
        let views = layout.first(op.input(0)?).shifted_views(&size, &layout.sliding(op)?, f64::NEG_INFINITY)?;
        let raised = views.into_iter().zip(0..).map(|(view, at)| view + filter.at(at / size[1], 0).at(at % size[1], 0).trailing_axes(2));
        layout.restore(raised.reduce(Expr::max).ok_or_else(|| Finding::invalid("the filter is empty"))?)
    },
    "SpaceToBatchND" => |op| {
        let spaced = Spaced { x: op.input(0)?, block: block(op)?, paddings: op.input(2)?.long() };
        let batched = spaced.batched()?;
        op.importer.spaced.borrow_mut().insert(as_image(batched, &spaced.block).id(), spaced);
        batched
    },
    "BatchToSpaceND" => |op| {
        let (x, block, crops) = (op.input(0)?, block(op)?, op.input(2)?.long());
        dilated_convolution(op, x, &block, crops).map_or_else(|| batch_to_space(x, &block, crops), Ok)?
    },
}

/// Where an op has its channels.
pub(super) struct Layout {
    axes: usize,
    is_last: bool,
}

impl Layout {
    /// For an op with so many spatial axes.
    pub fn of(op: &Call, axes: usize) -> Result<Self> {
        match op.text("data_format", "NHWC") {
            "NHWC" | "NDHWC" => Ok(Self {
                axes,
                is_last: true,
            }),
            "NCHW" | "NCDHW" => Ok(Self {
                axes,
                is_last: false,
            }),
            other => op.unsupported("data_format", other),
        }
    }

    pub fn first<'b>(&self, x: Expr<'b>) -> Expr<'b> {
        let x = x.with_rank(self.axes + 2);
        if self.is_last { x.move_axis(-1, 1) } else { x }
    }

    pub fn restore<'b>(&self, x: Expr<'b>) -> Expr<'b> {
        if self.is_last { x.move_axis(1, -1) } else { x }
    }

    fn first_spatial(&self) -> usize {
        if self.is_last { 1 } else { 2 }
    }

    /// The spatial entries of a list with one for each axis, whose others must be `neutral`.
    fn spatial_or<T: Copy + PartialEq>(
        &self,
        op: &Call,
        name: &str,
        all: &[T],
        neutral: T,
    ) -> Result<Vec<T>> {
        match all {
            [] => Ok(vec![neutral; self.axes]),
            _ if all.len() != self.axes + 2 => Err(Call::missing(name)),
            [batch, channels, rest @ ..]
                if !self.is_last && [*batch, *channels] == [neutral; 2] =>
            {
                Ok(rest.to_vec())
            }
            [batch, rest @ .., channels] if self.is_last && [*batch, *channels] == [neutral; 2] => {
                Ok(rest.to_vec())
            }
            _ => op.unsupported(name, "a step over the batch or the channels"),
        }
    }

    fn spatial(&self, op: &Call, name: &str, all: &[i64]) -> Result<Vec<i64>> {
        self.spatial_or(op, name, all, 1)
    }

    fn sliding(&self, op: &Call) -> Result<Sliding> {
        let explicit = op.list("explicit_paddings").i.as_chunks().0;
        let padding = match op.text("padding", "") {
            "VALID" => Padding::Valid,
            "SAME" => Padding::Same,
            "EXPLICIT" => {
                Padding::Explicit(self.spatial_or(op, "explicit_paddings", explicit, [0, 0])?)
            }
            other => return op.unsupported("padding", other),
        };
        let strides = if op.kind() == "MaxPoolV2" {
            op.fixed_ints(2, "strides")?
        } else {
            op.list("strides").i.clone()
        };
        let dilations = [&op.list("dilations").i[..], &op.list("rates").i].concat();
        Ok(Sliding {
            strides: self.spatial(op, "strides", &strides)?,
            dilations: self.spatial(op, "dilations", &dilations)?,
            padding,
        })
    }
}

/// A kernel of shape \[..., in, out\] as \[out, in, ...\].
fn channels_first_kernel(kernel: Expr, axes: usize) -> Expr {
    kernel.transpose(&[axes + 1, axes].into_iter().chain(0..axes).collect_vec())
}

/// A kernel of shape \[height, width, channels, multiplier\] as a grouped one, and the number of groups.
fn depthwise_kernel(kernel: Expr) -> Result<(Expr, i64)> {
    let groups = kernel
        .known_size(2)
        .ok_or_else(|| Finding::unsupported("the number of channels must be fixed"))?;
    let merged = kernel.reshape_as(&[
        kernel.sizes(0, 2),
        kernel.builder().int(1),
        kernel.size(3) * groups,
    ]);
    Ok((channels_first_kernel(merged, 2), groups))
}

/// The number of groups, which only the sizes tell. Without them a runtime would reject a grouped one.
fn groups(channels: Option<i64>, kernel: Expr) -> i64 {
    channels
        .zip(kernel.known_size(1))
        .and_then(|(all, each)| all.checked_div(each))
        .unwrap_or(1)
        .max(1)
}

fn convolve<'b>(op: &Call<'_, '_, 'b>, axes: usize) -> Result<Expr<'b>> {
    let layout = Layout::of(op, axes)?;
    let (x, kernel) = (
        layout.first(op.input(0)?),
        channels_first_kernel(op.input(1)?, axes),
    );
    Ok(layout.restore(x.conv(
        kernel,
        groups(x.known_size(1), kernel),
        &layout.sliding(op)?,
    )?))
}

fn convolve_backward<'b>(op: &Call<'_, '_, 'b>, axes: usize) -> Result<Expr<'b>> {
    let (layout, [shape, kernel, x]) = (Layout::of(op, axes)?, op.first()?);
    let is_whole = shape.known_size(0) != Some(axes as i64);
    let sizes = (0..axes)
        .map(|axis| {
            shape.long().at(
                (axis + if is_whole { layout.first_spatial() } else { 0 }) as i64,
                0,
            )
        })
        .collect_vec();
    let channels = is_whole
        .then(|| shape.at(if layout.is_last { -1 } else { 1 }, 0).number())
        .flatten()
        .map(|channels| channels as i64);
    let (kernel, groups) = match channels_first_kernel(kernel, axes) {
        _ if op.kind().starts_with("Depthwise") => depthwise_kernel(kernel)?,
        kernel => (kernel, groups(channels, kernel)),
    };
    Ok(layout.restore(layout.first(x).conv_transpose(
        kernel,
        groups,
        &layout.sliding(op)?,
        &sizes,
    )?))
}

fn pool<'b>(op: &Call<'_, '_, 'b>, kind: Pooling, axes: usize) -> Result<Expr<'b>> {
    let layout = Layout::of(op, axes)?;
    let size = if op.kind() == "MaxPoolV2" {
        op.fixed_ints(1, "window")?
    } else {
        op.list("ksize").i.clone()
    };
    Ok(layout.restore(
        layout.first(op.input(0)?).pool(
            kind,
            &layout.spatial(op, "ksize", &size)?,
            &layout.sliding(op)?,
        )?[0],
    ))
}

fn pool_with_positions<'b>(op: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    let layout = Layout::of(op, 2)?;
    let x = layout.first(op.input(0)?);
    let pooled = x.pool(
        Pooling::MaxWithPosition,
        &layout.spatial(op, "ksize", &op.list("ksize").i)?,
        &layout.sliding(op)?,
    )?;
    let (positions, channels, pixels) =
        (pooled[pooled.len() - 1], x.size(1), x.size(2) * x.size(3));
    let mut in_last = positions % pixels * channels + positions / pixels % channels;
    if op.flag("include_batch_in_index", false) {
        in_last = in_last + positions / (pixels * channels) * (pixels * channels);
    }
    Ok([
        ("output", layout.restore(pooled[0])),
        (
            "argmax",
            layout
                .restore(in_last)
                .cast(op.dtype("Targmax", DType::I64)?),
        ),
    ]
    .into())
}

fn block(op: &Call) -> Result<Vec<i64>> {
    let block = op.fixed_ints(1, "shape of the block")?;
    let is_sane = block.len() <= 8 && block.iter().all(|size| (1..=128).contains(size));
    if is_sane {
        Ok(block)
    } else {
        op.unsupported("block_shape", format!("{block:?}"))
    }
}

/// What went into a SpaceToBatchND.
#[derive(Clone)]
pub struct Spaced<'b> {
    x: Expr<'b>,
    block: Vec<i64>,
    paddings: Expr<'b>,
}

/// Pads the axes after the batch by the rows of a matrix. A negative amount crops.
fn pad_spatial<'b>(x: Expr<'b>, paddings: Expr<'b>, axes: usize) -> Result<Expr<'b>> {
    let rest = x.known_rank()?.saturating_sub(1 + axes) as i64;
    Ok(x.pad(
        Border::Constant,
        amounts(paddings.pad_axis(0, 1, rest, None)),
        None,
    ))
}

impl<'b> Spaced<'b> {
    fn batched(&self) -> Result<Expr<'b>> {
        let (b, axes) = (self.x.builder(), self.block.len());
        let x = pad_spatial(self.x, self.paddings, axes)?;
        let blocks = self
            .block
            .iter()
            .zip(1..)
            .map(|(&block, axis)| x.size(axis) / block)
            .collect_vec();
        let (split, rest) = (
            blocks
                .iter()
                .zip(&self.block)
                .flat_map(|(&count, &block)| [count, b.int(block)]),
            x.sizes(1 + axes as i64, i64::MAX),
        );
        let order = (0..axes)
            .map(|axis| 2 * axis + 2)
            .chain([0])
            .chain((0..axes).map(|axis| 2 * axis + 1))
            .chain(2 * axes + 1..axes + x.known_rank()?);
        let shuffled = x
            .reshape_as(&[x.size(0), b.sizes(&split.collect_vec()), rest])
            .transpose(&order.collect_vec());
        Ok(shuffled.reshape_as(&[
            x.size(0) * self.block.iter().product::<i64>(),
            b.sizes(&blocks),
            rest,
        ]))
    }
}

fn batch_to_space<'b>(x: Expr<'b>, block: &[i64], crops: Expr<'b>) -> Result<Expr<'b>> {
    let (b, axes, batch) = (
        x.builder(),
        block.len(),
        x.size(0) / block.iter().product::<i64>(),
    );
    let order = [axes]
        .into_iter()
        .chain((0..axes).flat_map(|axis| [axes + 1 + axis, axis]))
        .chain(2 * axes + 1..axes + x.known_rank()?);
    let shuffled = x
        .reshape_as(&[b.ints(block), batch, x.sizes(1, i64::MAX)])
        .transpose(&order.collect_vec());
    let (sizes, rest) = (
        x.sizes(1, 1 + axes as i64) * b.ints(block),
        x.sizes(1 + axes as i64, i64::MAX),
    );
    let spatial = (1..=axes as i64).collect_vec();
    Ok(shuffled.reshape_as(&[batch, sizes, rest]).slice_axes(
        &spatial,
        crops.at(0, 1),
        sizes - crops.at(1, 1),
        b.ints(&vec![1; axes]),
    ))
}

/// TensorFlow convolves along one axis by making it an image of one row.
fn as_image<'b>(x: Expr<'b>, block: &[i64]) -> Expr<'b> {
    if block.len() == 1 {
        x.unsqueeze(&[1])
    } else {
        x
    }
}

/// TensorFlow dilates a convolution by running a plain one between SpaceToBatchND and BatchToSpaceND.
fn dilated_convolution<'b>(
    op: &Call<'_, '_, 'b>,
    x: Expr<'b>,
    block: &[i64],
    crops: Expr<'b>,
) -> Option<Expr<'b>> {
    let is_move = |value: Expr, from, to| {
        matches!(value.op(), Some(Op::Transpose(_))) && value.input(0).move_axis(from, to) == value
    };
    let is_row = block.len() == 1;
    let x = if is_row {
        x.op()
            .filter(Op::is_reshape)
            .map(|_| x.input(0))
            .filter(|image| image.squeeze(&[1]) == x)?
    } else {
        x
    };
    let conv = is_move(x, 1, -1).then(|| x.input(0))?;
    let Op::Conv { window, groups } = conv.op().filter(|_| is_move(conv.input(0), -1, 1))? else {
        return None;
    };
    let spaced = op
        .importer
        .spaced
        .borrow()
        .get(&conv.input(0).input(0).id())?
        .clone();
    let is_plain = window
        .strides
        .iter()
        .chain(&window.dilations)
        .all(|&step| step == 1)
        && window.pads == Some(vec![[0, 0]; window.size.len()]);
    let sliding = Sliding {
        strides: window.strides,
        dilations: [&[1][..usize::from(is_row)], block].concat(),
        padding: Padding::Valid,
    };
    let padded = pad_spatial(spaced.x, spaced.paddings - crops, block.len())
        .ok()
        .filter(|_| is_plain && spaced.block == block)?;
    op.b.set_origin(conv.origin());
    let image = as_image(padded, block)
        .move_axis(-1, 1)
        .conv(conv.input(1), groups, &sliding)
        .ok()?
        .move_axis(1, -1);
    Some(if is_row { image.squeeze(&[1]) } else { image })
}
