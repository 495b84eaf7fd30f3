//! Convolutions, pools and resizing. TensorFlow's CPU kernels want the channels last.

use itertools::Itertools;
use unmoor_formats::proto::tensorflow::AttrEntry;
use unmoor_graph::DType;
use unmoor_model::Expr;
use unmoor_model::ops::{Coordinates, Op, Pooling, Window};

use super::lowering::{Lowered, Lowering, narrow};
use super::unwritable;

/// TensorFlow's name for the window's padding of this image, if it has one.
fn padding_name(x: Expr, window: &Window) -> Option<&'static str> {
    let Some(pads) = &window.pads else {
        return Some("SAME");
    };
    let is_same = |(axis, pads): (usize, &[i64; 2])| {
        let is_any_size = window.strides[axis] == 1 || window.reach(axis) == 1;
        let size = if is_any_size {
            x.builder().int(1)
        } else {
            x.size(2 + axis as i64)
        };
        window.same_amounts(axis, size).map(Expr::number) == pads.map(|pad| Some(pad as f64))
    };
    if pads.as_flattened().iter().all(|&pad| pad == 0) {
        return Some("VALID");
    }
    pads.iter().enumerate().all(is_same).then_some("SAME")
}

/// A number for each axis of a channels-last image of two or three spatial axes.
fn each_axis(spatial: &[i64]) -> Vec<i64> {
    match spatial {
        &[width] => vec![1, 1, width, 1],
        _ => [&[1], spatial, &[1]].concat(),
    }
}

/// An image as TensorFlow takes it. A line becomes an image of one row.
fn channels_last(x: Expr, axes: usize) -> Expr {
    let image = x.with_rank(axes + 2).move_axis(1, -1);
    if axes == 1 {
        image.unsqueeze(&[1])
    } else {
        image
    }
}

fn channels_first(image: Expr, axes: usize) -> Expr {
    let x = if axes == 1 {
        image.squeeze(&[1])
    } else {
        image
    };
    x.with_rank(axes + 2).move_axis(-1, 1)
}

/// A kernel as TensorFlow takes it: its spatial axes, and then its two others in reverse.
fn filter(kernel: Expr, axes: usize) -> Expr {
    let filter = kernel.transpose(&(2..axes + 2).chain([1, 0]).collect_vec());
    if axes == 1 {
        filter.unsqueeze(&[0])
    } else {
        filter
    }
}

fn spatial_axes(window: &Window) -> Lowered<usize> {
    match window.size.len() {
        axes @ 1..=3 => Ok(axes),
        axes => Err(unwritable(format!(
            "TensorFlow has no convolution or pooling over {axes} axes"
        ))),
    }
}

fn with_bias<'b>(image: Expr<'b>, bias: Expr<'b>, axes: usize) -> Expr<'b> {
    if bias.is_absent() {
        image
    } else {
        image + bias.trailing_axes(axes)
    }
}

/// Applies an op to each group of channels, with that group's part of the kernel.
fn by_group<'b>(op: Op, x: &[Expr<'b>], groups: i64) -> Expr<'b> {
    let b = x[0].builder();
    let groups = groups as usize;
    let pairs = x[0]
        .split(1, groups, None)
        .into_iter()
        .zip(x[1].split(0, groups, None));
    b.concat(
        &pairs
            .map(|(x, kernel)| b.emit(op.clone(), &[x, kernel, b.absent()]))
            .collect_vec(),
        1,
    )
}

/// The kernel with zeros between its elements.
fn dilated<'b>(kernel: Expr<'b>, window: &Window) -> Expr<'b> {
    let b = kernel.builder();
    (0..window.size.len())
        .filter(|&axis| window.dilations[axis] > 1)
        .fold(kernel, |kernel, axis| {
            let at = 2 + axis as i64;
            let gap = window.dilations[axis];
            let size = window.size[axis];
            let source = |place: i64| if place % gap == 0 { place / gap } else { size };
            kernel.pad_axis(at, 0, 1, None).gather(
                b.ints(&(0..window.reach(axis)).map(source).collect_vec()),
                at,
            )
        })
}

impl<'b> Lowering<'b> {
    /// Applies an op to an image of two spatial axes.
    pub(super) fn on_image(
        &mut self,
        op: &str,
        x: Expr<'b>,
        others: &[Expr<'b>],
        attr: Vec<AttrEntry>,
    ) -> Expr<'b> {
        channels_first(
            self.op(op, &[&[channels_last(x, 2)], others].concat(), attr),
            2,
        )
    }

    pub(super) fn conv(
        &mut self,
        x: &[Expr<'b>],
        window: &Window,
        groups: i64,
    ) -> Lowered<Expr<'b>> {
        let b = self.b;
        let axes = spatial_axes(window)?;
        let is_depthwise = groups > 1 && axes < 3 && x[1].known_size(1) == Some(1);
        if groups > 1 && !is_depthwise {
            let single = Op::Conv {
                window: window.clone(),
                groups: 1,
            };
            return Ok(with_bias(by_group(single, x, groups), x[2], axes));
        }
        let mut filter = filter(x[1], axes);
        let op = if is_depthwise {
            filter = filter.reshape_as(&[filter.sizes(0, 2), b.ints(&[groups, -1])]);
            "DepthwiseConv2dNative"
        } else if axes == 3 {
            "Conv3D"
        } else {
            "Conv2D"
        };
        // On a CPU only Conv2D heeds dilations, and the depthwise op takes one stride for both
        // axes.
        let is_dilated = window.dilations.iter().any(|&gap| gap > 1);
        let is_direct =
            op == "Conv2D" || !is_dilated && (!is_depthwise || window.strides.iter().all_equal());
        let (image, padding) = match padding_name(x[0], window) {
            Some(name) if is_direct => (channels_last(x[0], axes), name),
            _ => (channels_last(x[0].padded_for(window, 0.0).0, axes), "VALID"),
        };
        let mut strides = each_axis(&window.strides);
        let result = if is_direct {
            if is_depthwise {
                strides[1] = strides[2];
            }
            let attr = attrs![
                strides = strides,
                dilations = each_axis(&window.dilations),
                padding = padding
            ];
            self.op(op, &[image, filter], attr)
        } else {
            let dense = self.convolve_in_phases(op, image, filter, window);
            let all = (0..strides.len() as i64).collect_vec();
            let each = |bound: i64| b.ints(&vec![bound; all.len()]);
            dense.slice_axes(&all, each(0), each(i64::MAX), b.ints(&strides))
        };
        Ok(with_bias(channels_first(result, axes), x[2], axes))
    }

    /// A dilated convolution at every position, as a plain one on each of the interleaved grids of
    /// the image.
    fn convolve_in_phases(
        &mut self,
        op: &str,
        image: Expr<'b>,
        filter: Expr<'b>,
        window: &Window,
    ) -> Expr<'b> {
        let b = self.b;
        let gaps = each_axis(&window.dilations);
        let block = b.ints(&gaps[1..gaps.len() - 1]);
        let spare = -image.sizes(1, -1) % block;
        let margins = narrow(spare.unsqueeze(&[1]).pad_axis(1, 1, 0, None));
        let grids = self.op("SpaceToBatchND", &[image, narrow(block), margins], attrs![]);
        let convolved = self.op(
            op,
            &[grids, filter],
            attrs![strides = vec![1; gaps.len()], padding = "VALID"],
        );
        self.op(
            "BatchToSpaceND",
            &[convolved, narrow(block), margins],
            attrs![],
        )
        .with_rank(gaps.len())
    }

    pub(super) fn conv_transpose(
        &mut self,
        x: &[Expr<'b>],
        window: &Window,
        groups: i64,
        extra: &[i64],
    ) -> Lowered<Expr<'b>> {
        let b = self.b;
        let axes = spatial_axes(window)?;
        if groups > 1 {
            let single = Op::ConvTranspose {
                window: window.clone(),
                groups: 1,
                extra: extra.to_vec(),
            };
            return Ok(with_bias(by_group(single, x, groups), x[2], axes));
        }
        let pads = window.pads.as_ref().ok_or_else(|| {
            unwritable(
                "this padding depends on the input's size, and TensorFlow needs it as a constant",
            )
        })?;
        let whole = |axis: usize| {
            (x[0].size(2 + axis as i64) - 1) * window.strides[axis]
                + (window.reach(axis) + extra[axis])
        };
        let spatial = b.sizes(&(0..axes).map(whole).collect_vec());
        let shape = b.sizes(&[
            x[0].size(0),
            b.ints(&[1][..usize::from(axes == 1)]),
            spatial,
            x[1].size(1),
        ]);
        let inputs = [
            narrow(shape),
            filter(dilated(x[1], window), axes),
            channels_last(x[0], axes),
        ];
        let op = if axes == 3 {
            "Conv3DBackpropInputV2"
        } else {
            "Conv2DBackpropInput"
        };
        let image = self.op(
            op,
            &inputs,
            attrs![strides = each_axis(&window.strides), padding = "VALID"],
        );
        let cut = (0..axes).filter(|&axis| pads[axis] != [0, 0]).collect_vec();
        let each = |bound: &dyn Fn([i64; 2]) -> i64| {
            b.ints(&cut.iter().map(|&at| bound(pads[at])).collect_vec())
        };
        let image = channels_first(image, axes).slice_axes(
            &cut.iter().map(|&axis| 2 + axis as i64).collect_vec(),
            each(&|[before, _]| before),
            each(&|[_, after]| if after == 0 { i64::MAX } else { -after }),
            each(&|_| 1),
        );
        Ok(with_bias(image, x[2], axes))
    }

    pub(super) fn pool(
        &mut self,
        x: Expr<'b>,
        window: &Window,
        kind: Pooling,
    ) -> Lowered<Vec<Expr<'b>>> {
        let axes = spatial_axes(window)?;
        if window.dilations.iter().any(|&gap| gap > 1) {
            return Err(unwritable("TensorFlow's pooling ops take no dilation"));
        }
        let mut pooled =
            |op: &str, x: Expr<'b>, padding: &str, mut attr: Vec<AttrEntry>, count: usize| {
                attr.extend(attrs![
                    ksize = each_axis(&window.size),
                    strides = each_axis(&window.strides),
                    padding = padding
                ]);
                let op = format!("{op}{}", if axes == 3 { "3D" } else { "" });
                let results = self.op_n(&op, &[channels_last(x, axes)], attr, count);
                results
                    .into_iter()
                    .map(|result| channels_first(result, axes))
                    .collect_vec()
            };
        Ok(match (kind, padding_name(x, window)) {
            (Pooling::Max, Some(padding)) => pooled("MaxPool", x, padding, attrs![], 1),
            (Pooling::Max, None) => pooled(
                "MaxPool",
                x.padded_for(window, f64::NEG_INFINITY).0,
                "VALID",
                attrs![],
                1,
            ),
            (Pooling::Average, Some(padding)) => pooled("AvgPool", x, padding, attrs![], 1),
            (Pooling::Average, None) => {
                let [sums, shares] = [x, x.filled_like(1.0)].map(|x| {
                    pooled("AvgPool", x.padded_for(window, 0.0).0, "VALID", attrs![], 1)[0]
                });
                vec![sums / shares]
            }
            (Pooling::MaxWithPosition, Some(padding)) if axes == 2 => {
                let attr = attrs![include_batch_in_index = true, Targmax = DType::I64];
                let found = pooled("MaxPoolWithArgmax", x, padding, attr, 2);
                let channels = x.size(1);
                let area = x.size(2) * x.size(3);
                let pixel = found[1] / channels;
                let channel = found[1] % channels;
                vec![
                    found[0],
                    (pixel / area * channels + channel) * area + pixel % area,
                ]
            }
            (Pooling::MaxWithPosition, _) => {
                return Err(unwritable(
                    "TensorFlow's MaxPoolWithArgmax does not take this window or padding",
                ));
            }
        })
    }

    pub(super) fn resize(
        &mut self,
        x: &[Expr<'b>],
        linear: bool,
        coordinates: Coordinates,
    ) -> Lowered<Expr<'b>> {
        let is_scaled = !x[1].is_absent();
        let sizes = if is_scaled {
            x[0].shape() * x[1].long()
        } else {
            x[2]
        };
        let (op, coordinates) = match coordinates {
            _ if linear => ("ResizeBilinear", coordinates),
            // For a whole factor both repeat each pixel, but only the centres are safe from
            // rounding.
            Coordinates::Asymmetric if is_scaled => {
                ("ResizeNearestNeighbor", Coordinates::HalfPixel)
            }
            Coordinates::Asymmetric => ("ResizeNearestNeighbor", coordinates),
            _ => {
                return Err(unwritable(
                    "TensorFlow's resize ops cannot round pixel positions as this one does",
                ));
            }
        };
        let attr = attrs![
            align_corners = coordinates == Coordinates::AlignCorners,
            half_pixel_centers = coordinates == Coordinates::HalfPixel
        ];
        Ok(self
            .on_image(op, x[0], &[narrow(sizes.slice(0, 2, 4))], attr)
            .cast(x[0].dtype()))
    }
}
