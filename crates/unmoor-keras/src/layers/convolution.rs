//! Convolutions.

use itertools::Itertools;
use unmoor_model::{Expr, Finding, Padding, Sliding};

use super::activation::activated;
use super::basic::size_or_any;
use crate::Result;
use crate::import::Call;

/// Where a layer's images have their channels.
#[derive(Clone, Copy)]
pub struct Layout {
    /// The number of spatial axes.
    pub axes: usize,
    pub is_first: bool,
}

impl Layout {
    pub fn of(c: &Call) -> Result<Self> {
        let is_first = match c.text("data_format", "channels_last")? {
            "channels_first" => true,
            "channels_last" => false,
            _ => return Err(c.invalid("data_format")),
        };
        Ok(Self {
            axes: Some(c.layer.family().1)
                .filter(|&axes| axes > 0)
                .unwrap_or(2),
            is_first,
        })
    }

    /// The spatial axes of a batch of images.
    pub fn spatial(self) -> Vec<i64> {
        (0..self.axes as i64)
            .map(|axis| axis + 1 + i64::from(self.is_first))
            .collect()
    }

    /// Brings the channels first.
    pub fn first(self, x: Expr) -> Expr {
        let x = x.with_rank(self.axes + 2);
        if self.is_first { x } else { x.move_axis(-1, 1) }
    }

    /// Undoes [`first`](Self::first).
    pub fn restore(self, x: Expr) -> Expr {
        if self.is_first { x } else { x.move_axis(1, -1) }
    }
}

/// How the layer's window, of this size, slides.
pub fn sliding(c: &Call, size: &[i64], strides: Vec<i64>) -> Result<Sliding> {
    let dilations = c.sizes("dilation_rate", size.len(), Some(1))?;
    let reach = |axis: usize| (size[axis] - 1) * dilations[axis];
    let padding = match &*c.text("padding", "valid")?.to_lowercase() {
        "valid" => Padding::Valid,
        "same" => Padding::Same,
        "causal" if size.len() == 1 => Padding::Explicit(vec![[reach(0), 0]]),
        "full" => Padding::Explicit((0..size.len()).map(|axis| [reach(axis); 2]).collect()),
        _ => return Err(c.invalid("padding")),
    };
    Ok(Sliding {
        strides,
        dilations,
        padding,
    })
}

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

    /// A kernel whose last two axes have these sizes, with those axes swapped and brought first.
    pub fn kernel(&self, name: &str, channels: [i64; 2]) -> Result<Expr<'b>> {
        Ok(swapped_first(
            self.c.weight(name, &[&self.size[..], &channels].concat())?,
        ))
    }

    /// Runs `convolve` on channels-first images, with any further batch axes merged into one, and finishes.
    fn around(&self, convolve: impl FnOnce(Expr<'b>) -> Result<Expr<'b>>) -> Result<Expr<'b>> {
        let (c, x) = (self.c, self.c.float()?);
        let batch_axes = x.known_rank()? as i64 - self.layout.axes as i64 - 1;
        let images = if batch_axes > 1 {
            x.reshape_as(&[c.b.int(-1), x.sizes(batch_axes, i64::MAX)])
        } else {
            x
        };
        let y = convolve(self.layout.first(images))?;
        let bias = c.weight_if("use_bias", "bias", &[size_or_any(y, 1)])?;
        let y = self
            .layout
            .restore(bias.map_or(y, |bias| y + bias.trailing_axes(self.layout.axes)));
        activated(
            c,
            if batch_axes > 1 {
                y.reshape_as(&[x.sizes(0, batch_axes), y.sizes(1, i64::MAX)])
            } else {
                y
            },
        )
    }
}

fn swapped_first(kernel: Expr) -> Expr {
    let axes = kernel.rank().unwrap_or(2) - 2;
    kernel.transpose(&[axes + 1, axes].into_iter().chain(0..axes).collect_vec())
}

pub fn plain<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (conv, groups) = (Convolution::of(c)?, c.sizes("groups", 1, Some(1))?[0]);
    conv.around(|x| {
        let channels = x.known_size(1).map_or(-1, |channels| channels / groups);
        x.conv(
            conv.kernel("kernel", [channels, c.size("filters")?])?,
            groups,
            &conv.sliding,
        )
    })
}

/// DepthwiseConv and SeparableConv. Keras 2 lets both take `groups`, and makes nothing of it.
pub fn depthwise<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (conv, multiplier) = (
        Convolution::of(c.ignoring("groups"))?,
        c.sizes("depth_multiplier", 1, Some(1))?[0],
    );
    let (is_separable, ones) = (
        c.layer.family().0 == "SeparableConv",
        vec![1; conv.layout.axes],
    );
    conv.around(|x| {
        let name = if is_separable {
            "depthwise_kernel"
        } else {
            "kernel"
        };
        let kernel = c.weight(
            name,
            &[&conv.size[..], &[size_or_any(x, 1), multiplier]].concat(),
        )?;
        let groups = size_or_any(kernel, -2);
        let kernel = kernel.reshape_to(&[&conv.size[..], &[1, groups * multiplier]].concat());
        let y = x.conv(swapped_first(kernel), groups, &conv.sliding)?;
        if !is_separable {
            return Ok(y);
        }
        let pointwise = c.weight(
            "pointwise_kernel",
            &[&ones[..], &[groups * multiplier, c.size("filters")?]].concat(),
        )?;
        y.conv(
            swapped_first(pointwise),
            1,
            &Sliding {
                strides: ones.clone(),
                dilations: ones.clone(),
                padding: Padding::Valid,
            },
        )
    })
}

pub fn transposed<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let conv = Convolution::of(c.ignoring("groups"))?;
    let extra = c.ints("output_padding")?.map(|extra| {
        if extra.len() == 1 {
            extra.repeat(conv.layout.axes)
        } else {
            extra
        }
    });
    if extra
        .as_ref()
        .is_some_and(|extra| extra.len() != conv.layout.axes)
    {
        return Err(c.invalid("output_padding"));
    }
    conv.around(|x| {
        let size = |axis: usize| {
            let (stride, reach) = (
                conv.sliding.strides[axis],
                (conv.size[axis] - 1) * conv.sliding.dilations[axis] + 1,
            );
            let beyond = match (
                &conv.sliding.padding,
                extra.as_ref().map(|extra| extra[axis]),
            ) {
                (Padding::Valid, None) => (reach - stride).max(0),
                (Padding::Valid, Some(extra)) => reach + extra - stride,
                (Padding::Same, None) => 0,
                (Padding::Same, Some(extra)) => reach % 2 + extra - stride,
                _ => return Err(c.invalid("padding")),
            };
            Ok(x.size(axis as i64 + 2) * stride + beyond)
        };
        let sizes: Vec<_> = (0..conv.layout.axes).map(size).try_collect()?;
        x.conv_transpose(
            conv.kernel("kernel", [c.size("filters")?, size_or_any(x, 1)])?,
            1,
            &conv.sliding,
            &sizes,
        )
    })
}

/// A convolution with a kernel of its own at each position.
pub fn locally_connected<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (conv, filters) = (Convolution::of(c)?, c.size("filters")?);
    if c.sizes("implementation", 1, Some(1))? != [1] {
        return Err(c.invalid("implementation"));
    }
    let (Layout { axes, is_first }, x) = (conv.layout, conv.layout.first(c.float()?));
    let patches = c.b.stack(
        &x.shifted_views(&conv.size, &conv.sliding, 0.0)?,
        if is_first { 2 } else { 1 },
    );
    let sizes = (0..axes as i64 + 2)
        .map(|axis| patches.known_size(axis + 1))
        .collect::<Option<Vec<_>>>();
    let sizes = sizes.ok_or_else(|| Finding::invalid("the size of the input must be fixed"))?;
    let (features, positions) = (sizes[0] * sizes[1], sizes[2..].iter().product());
    let kernel = c.weight("kernel", &[positions, features, filters])?;
    let y = patches
        .reshape_as(&[x.size(0), c.b.ints(&[features, positions])])
        .transpose(&[2, 0, 1])
        .matmul(kernel);
    let shape = [&sizes[2..], &[filters]].concat();
    let mut y = y
        .transpose(&[1, 0, 2])
        .reshape_as(&[x.size(0), c.b.ints(&shape)]);
    y = if is_first { y.move_axis(-1, 1) } else { y };
    // For channels first, Keras gives the bias the other shape without moving its elements.
    let bias = c.weight_if("use_bias", "bias", &shape)?;
    activated(
        c,
        bias.map_or(y, |bias| y + bias.reshape(y.sizes(1, i64::MAX))),
    )
}
