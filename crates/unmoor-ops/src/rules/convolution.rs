//! Convolution and pooling. The model's images are channels-first, so most of these stand between
//! transposes.

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::ops::Pooling;
use unmoor_model::{Expr, Finding, Padding, Sliding};

use crate::Result;
use crate::call::Call;
use crate::data::Outputs;
use crate::rule::{Rule::*, Table};

pub const RULES: Table = &[
    ("Conv2D Conv3D", Single(convolve)),
    ("DepthwiseConv2dNative", Single(convolve_depthwise)),
    (
        "Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput",
        Single(convolve_backward),
    ),
    ("MaxPool MaxPoolV2 MaxPool3D", Single(max_pool)),
    ("AvgPool AvgPool3D", Single(average_pool)),
    ("MaxPoolWithArgmax", Multiple(max_pool_with_positions)),
    ("ExtractImagePatches", Single(extract_patches)),
    ("Dilation2D", Single(dilate)),
];

/// Where an op has its channels.
pub(super) struct Layout {
    /// The number of spatial axes.
    axes: usize,
    pub is_channels_last: bool,
}

impl Layout {
    /// For an op with so many spatial axes.
    pub fn of(call: &Call, axes: usize) -> Result<Self> {
        let is_channels_last = match call.text("data_format", "NHWC") {
            "NHWC" | "NDHWC" => true,
            "NCHW" | "NCDHW" => false,
            other => return call.unsupported("data_format", other),
        };
        Ok(Self {
            axes,
            is_channels_last,
        })
    }

    /// For an op whose name tells whether it works on images or on volumes.
    fn by_name(call: &Call) -> Result<Self> {
        let axes = if call.op().contains("3D") { 3 } else { 2 };
        Self::of(call, axes)
    }

    /// An input of the op, in the model's layout.
    pub fn channels_first<'b>(&self, x: Expr<'b>) -> Expr<'b> {
        let x = x.with_rank(self.axes + 2);
        if self.is_channels_last {
            x.move_axis(-1, 1)
        } else {
            x
        }
    }

    /// A result of the model, in the op's layout.
    pub fn restore<'b>(&self, x: Expr<'b>) -> Expr<'b> {
        if self.is_channels_last {
            x.move_axis(1, -1)
        } else {
            x
        }
    }

    /// The spatial entries of a list with one for each axis, whose others must be `neutral`.
    fn spatial_or<T: Copy + PartialEq>(
        &self,
        call: &Call,
        name: &str,
        all: &[T],
        neutral: T,
    ) -> Result<Vec<T>> {
        if all.is_empty() {
            return Ok(vec![neutral; self.axes]);
        }
        if all.len() != self.axes + 2 {
            return Err(Call::missing(name));
        }
        let mut spatial = all.to_vec();
        let channels = spatial.remove(if self.is_channels_last {
            self.axes + 1
        } else {
            1
        });
        let batch = spatial.remove(0);
        if batch != neutral || channels != neutral {
            return call.unsupported(name, "a step over the batch or the channels");
        }
        Ok(spatial)
    }

    /// The spatial entries of a list of sizes or steps.
    pub fn spatial(&self, call: &Call, name: &str, all: &[i64]) -> Result<Vec<i64>> {
        self.spatial_or(call, name, all, 1)
    }

    /// How the op's window moves.
    pub fn sliding(&self, call: &Call) -> Result<Sliding> {
        let (explicit, _) = call.list("explicit_paddings").i.as_chunks();
        let padding = match call.text("padding", "") {
            "VALID" => Padding::Valid,
            "SAME" => Padding::Same,
            "EXPLICIT" => {
                Padding::Explicit(self.spatial_or(call, "explicit_paddings", explicit, [0, 0])?)
            }
            other => return call.unsupported("padding", other),
        };
        let strides = match call.op() {
            "MaxPoolV2" => call.fixed_ints(2, "strides")?,
            _ => call.list("strides").i.clone(),
        };
        // An op has one of these two names for the same thing.
        let dilations = [&call.list("dilations").i[..], &call.list("rates").i].concat();
        Ok(Sliding {
            strides: self.spatial(call, "strides", &strides)?,
            dilations: self.spatial(call, "dilations", &dilations)?,
            padding,
        })
    }
}

/// A kernel of shape \[..., in, out\] as \[out, in, ...\].
fn channels_first_kernel(kernel: Expr, axes: usize) -> Expr {
    let order = [axes + 1, axes].into_iter().chain(0..axes);
    kernel.transpose(&order.collect_vec())
}

/// A kernel of shape \[height, width, channels, multiplier\] as a grouped one, and the number of
/// groups.
fn depthwise_kernel(kernel: Expr) -> Result<(Expr, i64)> {
    let Some(groups) = kernel.known_size(2) else {
        return Err(Finding::unsupported("the number of channels must be fixed"));
    };
    let one = kernel.builder().int(1);
    let merged = kernel.reshape_as(&[kernel.sizes(0, 2), one, kernel.size(3) * groups]);
    Ok((channels_first_kernel(merged, 2), groups))
}

/// The number of groups, which only the sizes tell. If they are unknown, one group is safe: a
/// runtime would reject a grouped kernel.
fn group_count(channels: Option<i64>, kernel: Expr) -> i64 {
    match (channels, kernel.known_size(1)) {
        (Some(all), Some(each)) if each != 0 => (all / each).max(1),
        _ => 1,
    }
}

pub(super) fn convolve<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let layout = Layout::by_name(call)?;
    let x = layout.channels_first(call.input(0)?);
    let kernel = channels_first_kernel(call.input(1)?, layout.axes);
    let groups = group_count(x.known_size(1), kernel);
    let y = x.conv(kernel, groups, &layout.sliding(call)?)?;
    Ok(layout.restore(y))
}

pub(super) fn convolve_depthwise<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let layout = Layout::of(call, 2)?;
    let (kernel, groups) = depthwise_kernel(call.input(1)?)?;
    let x = layout.channels_first(call.input(0)?);
    let y = x.conv(kernel, groups, &layout.sliding(call)?)?;
    Ok(layout.restore(y))
}

fn convolve_backward<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let layout = Layout::by_name(call)?;
    let [shape, kernel, x] = call.first()?;
    // The shape of the result has either all its sizes, or only the spatial ones.
    let axes = layout.axes as i64;
    let (first_spatial, channel_axis) = if shape.known_size(0) == Some(axes) {
        (0, None)
    } else if layout.is_channels_last {
        (1, Some(-1))
    } else {
        (2, Some(1))
    };
    let sizes = (0..axes).map(|axis| shape.long().at(first_spatial + axis, 0));
    let sizes = sizes.collect_vec();
    let (kernel, groups) = if call.op().starts_with("Depthwise") {
        depthwise_kernel(kernel)?
    } else {
        let channels = channel_axis.and_then(|axis| shape.at(axis, 0).number());
        let kernel = channels_first_kernel(kernel, layout.axes);
        (
            kernel,
            group_count(channels.map(|count| count as i64), kernel),
        )
    };
    let x = layout.channels_first(x);
    let y = x.conv_transpose(kernel, groups, &layout.sliding(call)?, &sizes)?;
    Ok(layout.restore(y))
}

fn max_pool<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    pool(call, Pooling::Max)
}

fn average_pool<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    pool(call, Pooling::Average)
}

fn pool<'b>(call: &Call<'_, 'b>, kind: Pooling) -> Result<Expr<'b>> {
    let layout = Layout::by_name(call)?;
    let window = match call.op() {
        "MaxPoolV2" => call.fixed_ints(1, "window")?,
        _ => call.list("ksize").i.clone(),
    };
    let x = layout.channels_first(call.input(0)?);
    let window = layout.spatial(call, "ksize", &window)?;
    let pooled = x.pool(kind, &window, &layout.sliding(call)?)?;
    Ok(layout.restore(pooled[0]))
}

fn max_pool_with_positions<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let layout = Layout::of(call, 2)?;
    let x = layout.channels_first(call.input(0)?);
    let window = layout.spatial(call, "ksize", &call.list("ksize").i)?;
    let pooled = x.pool(Pooling::MaxWithPosition, &window, &layout.sliding(call)?)?;
    // The model counts positions channels-first, and TensorFlow channels-last.
    let positions = pooled[pooled.len() - 1];
    let channels = x.size(1);
    let pixels = x.size(2) * x.size(3);
    let mut argmax = positions % pixels * channels + positions / pixels % channels;
    if call.flag("include_batch_in_index", false) {
        let image_size = pixels * channels;
        argmax = argmax + positions / image_size * image_size;
    }
    let output = layout.restore(pooled[0]);
    let argmax = layout
        .restore(argmax)
        .cast(call.dtype("Targmax", DType::I64)?);
    Ok(Outputs::named(&[("output", output), ("argmax", argmax)]))
}

fn extract_patches<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let layout = Layout::of(call, 2)?;
    let window = layout.spatial(call, "ksizes", &call.list("ksizes").i)?;
    let x = layout.channels_first(call.input(0)?);
    let views = x.shifted_views(&window, &layout.sliding(call)?, 0.0)?;
    Ok(layout.restore(call.builder().concat(&views, 1)))
}

/// Greyscale dilation: the greatest sum of a pixel and the filter within each window.
fn dilate<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let layout = Layout::of(call, 2)?;
    let [x, filter] = call.first()?;
    let [height, width] = [0, 1].map(|axis| filter.known_size(axis).unwrap_or(0));
    let x = layout.channels_first(x);
    let views = x.shifted_views(&[height, width], &layout.sliding(call)?, f64::NEG_INFINITY)?;
    let raised = views.into_iter().zip(0..).map(|(view, index)| {
        let offsets = filter.at(index / width, 0).at(index % width, 0);
        view + offsets.trailing_axes(2)
    });
    match raised.reduce(Expr::max) {
        Some(greatest) => Ok(layout.restore(greatest)),
        None => Err(Finding::invalid("the filter is empty")),
    }
}
