//! Convolution and pooling with TensorFlow's padding, on channels-first images.

use itertools::Itertools;
use unmoor_graph::Dim;

use super::Expr;
use crate::Finding;
use crate::ops::{Border, Op, Pooling, Window};

/// The most that a size, stride, dilation or amount of padding may be.
const MAX_STEP: i64 = 1 << 24;

/// How an image is extended under a sliding window.
#[derive(Clone, PartialEq)]
pub enum Padding {
    /// Not at all.
    Valid,
    /// So that there is an output for each stride of input. An odd one out goes at the end.
    Same,
    /// By so much before and after each spatial axis.
    Explicit(Vec<[i64; 2]>),
}

/// How a kernel slides, with an entry for each spatial axis.
#[derive(Clone)]
pub struct Sliding {
    /// The distance between its positions.
    pub strides: Vec<i64>,
    /// The distance between its elements.
    pub dilations: Vec<i64>,
    /// What it does at the edges.
    pub padding: Padding,
}

impl Sliding {
    /// The window of a kernel on an image with these spatial dimensions. Its pads are missing where
    /// they depend on a size that is not known.
    fn window(&self, size: &[i64], image: &[Dim]) -> Result<Window, Finding> {
        let explicit = if let Padding::Explicit(pads) = &self.padding {
            pads.clone()
        } else {
            vec![[0, 0]; size.len()]
        };
        let fits = |numbers: &[i64]| {
            numbers.len() == image.len() && numbers.iter().all(|n| (1..MAX_STEP).contains(n))
        };
        let pads_fit = explicit.len() == image.len()
            && explicit
                .as_flattened()
                .iter()
                .all(|n| (0..MAX_STEP).contains(n));
        if !(fits(size) && fits(&self.strides) && fits(&self.dilations) && pads_fit) {
            return Err(Finding::invalid(
                "the window's size, strides, dilations or padding do not fit the input",
            ));
        }
        let window = Window {
            size: size.to_vec(),
            strides: self.strides.clone(),
            dilations: self.dilations.clone(),
            pads: Some(explicit),
        };
        let same = |axis: usize| {
            let stride = self.strides[axis];
            let reach = window.reach(axis);
            let size = match image[axis] {
                Dim::Known(size) => size,
                // Any size gives the same padding.
                _ if stride == 1 || reach == 1 => stride,
                _ => return None,
            };
            let total = (reach - 1 - (size + stride - 1) % stride).max(0);
            Some([total / 2, total - total / 2])
        };
        let pads = if self.padding == Padding::Same {
            (0..image.len()).map(same).collect()
        } else {
            window.pads.clone()
        };
        Ok(Window { pads, ..window })
    }
}

/// Whether runtimes get SAME right on their own. They refuse it with dilation, and pad by less than
/// nothing when the stride is longer than the kernel.
fn runtime_pads(window: &Window) -> bool {
    (0..window.size.len())
        .all(|axis| window.dilations[axis] == 1 && window.size[axis] >= window.strides[axis])
}

impl Window {
    /// What SAME adds before and after an axis of this size.
    pub fn same_amounts<'b>(&self, axis: usize, size: Expr<'b>) -> [Expr<'b>; 2] {
        let stride = self.strides[axis];
        let total = (-((size + (stride - 1)) % stride) + (self.reach(axis) - 1)).max(0);
        [total / 2, total - total / 2]
    }
}

impl<'b> Expr<'b> {
    fn spatial_dims(self) -> Vec<Dim> {
        self.dims()
            .unwrap_or_default()
            .into_iter()
            .skip(2)
            .collect()
    }

    /// Pads the spatial axes as the window would, and gives the window that then needs no padding.
    pub fn padded_for(self, window: &Window, value: f64) -> (Self, Window) {
        let b = self.b;
        let axes = 0..window.size.len();
        let amounts = |axis: usize| match &window.pads {
            Some(pads) => pads[axis].map(|amount| b.int(amount)),
            None => window.same_amounts(axis, self.size(2 + axis as i64)),
        };
        let side = |side: usize| {
            [
                b.ints(&[0, 0]),
                b.sizes(&axes.clone().map(|axis| amounts(axis)[side]).collect_vec()),
            ]
        };
        let padded = self.pad(
            Border::Constant,
            b.sizes(&[side(0), side(1)].concat()),
            Some(b.scalar(self.dtype(), value)),
        );
        (
            padded,
            Window {
                pads: Some(vec![[0, 0]; axes.len()]),
                ..window.clone()
            },
        )
    }

    /// The kernel's spatial sizes, which come after its two channel axes.
    fn kernel_size(self) -> Result<Vec<i64>, Finding> {
        let size = self
            .spatial_dims()
            .into_iter()
            .map(Dim::known)
            .collect::<Option<Vec<_>>>();
        size.ok_or_else(|| {
            Finding::unsupported("the size of the kernel is not known until the model runs")
        })
    }

    /// Convolves with a kernel of shape \[out, in / groups, ...\].
    pub fn conv(self, kernel: Self, groups: i64, sliding: &Sliding) -> Result<Self, Finding> {
        let window = sliding.window(&kernel.kernel_size()?, &self.spatial_dims())?;
        let (x, window) = if window.pads.is_some() || runtime_pads(&window) {
            (self, window)
        } else {
            self.padded_for(&window, 0.0)
        };
        Ok(self
            .b
            .emit(Op::Conv { window, groups }, &[x, kernel, self.b.absent()]))
    }

    /// The transpose of the convolution that turns an image with these spatial sizes into this one.
    /// The kernel has the shape \[in, out / groups, ...\].
    pub fn conv_transpose(
        self,
        kernel: Self,
        groups: i64,
        sliding: &Sliding,
        sizes: &[Self],
    ) -> Result<Self, Finding> {
        let b = self.b;
        let input = self.spatial_dims();
        let output = sizes
            .iter()
            .map(|size| b.symbols().or_fresh(size.fact().element()))
            .collect_vec();
        let mut window = sliding.window(&kernel.kernel_size()?, &output)?;
        if input.len() != output.len() {
            return Err(Finding::invalid(
                "the output shape of the transposed convolution does not fit its input",
            ));
        }
        // What the whole result, before anything is cut off, has in excess at either end.
        let excess = |axis: usize| {
            let stride = window.strides[axis];
            let spread = b.symbols().product(&[input[axis], Dim::Known(stride)]);
            let surplus = if spread == output[axis] {
                0
            } else {
                spread.known()? - output[axis].known()?
            };
            let total = window.reach(axis) - stride + surplus;
            let before = window
                .pads
                .as_ref()
                .map_or(total.max(0) / 2, |pads| pads[axis][0]);
            (total - before > -stride).then_some([before, total - before])
        };
        let transposed = |window, extra| {
            b.emit(
                Op::ConvTranspose {
                    window,
                    groups,
                    extra,
                },
                &[self, kernel, b.absent()],
            )
        };
        if let Some(excess) = (0..input.len()).map(excess).collect::<Option<Vec<_>>>() {
            window.pads = Some(
                excess
                    .iter()
                    .map(|&[before, after]| [before, after.max(0)])
                    .collect(),
            );
            return Ok(transposed(
                window,
                excess.iter().map(|&[_, after]| (-after).max(0)).collect(),
            ));
        }
        let unpadded = Window {
            pads: Some(vec![[0, 0]; input.len()]),
            ..window.clone()
        };
        let whole = transposed(
            unpadded,
            window.strides.iter().map(|stride| stride - 1).collect(),
        );
        let start = |axis: usize| {
            window.pads.as_ref().map_or_else(
                || window.same_amounts(axis, sizes[axis].long())[0],
                |pads| b.int(pads[axis][0]),
            )
        };
        let starts = b.sizes(&(0..input.len()).map(start).collect_vec());
        let axes = (2..2 + input.len() as i64).collect_vec();
        Ok(whole.slice_axes(
            &axes,
            starts,
            starts + b.sizes(sizes),
            b.ints(&vec![1; axes.len()]),
        ))
    }

    /// Pools over windows of this size. With [`Pooling::MaxWithPosition`] the positions come
    /// second.
    pub fn pool(
        self,
        kind: Pooling,
        size: &[i64],
        sliding: &Sliding,
    ) -> Result<Vec<Self>, Finding> {
        let window = sliding.window(size, &self.spatial_dims())?;
        let pooled = |(x, window): (Self, Window)| self.b.emit_all(Op::Pool { window, kind }, &[x]);
        let smaller = |pads: &Vec<[i64; 2]>| {
            pads.iter()
                .zip(size)
                .all(|([before, after], size)| before.max(after) < size)
        };
        let runtime_can_pad = match &window.pads {
            Some(pads) => smaller(pads),
            None => runtime_pads(&window),
        };
        Ok(match kind {
            _ if runtime_can_pad => pooled((self, window)),
            Pooling::Max => pooled(self.padded_for(&window, f64::NEG_INFINITY)),
            Pooling::Average => vec![
                pooled(self.padded_for(&window, 0.0))[0]
                    / pooled(self.filled_like(1.0).padded_for(&window, 0.0))[0],
            ],
            Pooling::MaxWithPosition => {
                return Err(Finding::unsupported(
                    "with a stride longer than the window, the image's size must be fixed",
                ));
            }
        })
    }

    /// The image as each element of a window sees it, in row-major order. Beyond the edge lies
    /// `outside`.
    pub fn shifted_views(
        self,
        size: &[i64],
        sliding: &Sliding,
        outside: f64,
    ) -> Result<Vec<Self>, Finding> {
        let b = self.b;
        let window = sliding.window(size, &self.spatial_dims())?;
        let (padded, window) = self.padded_for(&window, outside);
        if size
            .iter()
            .try_fold(1i64, |count, &size| count.checked_mul(size))
            .is_none_or(|count| count > 4096)
        {
            return Err(Finding::unsupported("the window has over 4096 elements"));
        }
        let axes = (2..2 + size.len() as i64).collect_vec();
        let view = |starts: Vec<i64>| {
            let end = |(axis, start): (usize, &i64)| {
                let end = start + 1 - window.reach(axis);
                if end < 0 { end } else { i64::MAX }
            };
            padded.slice_axes(
                &axes,
                b.ints(&starts),
                b.ints(&starts.iter().enumerate().map(end).collect_vec()),
                b.ints(&window.strides),
            )
        };
        let offsets = size
            .iter()
            .zip(&window.dilations)
            .map(|(&size, &dilation)| (0..size).map(move |at| at * dilation));
        Ok(offsets.multi_cartesian_product().map(view).collect())
    }
}
