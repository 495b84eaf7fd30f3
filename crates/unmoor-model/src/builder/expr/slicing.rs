//! Python's subscripts.

use itertools::Itertools;
use unmoor_graph::Dim;

use super::Expr;
use crate::Finding;

/// The most entries between one pair of brackets.
const MAX_ENTRIES: usize = 128;

/// One entry between the brackets. Its values are integer scalars.
#[derive(Clone, Copy)]
pub enum Subscript<'b> {
    /// `...`
    Ellipsis,
    /// `None`
    NewAxis,
    /// `i`
    Index(Expr<'b>),
    /// `start:end:step`
    Range(Option<Expr<'b>>, Option<Expr<'b>>, Expr<'b>),
}

impl<'b> Subscript<'b> {
    /// The entries of a StridedSlice, from its begin, end and strides of `count` elements, and its
    /// begin, end, ellipsis, new-axis and shrink masks.
    pub fn of_masks(bounds: [Expr<'b>; 3], count: i64, masks: [i64; 5]) -> Vec<Self> {
        let entry = |at: i64| {
            let [begin, end, step] = bounds.map(|bounds| bounds.long().at(at, 0));
            match masks.map(|mask| mask >> at & 1 == 1) {
                [_, _, true, ..] => Self::Ellipsis,
                [.., true, _] => Self::NewAxis,
                [.., true] => Self::Index(begin),
                [no_begin, no_end, ..] => {
                    Self::Range((!no_begin).then_some(begin), (!no_end).then_some(end), step)
                }
            }
        };
        (0..count.min(63)).map(entry).collect()
    }
}

impl<'b> Expr<'b> {
    /// `self[entries]`.
    pub fn subscript(self, entries: &[Subscript<'b>]) -> Self {
        let b = self.b;
        if entries.len() > MAX_ENTRIES {
            return b.refuse(Finding::invalid(format!(
                "the subscript has over {MAX_ENTRIES} entries"
            )));
        }
        // An entry's axis among those that count. After an ellipsis it counts from the end.
        let axis = |at: usize, counts: fn(&&Subscript) -> bool| {
            let (before, rest) = entries.split_at(at);
            if before.iter().any(|e| matches!(e, Subscript::Ellipsis)) {
                -(rest.iter().filter(counts).count() as i64)
            } else {
                before.iter().filter(counts).count() as i64
            }
        };
        let mut ranges = Vec::new();
        let mut indices = Vec::new();
        let mut new_axes = Vec::new();
        for (at, entry) in entries.iter().enumerate() {
            let input_axis = axis(at, |entry| !matches!(entry, Subscript::NewAxis));
            match *entry {
                Subscript::Ellipsis => {}
                Subscript::NewAxis => {
                    new_axes.push(axis(at, |entry| !matches!(entry, Subscript::Index(_))))
                }
                Subscript::Index(index) => indices.push((input_axis, index)),
                Subscript::Range(start, end, step) => {
                    let (start, end) = range(
                        self.size(input_axis),
                        start.map(Self::long),
                        end.map(Self::long),
                        step.long(),
                    );
                    let is_whole = step.is_all(1.0) && start.is_all(0.0) && end == b.int(i64::MAX);
                    if !is_whole {
                        ranges.push((input_axis, start, end, step));
                    }
                }
            }
        }
        let (axes, starts, ends, steps): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
            ranges.into_iter().multiunzip();
        let sliced = self.slice_axes(&axes, b.sizes(&starts), b.sizes(&ends), b.sizes(&steps));
        // Innermost first, so that dropping an axis moves none that is still to go.
        indices.sort_by_key(|&(axis, _)| -axis.abs());
        indices
            .into_iter()
            .fold(sliced, |x, (axis, index)| x.gather(index, axis))
            .unsqueeze(&new_axes)
    }
}

/// The bounds that make ONNX slice as Python does.
fn range<'b>(
    size: Expr<'b>,
    start: Option<Expr<'b>>,
    end: Option<Expr<'b>>,
    step: Expr<'b>,
) -> (Expr<'b>, Expr<'b>) {
    let b = size.builder();
    let forward = step.greater(0);
    let open_end = forward.select(b.int(i64::MAX), i64::MIN);
    // Going backward, onnxruntime reads a huge end as an open one.
    let end = end.map_or(open_end, |end| forward.select(end, end.min(size)));
    match start {
        None => (forward.select(b.int(0), -1), end),
        Some(start)
            if matches!(
                start.fact().element(),
                Some(Dim::Known(-1..) | Dim::Symbol(_))
            ) =>
        {
            (start, end)
        }
        // Going backward from before the first element takes nothing, where ONNX would take that
        // element.
        Some(start) => (
            start,
            (forward | (start + size).greater_equal(0)).select(end, 0),
        ),
    }
}
