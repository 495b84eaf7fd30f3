//! Convolution and pooling. Each function brings its images to the form that an op takes: with
//! the channels last, and with two or three spatial axes.

use itertools::Itertools;
use unmoor_model::Expr;

use crate::python::Value;
use crate::python::arguments::Arguments;
use crate::python::function::{Body::*, Table};
use crate::{Data, NamedCall, Result};

pub const FUNCTIONS: Table = &[
    (
        "conv1d conv2d conv3d(input|value, filters|filter, strides|stride, padding, \
         data_format=None, dilations=None, _use_cudnn_on_gpu=True)",
        Single(convolve),
    ),
    (
        "convolution(input, filters|filter, strides=None, padding='VALID', data_format=None, \
         dilations|dilation_rate=None)",
        Single(convolve),
    ),
    (
        "atrous_conv2d(value, filters, rate|dilations, padding, strides=None, data_format=None)",
        Single(convolve),
    ),
    (
        "depthwise_conv2d depthwise_conv2d_native(input, filter, strides, padding, \
         data_format=None, dilations|rate=None)",
        Single(depthwise),
    ),
    (
        "separable_conv2d(input, depthwise_filter, pointwise_filter, strides, padding, \
         data_format=None, dilations|rate=None)",
        Single(separable),
    ),
    (
        "conv_transpose conv1d_transpose conv2d_transpose conv3d_transpose(input|value, \
         filters|filter, output_shape, strides, padding='SAME', data_format=None, dilations=None)",
        Single(convolve_transposed),
    ),
    (
        "max_pool max_pool1d max_pool2d max_pool3d(input|value, ksize, strides, padding, \
         data_format=None)",
        Single(|f| pool(f, MAXIMUM)),
    ),
    (
        "avg_pool avg_pool1d avg_pool2d avg_pool3d(input|value, ksize, strides, padding, \
         data_format=None)",
        Single(|f| pool(f, AVERAGE)),
    ),
    (
        "pool(input, window_shape, pooling_type, strides=None, padding='VALID', \
         data_format=None, dilations|dilation_rate=None)",
        Single(pool_by_type),
    ),
    (
        "max_pool_with_argmax(input, ksize, strides, padding, data_format='NHWC', \
         output_dtype|Targmax='int64', include_batch_in_index=False)",
        Multiple(pool_with_positions),
    ),
    (
        "dilation2d(input, filters|filter, strides, padding, data_format='NHWC', dilations|rates)",
        Op("Dilation2D"),
    ),
    (
        "erosion2d(value, filters|kernel, strides, padding, data_format='NHWC', dilations|rates)",
        Single(erode),
    ),
    (
        "image.extract_patches image.extract_image_patches(images, sizes|ksizes, strides, rates, \
         padding)",
        Op("ExtractImagePatches"),
    ),
];

/// The op for two spatial axes, and the op for three.
pub type Ops = [&'static str; 2];
pub const MAXIMUM: Ops = ["MaxPool", "MaxPool3D"];
pub const AVERAGE: Ops = ["AvgPool", "AvgPool3D"];

/// Whether the argument `data_format` puts the channels before the spatial axes.
pub fn is_channels_first(f: &Arguments) -> Result<bool> {
    if !f.has("data_format") {
        return Ok(false);
    }
    match f.text("data_format")? {
        "NWC" | "NHWC" | "NDHWC" | "channels_last" => Ok(false),
        "NCW" | "NCHW" | "NCDHW" | "channels_first" => Ok(true),
        _ => Err(f.unsupported("data_format")),
    }
}

/// The first argument of a function that slides a window over it.
pub struct Images<'a, 'b> {
    f: &'a Arguments<'b>,
    /// With the channels last. A sequence is an image of one row.
    x: Expr<'b>,
    /// The number of spatial axes, as the caller sees them.
    axes: usize,
    is_first: bool,
}

impl<'a, 'b> Images<'a, 'b> {
    pub fn of(f: &'a Arguments<'b>) -> Result<Self> {
        let mut x = f.first()?;
        let axes = match x.known_rank()? {
            rank @ 3..=5 => rank - 2,
            _ => return Err(f.unsupported(f.name_at(0))),
        };
        let is_first = is_channels_first(f)?;
        if is_first {
            x = x.move_axis(1, -1);
        }
        if axes == 1 {
            x = x.unsqueeze(&[1]);
        }
        Ok(Self {
            f,
            x,
            axes,
            is_first,
        })
    }

    /// An op's result in the caller's form.
    fn restore(&self, y: Expr<'b>) -> Expr<'b> {
        let y = if self.axes == 1 { y.squeeze(&[1]) } else { y };
        if self.is_first { y.move_axis(-1, 1) } else { y }
    }

    /// A list with an entry for each of the caller's axes, as one for each of the op's.
    fn reordered<T: Copy>(&self, mut entries: Vec<T>, neutral: T) -> Vec<T> {
        if self.is_first {
            entries[1..].rotate_left(1);
        }
        if self.axes == 1 {
            entries.insert(1, neutral);
        }
        entries
    }

    /// An argument with one number for all spatial axes, one for each, or one for every axis.
    fn per_axis(&self, name: &str) -> Result<Vec<i64>> {
        let given = if self.f.has(name) {
            self.f.ints(name)?
        } else {
            vec![1]
        };
        let spatial = match given.len() {
            1 => given.repeat(self.axes),
            count if count == self.axes => given,
            count if count == self.axes + 2 => return Ok(self.reordered(given, 1)),
            _ => return Err(self.f.unsupported(name)),
        };
        let leading = vec![1; if self.axes == 1 { 2 } else { 1 }];
        Ok([leading, spatial, vec![1]].concat())
    }

    /// Starts a call of one of two ops, with the argument `padding` and these strides.
    fn op(&self, ops: Ops, strides: Vec<i64>) -> Result<NamedCall<'b>> {
        let f = self.f;
        let call = f
            .op(ops[usize::from(self.axes == 3)])
            .attr("strides", strides);
        if !matches!(f.get("padding"), Value::List(_)) {
            return Ok(call.attr("padding", &*f.text("padding")?.to_uppercase()));
        }
        let pairs = f.ints("padding")?.as_chunks::<2>().0.to_vec();
        if pairs.len() != self.axes + 2 {
            return Err(f.unsupported("padding"));
        }
        let amounts = self.reordered(pairs, [0, 0]).concat();
        Ok(call
            .attr("padding", "EXPLICIT")
            .attr("explicit_paddings", amounts))
    }

    /// The same, with the arguments `strides` and `dilations`.
    fn convolution(&self, ops: Ops) -> Result<NamedCall<'b>> {
        let call = self.op(ops, self.per_axis("strides")?)?;
        Ok(call.attr("dilations", self.per_axis("dilations")?))
    }

    /// The kernel in the argument at a position.
    fn kernel(&self, position: usize) -> Result<Expr<'b>> {
        let kernel = self.f.tensor_as(self.f.name_at(position), self.x.dtype())?;
        Ok(if self.axes == 1 {
            kernel.unsqueeze(&[0])
        } else {
            kernel
        })
    }

    fn depthwise(&self) -> Result<Expr<'b>> {
        // TensorFlow would stride over the blocks that it dilates by, and not over the image.
        let is_plain = |name| {
            self.per_axis(name)
                .map(|all| all.iter().all(|&step| step == 1))
        };
        if !is_plain("strides")? && !is_plain("dilations")? {
            return Err(self.f.unsupported("dilations"));
        }
        let call = self.convolution(["DepthwiseConv2dNative"; 2])?;
        call.inputs(&[self.x, self.kernel(1)?]).single()
    }

    /// The transposed convolution that gives this shape, which is in the op's form.
    fn transposed(&self, shape: &[Expr<'b>]) -> Result<Expr<'b>> {
        let call = self.convolution(["Conv2DBackpropInput", "Conv3DBackpropInputV2"])?;
        let call = call.inputs(&[self.f.b.sizes(shape), self.kernel(1)?, self.x]);
        Ok(self.restore(call.single()?))
    }

    /// Pools windows of the size in the second argument.
    pub fn pool(&self, ops: Ops, strides: &str) -> Result<Expr<'b>> {
        let call = self.op(ops, self.per_axis(strides)?)?.input(self.x);
        let call = call.attr("ksize", self.per_axis(self.f.name_at(1))?);
        Ok(self.restore(call.single()?))
    }
}

pub fn convolve<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let images = Images::of(f)?;
    let call = images.convolution(["Conv2D", "Conv3D"])?;
    Ok(images.restore(call.inputs(&[images.x, images.kernel(1)?]).single()?))
}

pub fn depthwise<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let images = Images::of(f)?;
    Ok(images.restore(images.depthwise()?))
}

pub fn separable<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let images = Images::of(f)?;
    let call = f
        .op("Conv2D")
        .inputs(&[images.depthwise()?, images.kernel(2)?]);
    let call = call.attr("strides", vec![1; 4]).attr("padding", "VALID");
    Ok(images.restore(call.single()?))
}

fn convolve_transposed<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let images = Images::of(f)?;
    let shape = f.long("output_shape")?;
    let sizes = (0..images.axes as i64 + 2).map(|axis| shape.at(axis, 0));
    images.transposed(&images.reordered(sizes.collect_vec(), f.b.int(1)))
}

fn pool<'b>(f: &Arguments<'b>, ops: Ops) -> Result<Expr<'b>> {
    Images::of(f)?.pool(ops, "strides")
}

fn pool_by_type<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    if Images::of(f)?
        .per_axis("dilations")?
        .iter()
        .any(|&rate| rate != 1)
    {
        return Err(f.unsupported("dilations"));
    }
    match f.text("pooling_type")? {
        "MAX" => pool(f, MAXIMUM),
        "AVG" => pool(f, AVERAGE),
        _ => Err(f.unsupported("pooling_type")),
    }
}

fn pool_with_positions<'b>(f: &Arguments<'b>) -> Result<Vec<Data<'b>>> {
    let images = Images::of(f)?;
    let mut call = images.op(["MaxPoolWithArgmax"; 2], images.per_axis("strides")?)?;
    call = call
        .input(f.first()?)
        .attr("ksize", images.per_axis("ksize")?);
    call = call.attr("include_batch_in_index", f.flag("include_batch_in_index")?);
    if let Some(dtype) = f.dtype("output_dtype")? {
        call = call.attr("Targmax", dtype);
    }
    Ok(call.apply()?.data())
}

/// An erosion is the dilation of the negative, by the mirrored kernel.
fn erode<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let images = Images::of(f)?;
    let call = images.op(["Dilation2D"; 2], images.per_axis("strides")?)?;
    let call = call.inputs(&[-images.x, images.kernel(1)?.reverse(&[0, 1])]);
    Ok(-images.restore(call.attr("rates", images.per_axis("dilations")?).single()?))
}
