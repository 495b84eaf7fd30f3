//! Shapes, and moving elements.

use itertools::Itertools;
use unmoor_graph::{DType, Dim};
use unmoor_model::Expr;
use unmoor_model::ops::Border;

use super::lowering::{Held, Lowered, Lowering, narrow};
use super::unwritable;

/// StridedSlice has masks of 32 bits.
const MAX_SLICED: usize = 31;

impl<'b> Lowering<'b> {
    pub(super) fn shape(&mut self, x: Expr<'b>) -> Expr<'b> {
        let Held { wire, order } = self.held(x);
        let stored = self.lift_wire(wire);
        let sizes = self.op("Shape", &[stored], attrs![out_type = DType::I64]);
        let axes = order.map(|order| {
            self.b
                .ints(&order.iter().map(|&axis| axis as i64).collect_vec())
        });
        axes.map_or(sizes, |axes| self.gather(sizes, axes, 0))
    }

    pub(super) fn reshape(
        &mut self,
        x: Expr<'b>,
        shape: Expr<'b>,
        copy: bool,
    ) -> Lowered<Expr<'b>> {
        let shape = match shape.fact().ints() {
            _ if !copy => shape,
            Some(sizes) => {
                let is_sole_unknown = sizes.iter().filter(|&&size| size <= 0).count() == 1;
                let size = |(axis, size): (i64, i64)| match size {
                    0 if is_sole_unknown => self.b.int(-1),
                    0 => x.size(axis),
                    _ => self.b.int(size),
                };
                self.b.sizes(&(0..).zip(sizes).map(size).collect_vec())
            }
            None => {
                return Err(unwritable(
                    "this reshape keeps some sizes of its input, which TensorFlow can do only if \
                     the new shape is a constant",
                ));
            }
        };
        Ok(self.op("Reshape", &[x, narrow(shape)], attrs![]))
    }

    pub(super) fn unsqueeze(&mut self, x: Expr<'b>, axes: &[i64]) -> Expr<'b> {
        // From the ends inwards, so that each axis stays where it was put.
        let axes = axes.iter().sorted_by_key(|&&axis| (axis < 0, axis.abs()));
        axes.fold(x, |x, &axis| {
            self.op("ExpandDims", &[x, self.int(axis)], attrs![])
        })
    }

    pub(super) fn broadcast(&mut self, x: Expr<'b>, shape: Expr<'b>) -> Expr<'b> {
        if x.rank() == Some(0) {
            return self.op("Fill", &[narrow(shape), x], attrs![]);
        }
        // BroadcastTo alone would not let a size of one in the shape give way.
        let shape = self.op(
            "BroadcastArgs",
            &[narrow(x.shape()), narrow(shape)],
            attrs![],
        );
        self.op("BroadcastTo", &[x, shape], attrs![])
    }

    pub(super) fn split(&mut self, x: &[Expr<'b>], axis: i64, parts: usize) -> Vec<Expr<'b>> {
        let axis = self.int(axis);
        let attr = attrs![num_split = parts as i64];
        if x[1].is_absent() {
            self.op_n("Split", &[axis, x[0]], attr, parts)
        } else {
            self.op_n("SplitV", &[x[0], x[1], axis], attr, parts)
        }
    }

    pub(super) fn slice(
        &mut self,
        x: &[Expr<'b>],
        axes: &[i64],
        result: Expr<'b>,
    ) -> Lowered<Expr<'b>> {
        let b = self.b;
        if result.reversal().is_some() {
            return Ok(self.op("ReverseV2", &[x[0], narrow(b.ints(axes))], attrs![]));
        }
        // Going backwards from before the first element takes that element, where TensorFlow takes
        // none.
        let starts = if x[3].is_size() || x[1].is_size() {
            x[1]
        } else {
            x[1].max(-b.sizes(&axes.iter().map(|&axis| x[0].size(axis)).collect_vec()))
        };
        // The axes from the start, then an ellipsis, then the axes from the end.
        let least = axes.iter().copied().fold(0, i64::min);
        let greatest = axes.iter().copied().fold(-1, i64::max);
        let slots = (0..=greatest)
            .map(Some)
            .chain((least < 0).then_some(None))
            .chain((least..0).map(Some));
        let slots = slots.take(MAX_SLICED + 1).collect_vec();
        if slots.len() > MAX_SLICED {
            return Err(unwritable("TensorFlow cannot slice so many axes"));
        }
        let source = |slot: &Option<i64>| axes.iter().position(|axis| Some(*axis) == *slot);
        let sources = b.ints(
            &slots
                .iter()
                .map(|slot| source(slot).unwrap_or(axes.len()) as i64)
                .collect_vec(),
        );
        let spread =
            |bounds: Expr<'b>, rest: i64| b.sizes(&[bounds, b.int(rest)]).gather(sources, 0);
        let mask = |test: &dyn Fn(&Option<i64>) -> bool| {
            slots.iter().positions(test).map(|at| 1 << at).sum::<i64>()
        };
        let is_whole = |slot: &Option<i64>| slot.is_some() && source(slot).is_none();
        let ends = match x[2].fact().elements() {
            Some(ends) if x[3].is_size() => ends,
            _ => Vec::new(),
        };
        let is_open = |slot: &Option<i64>| {
            source(slot).is_some_and(|at| ends.get(at) == Some(&Some(Dim::Known(i64::MAX))))
        };
        let attr = attrs![
            begin_mask = mask(&is_whole),
            end_mask = mask(&is_whole) | mask(&is_open),
            ellipsis_mask = mask(&Option::is_none)
        ];
        Ok(self.op(
            "StridedSlice",
            &[x[0], spread(starts, 0), spread(x[2], 0), spread(x[3], 1)],
            attr,
        ))
    }

    pub(super) fn pad(&mut self, x: &[Expr<'b>], border: Border) -> Expr<'b> {
        let amounts = narrow(x[1].reshape_to(&[2, -1]).transpose(&[1, 0]));
        match border {
            Border::Reflect => self.op("MirrorPad", &[x[0], amounts], attrs![mode = "REFLECT"]),
            Border::Constant if x[2].is_absent() => self.op("Pad", &[x[0], amounts], attrs![]),
            Border::Constant => self.op("PadV2", &[x[0], amounts, x[2]], attrs![]),
        }
    }
}
