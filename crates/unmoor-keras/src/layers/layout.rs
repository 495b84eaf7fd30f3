//! Where images have their channels, and how a window slides over them.

use unmoor_model::{Expr, Padding, Sliding};

use super::Call;
use crate::Result;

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
            axes: c.layer.spatial_axes().unwrap_or(2),
            is_first,
        })
    }

    /// The spatial axes of a batch of images.
    pub fn spatial(self) -> Vec<i64> {
        let first = 1 + i64::from(self.is_first);
        (first..).take(self.axes).collect()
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

/// A window that moves by one, and has no gaps.
pub fn densely(axes: usize, padding: Padding) -> Sliding {
    Sliding {
        strides: vec![1; axes],
        dilations: vec![1; axes],
        padding,
    }
}
