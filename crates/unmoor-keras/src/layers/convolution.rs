//! Convolutions.

use itertools::Itertools;
use unmoor_model::{Expr, Finding, Padding, Sliding};

use super::Formula::One;
use super::activation::activated;
use super::basic::size_or_any;
use super::layout::{Layout, densely, sliding};
use super::slots::kernel_and_bias;
use super::{Adjustment, Call, Entry, Keras3, Replacement, Slots};
use crate::Result;
use crate::config::json::{integer, leaves};
use crate::config::{Layer, Shape};

/// The options of every convolution.
pub const WINDOW: &[&str] = &[
    "kernel_size",
    "strides",
    "padding",
    "data_format",
    "dilation_rate",
    "activation",
    "use_bias",
];

// Keras 2 lets all of them take `groups`, and only the plain ones make anything of it.
pub const ENTRIES: &[&Entry] = &[
    &Entry {
        classes: &["Conv1D", "Conv2D", "Conv3D"],
        options: &[WINDOW, &["filters", "groups"]],
        weights: kernel_and_bias,
        formula: One(plain),
        ..Entry::PLAIN
    },
    &Entry {
        classes: &["Conv1DTranspose", "Conv2DTranspose", "Conv3DTranspose"],
        options: &[WINDOW, &["filters", "output_padding"]],
        unread_options: &["groups"],
        weights: kernel_and_bias,
        restore_options: restore_output_padding,
        formula: One(transposed),
        ..Entry::PLAIN
    },
    &Entry {
        classes: &["DepthwiseConv1D", "DepthwiseConv2D"],
        options: &[WINDOW, &["depth_multiplier"]],
        unread_options: &["groups"],
        weights: kernel_and_bias,
        formula: One(depthwise),
        keras_3: Keras3::Adjusted(Adjustment::ForgetKernel),
        ..Entry::PLAIN
    },
    &Entry {
        classes: &["SeparableConv1D", "SeparableConv2D"],
        options: &[WINDOW, &["filters", "depth_multiplier"]],
        unread_options: &["groups"],
        weights: separable_weights,
        formula: One(separable),
        keras_3: Keras3::Adjusted(Adjustment::ForgetKernel),
        ..Entry::PLAIN
    },
    &Entry {
        classes: &["LocallyConnected1D", "LocallyConnected2D"],
        weights: kernel_and_bias,
        formula: One(locally_connected),
        keras_3: Keras3::Replaced(Replacement::Patches),
        ..Entry::PLAIN
    },
];

/// What all convolutions have.
pub struct Convolution<'c, 'a, 'b> {
    c: &'c Call<'a, 'b>,
    pub layout: Layout,
    size: Vec<i64>,
    pub sliding: Sliding,
}

impl<'c, 'a, 'b> Convolution<'c, 'a, 'b> {
    pub fn of(c: &'c Call<'a, 'b>) -> Result<Self> {
        let layout = Layout::of(c)?;
        let size = c.sizes("kernel_size", layout.axes, None)?;
        let sliding = sliding(c, &size, c.sizes("strides", layout.axes, Some(1))?)?;
        Ok(Self {
            c,
            layout,
            size,
            sliding,
        })
    }

    /// The shape of a kernel whose last two axes have these sizes.
    fn kernel_shape(&self, channels: [i64; 2]) -> Vec<i64> {
        [&self.size[..], &channels].concat()
    }

    /// Such a kernel, with those axes swapped and brought first.
    pub fn kernel(&self, name: &str, channels: [i64; 2]) -> Result<Expr<'b>> {
        let kernel = self.c.weight(name, &self.kernel_shape(channels))?;
        Ok(swapped_first(kernel))
    }

    /// Runs `convolve` on channels-first images, with any further batch axes merged into one. Then
    /// adds the bias and applies the activation.
    fn around(&self, convolve: impl FnOnce(Expr<'b>) -> Result<Expr<'b>>) -> Result<Expr<'b>> {
        let c = self.c;
        let x = c.float()?;
        let batch_axes = x.known_rank()? as i64 - self.layout.axes as i64 - 1;
        let mut images = x;
        if batch_axes > 1 {
            images = x.reshape_as(&[c.b.int(-1), x.sizes(batch_axes, i64::MAX)]);
        }
        let mut y = convolve(self.layout.first(images))?;
        if let Some(bias) = c.weight_if("use_bias", "bias", &[size_or_any(y, 1)])? {
            y = y + bias.trailing_axes(self.layout.axes);
        }
        y = self.layout.restore(y);
        if batch_axes > 1 {
            y = y.reshape_as(&[x.sizes(0, batch_axes), y.sizes(1, i64::MAX)]);
        }
        activated(c, y)
    }

    /// Convolves each channel on its own. Gives the result and its number of channels.
    fn each_channel(&self, x: Expr<'b>, name: &str) -> Result<(Expr<'b>, i64)> {
        let multiplier = self.c.size_or("depth_multiplier", 1)?;
        let shape = self.kernel_shape([size_or_any(x, 1), multiplier]);
        let kernel = self.c.weight(name, &shape)?;
        let groups = size_or_any(kernel, -2);
        let channels = groups * multiplier;
        let kernel = kernel.reshape_to(&self.kernel_shape([1, channels]));
        let y = x.conv(swapped_first(kernel), groups, &self.sliding)?;
        Ok((y, channels))
    }
}

fn swapped_first(kernel: Expr) -> Expr {
    let axes = kernel.rank().unwrap_or(2) - 2;
    kernel.transpose(&[axes + 1, axes].into_iter().chain(0..axes).collect_vec())
}

fn plain<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let conv = Convolution::of(c)?;
    let groups = c.size_or("groups", 1)?;
    conv.around(|x| {
        let channels = x.known_size(1).map_or(-1, |channels| channels / groups);
        let kernel = conv.kernel("kernel", [channels, c.size("filters")?])?;
        x.conv(kernel, groups, &conv.sliding)
    })
}

fn depthwise<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let conv = Convolution::of(c)?;
    conv.around(|x| Ok(conv.each_channel(x, "kernel")?.0))
}

fn separable_weights(slots: &mut Slots) {
    slots.add("depthwise_kernel");
    slots.add("pointwise_kernel");
    slots.add_unless_off("use_bias", "bias");
}

fn separable<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let conv = Convolution::of(c)?;
    let axes = conv.layout.axes;
    conv.around(|x| {
        let (y, channels) = conv.each_channel(x, "depthwise_kernel")?;
        let shape = [vec![1; axes], vec![channels, c.size("filters")?]].concat();
        let pointwise = c.weight("pointwise_kernel", &shape)?;
        y.conv(swapped_first(pointwise), 1, &densely(axes, Padding::Valid))
    })
}

/// How far a transposed convolution's result goes past the stride times its input's size.
fn overhang(is_padded: bool, reach: i64, stride: i64, output_padding: Option<i64>) -> i64 {
    match (is_padded, output_padding) {
        (false, None) => (reach - stride).max(0),
        (false, Some(extra)) => reach + extra - stride,
        (true, None) => 0,
        (true, Some(extra)) => reach % 2 + extra - stride,
    }
}

/// The `output_padding` that takes an input of one shape to an output of the other, unless the
/// layer does so without any.
fn implied_output_padding(layer: &Layer, input: &Shape, output: &Shape) -> Option<Vec<i64>> {
    let is_padded = layer.text("padding") == Some("same");
    let first = 1 + usize::from(layer.is_channels_first());
    let small = |size: i64| i32::try_from(size).ok().map(i64::from);
    let mut paddings = Vec::new();
    let mut is_needed = false;
    for axis in 0..layer.spatial_axes()? {
        let option = |key| small(integer(leaves(layer.option(key)?).get(axis)?)?);
        let size = |shape: &Shape| small((*shape.get(first + axis)?)?);
        let stride = option("strides")?;
        let reach = (option("kernel_size")? - 1) * option("dilation_rate")? + 1;
        let actual = size(output)? - size(input)? * stride;
        let padding = actual.checked_sub(overhang(is_padded, reach, stride, Some(0)))?;
        if !(0..stride).contains(&padding) {
            return None;
        }
        is_needed |= actual != overhang(is_padded, reach, stride, None);
        paddings.push(padding);
    }
    is_needed.then_some(paddings)
}

/// Before 3.15, Keras 3 does not save `output_padding`.
fn restore_output_padding(layer: &mut Layer, input: &Shape, output: &Shape) {
    if !layer.options.contains_key("output_padding")
        && let Some(padding) = implied_output_padding(layer, input, output)
    {
        layer.set("output_padding", padding);
    }
}

fn transposed<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let conv = Convolution::of(c)?;
    let axes = conv.layout.axes;
    let output_padding = match c.ints("output_padding")?.as_deref() {
        None => vec![None; axes],
        Some(&[all]) => vec![Some(all); axes],
        Some(each) if each.len() == axes => each.iter().copied().map(Some).collect(),
        Some(_) => return Err(c.invalid("output_padding")),
    };
    let is_padded = match conv.sliding.padding {
        Padding::Valid => false,
        Padding::Same => true,
        _ => return Err(c.invalid("padding")),
    };
    conv.around(|x| {
        let mut sizes = Vec::new();
        for (axis, extra) in output_padding.into_iter().enumerate() {
            let stride = conv.sliding.strides[axis];
            let reach = (conv.size[axis] - 1) * conv.sliding.dilations[axis] + 1;
            let overhang = overhang(is_padded, reach, stride, extra);
            sizes.push(x.size(axis as i64 + 2) * stride + overhang);
        }
        let kernel = conv.kernel("kernel", [c.size("filters")?, size_or_any(x, 1)])?;
        x.conv_transpose(kernel, 1, &conv.sliding, &sizes)
    })
}

/// A convolution with a kernel of its own at each position.
fn locally_connected<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let conv = Convolution::of(c)?;
    let filters = c.size("filters")?;
    if c.size_or("implementation", 1)? != 1 {
        return Err(c.invalid("implementation"));
    }
    let Layout { axes, is_first } = conv.layout;
    let x = conv.layout.first(c.float()?);
    let views = x.shifted_views(&conv.size, &conv.sliding, 0.0)?;
    let patches = c.b.stack(&views, if is_first { 2 } else { 1 });
    let sizes = (1..axes as i64 + 3).map(|axis| patches.known_size(axis));
    let Some(sizes) = sizes.collect::<Option<Vec<_>>>() else {
        return Err(Finding::invalid(
            "this layer has a kernel for each position, so the size of the input must be fixed",
        ));
    };
    let features = sizes[0] * sizes[1];
    let positions = sizes[2..].iter().product();
    let kernel = c.weight("kernel", &[positions, features, filters])?;
    let rows = patches.reshape_as(&[x.size(0), c.b.ints(&[features, positions])]);
    let products = rows.transpose(&[2, 0, 1]).matmul(kernel);
    let shape = [&sizes[2..], &[filters]].concat();
    let mut y = products.transpose(&[1, 0, 2]);
    y = y.reshape_as(&[x.size(0), c.b.ints(&shape)]);
    if is_first {
        y = y.move_axis(-1, 1);
    }
    // For channels first, Keras gives the bias the other shape without moving its elements.
    if let Some(bias) = c.weight_if("use_bias", "bias", &shape)? {
        y = y + bias.reshape(y.sizes(1, i64::MAX));
    }
    activated(c, y)
}
