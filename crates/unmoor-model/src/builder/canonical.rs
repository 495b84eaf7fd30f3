//! The simplest form of one op. Each rule looks at most a step or two back, at values that are
//! simple already.

use itertools::Itertools;
use unmoor_graph::{DType, Dim, Fact, Kind, Tensor};

use super::expr::quantised;
use crate::Expr;
use crate::ops::{Binary, Op, Reduction, Unary};

/// A simpler value that equals the op's sole output.
pub(super) fn simpler<'b>(op: &Op, x: &[Expr<'b>], outputs: &[Fact]) -> Option<Expr<'b>> {
    let ([result], [first, ..]) = (outputs, x) else {
        return None;
    };
    let first = *first;
    let keeps_shape = result.shape.is_some() && result.shape == first.fact().shape;
    if let Some(empty) = empty_tensor(result) {
        return Some(first.builder().constant(empty));
    }
    let own_rule = match op {
        Op::Reshape { .. } | Op::Broadcast | Op::Tile | Op::Split { .. } if keeps_shape => {
            Some(first)
        }
        Op::Squeeze(axes) | Op::Unsqueeze(axes) | Op::Slice(axes) if axes.is_empty() => Some(first),
        Op::Pad(_) if x[1].is_all(0.0) => Some(first),
        Op::Slice(_) if keeps_shape && x[3].is_all(1.0) => Some(first),
        Op::Reduce { .. } if reduces_nothing(first, x[1]) => Some(first),
        _ if op.is_reshape() => {
            quantised::rearranged(op, x, result).or_else(|| reshape(op, x, result))
        }
        Op::Transpose(order) => {
            transpose(first, order).or_else(|| quantised::rearranged(op, x, result))
        }
        Op::Quantise(grid) => quantised::undone(*grid, x),
        Op::Cast(dtype) => cast(first, *dtype),
        Op::Concat(axis) => concat(x, *axis),
        Op::Unary(Unary::Not) => first.unary_of(Unary::Not),
        Op::Binary(kind) => {
            binary(*kind, x[0], x[1], result).or_else(|| drop_broadcast(op, x, result))
        }
        Op::Select => select(x, result).or_else(|| drop_broadcast(op, x, result)),
        Op::Shape => shape(first),
        Op::Slice(_) => reversed_twice(op, x),
        Op::Gather(axis) => gather(first, x[1], *axis, result),
        _ => super::lists::simpler(op, x),
    };
    own_rule.or_else(|| in_int64(op, x, result))
}

/// The constant that a result is, if it is known to have no elements.
fn empty_tensor(result: &Fact) -> Option<Tensor> {
    let shape = result.known_shape()?;
    if result.kind != Kind::Tensor || !shape.contains(&0) {
        return None;
    }
    let shape = shape.into_iter().map(|size| size as usize).collect_vec();
    Some(Tensor::zeros(result.dtype, &shape))
}

fn reduces_nothing(x: Expr, axes: Expr) -> bool {
    x.rank() == Some(0) || !axes.is_absent() && axes.dim(0) == Some(Dim::Known(0))
}

fn reversed_twice<'b>(op: &Op, x: &[Expr<'b>]) -> Option<Expr<'b>> {
    let (original, _) = x[0].reversal()?;
    let earlier = x[0].def()?;
    (earlier.node.op == *op && earlier.inputs()[1..] == x[1..]).then_some(original)
}

/// A shape that does not need its tensor, so that nothing is computed for its shape alone.
fn shape(x: Expr) -> Option<Expr> {
    let b = x.builder();
    let op = x.op()?;
    let size = |dim: Dim| match dim.known() {
        Some(size) => Some(b.int(size)),
        None => b
            .input_with(dim)
            .map(|(input, axis)| input.size(axis as i64)),
    };
    let sizes: Option<Vec<_>> = x.dims()?.into_iter().map(size).collect();
    if let Some(sizes) = sizes {
        return Some(b.sizes(&sizes));
    }
    let Op::Transpose(order) = op else {
        return None;
    };
    let axes = order.iter().map(|&axis| axis as i64).collect_vec();
    Some(x.input(0).shape().gather(b.ints(&axes), 0))
}

/// Whether a value is made of sizes, which fit 32 bits as well as 64.
fn holds_sizes(fact: &Fact) -> bool {
    fact.sizes
        .as_ref()
        .is_some_and(|sizes| sizes.iter().all(Option::is_some))
}

fn transpose<'b>(x: Expr<'b>, order: &[usize]) -> Option<Expr<'b>> {
    match x.op() {
        _ if order.is_sorted() && x.rank().is_some() => Some(x),
        Some(Op::Transpose(first)) => Some(
            x.input(0)
                .transpose(&order.iter().map(|&axis| first[axis]).collect_vec()),
        ),
        _ => None,
    }
}

fn cast(x: Expr, dtype: DType) -> Option<Expr> {
    if x.dtype() == dtype {
        return Some(x);
    }
    let source = x.operand_if(|op| matches!(op, Op::Cast(_)))?;
    let lossless = source.dtype().fits_in(x.dtype()) || holds_sizes(&x.fact());
    (lossless && dtype != DType::Str).then(|| source.cast(dtype))
}

fn concat<'b>(x: &[Expr<'b>], axis: i64) -> Option<Expr<'b>> {
    let mut filled = x
        .iter()
        .copied()
        .filter(|part| part.dim(axis) != Some(Dim::Known(0)))
        .collect_vec();
    let is_fixed_sizes = |part: Expr| {
        part.constant().is_some() && part.dtype() == DType::I64 && part.rank() == Some(1)
    };
    let join_sizes = |a: Expr<'b>, c: Expr<'b>| {
        if x.len() > 2 && is_fixed_sizes(a) && is_fixed_sizes(c) {
            Ok(a.builder().concat(&[a, c], 0))
        } else {
            Err((a, c))
        }
    };
    filled = filled.into_iter().coalesce(join_sizes).collect();
    match (x, &filled[..]) {
        ([only], _) | (_, [only]) | ([only, ..], []) => Some(*only),
        _ => (filled.len() < x.len()).then(|| x[0].builder().concat(&filled, axis)),
    }
}

/// A constant that turns `from` into `to`: 0 copies a size and -1 takes what is left.
fn fixed_target(from: Expr, to: &[Dim]) -> Option<(Vec<i64>, bool)> {
    let spell = |(at, &dim): (usize, &Dim)| match dim {
        Dim::Known(size) => size,
        _ if from.dim(at as i64) == Some(dim) => 0,
        _ => -1,
    };
    let target = to.iter().enumerate().map(spell).collect_vec();
    let copied = to
        .iter()
        .zip(&target)
        .filter(|(dim, size)| dim.known().is_none() && **size == 0)
        .collect_vec();
    // What is left is undefined if the rest is empty, as the result of a search often is.
    let may_be_empty = copied
        .iter()
        .any(|(dim, _)| from.builder().input_with(**dim).is_none());
    let possible = match target.iter().filter(|&&size| size == -1).count() {
        _ if to.contains(&Dim::Known(0)) => to.iter().all(|dim| dim.known().is_some()),
        0 => true,
        open => open == 1 && !may_be_empty,
    };
    let copy = !to.contains(&Dim::Known(0));
    possible.then_some((target, copy))
}

fn reshape<'b>(op: &Op, x: &[Expr<'b>], result: &Fact) -> Option<Expr<'b>> {
    let b = x[0].builder();
    let to = result.shape.as_ref()?;
    let earlier = x[0].operand_if(Op::is_reshape);
    let to_fixed = |from: Expr<'b>| {
        let (target, copy) = fixed_target(from, to)?;
        let inputs = [from, b.ints(&target)];
        (inputs != x || *op != Op::Reshape { copy }).then(|| b.emit(Op::Reshape { copy }, &inputs))
    };
    match (op, earlier) {
        (_, Some(earlier)) if earlier.fact().shape == result.shape => Some(earlier),
        // Only where all stays known: a size that -1 finds again might otherwise lose its name.
        (_, Some(earlier))
            if earlier.rank().is_some()
                && to.iter().filter(|d| d.known().is_none()).count() <= 1 =>
        {
            to_fixed(earlier)
        }
        (Op::Reshape { copy: false }, Some(earlier)) if x[1].constant().is_none() => {
            Some(b.emit(op.clone(), &[earlier, x[1]]))
        }
        (Op::Reshape { copy: false }, _) => to_fixed(x[0]),
        (Op::Unsqueeze(_), _)
            if to.len() == 1
                && x[0].op() == Some(Op::Gather(0))
                && x[0].input(1).constant().is_some() =>
        {
            Some(x[0].input(0).gather(x[0].input(1).unsqueeze(&[0]), 0))
        }
        _ => None,
    }
}

fn binary<'b>(kind: Binary, a: Expr<'b>, c: Expr<'b>, result: &Fact) -> Option<Expr<'b>> {
    let (neutral, either_side) = match kind {
        Binary::Min | Binary::Max | Binary::And | Binary::Or if a == c => return Some(a),
        Binary::Equal | Binary::Less | Binary::LessEqual => {
            return compare_sizes(kind, a, c, result);
        }
        Binary::Add | Binary::Or | Binary::Xor => (0.0, true),
        Binary::Mul | Binary::And => (1.0, true),
        Binary::Sub => (0.0, false),
        Binary::Pow if c.number() == Some(2.0) && c.rank() == Some(0) => return Some(a * a),
        Binary::Div | Binary::Pow => (1.0, false),
        _ => return None,
    };
    let survives =
        |kept: Expr, other: Expr| other.is_all(neutral) && has_shape(kept, other, result);
    if survives(a, c) {
        Some(a)
    } else if either_side && survives(c, a) {
        Some(c)
    } else {
        None
    }
}

/// Whether `kept` has the shape of the result without being broadcast against `other`.
fn has_shape(kept: Expr, other: Expr, result: &Fact) -> bool {
    other.rank() == Some(0) || result.shape.is_some() && kept.fact().shape == result.shape
}

fn compare_sizes<'b>(kind: Binary, a: Expr<'b>, c: Expr<'b>, result: &Fact) -> Option<Expr<'b>> {
    let truth = match (kind, a.fact().element()?, c.fact().element()?) {
        (_, a, c) if a == c => kind != Binary::Less,
        (Binary::LessEqual, Dim::Known(..=0), Dim::Symbol(_))
        | (Binary::Less, Dim::Known(..0), Dim::Symbol(_)) => true,
        (Binary::Less, Dim::Symbol(_), Dim::Known(..=0))
        | (Binary::Equal, Dim::Symbol(_), Dim::Known(..0)) => false,
        _ => return None,
    };
    let truth = Tensor::from_ints(DType::Bool, [truth]).reshape(&vec![1; result.rank()?]);
    Some(a.builder().constant(truth))
}

fn select<'b>(x: &[Expr<'b>], result: &Fact) -> Option<Expr<'b>> {
    if let Some(opposite) = x[0].unary_of(Unary::Not) {
        return Some(opposite.select(x[2], x[1]));
    }
    let (taken, other) = if x[0].is_all(1.0) {
        (x[1], x[2])
    } else {
        (x[2], x[1])
    };
    let is_decided = x[1] == x[2] || x[0].is_all(1.0) || x[0].is_all(0.0);
    (is_decided && has_shape(taken, x[0], result) && has_shape(taken, other, result))
        .then_some(taken)
}

/// Drops a repetition that the op's own broadcasting makes needless.
fn drop_broadcast<'b>(op: &Op, x: &[Expr<'b>], result: &Fact) -> Option<Expr<'b>> {
    let (at, compact) = x.iter().enumerate().find_map(|(at, operand)| {
        let compact = operand.operand_if(|op| matches!(op, Op::Broadcast | Op::Tile))?;
        let small = compact.dims()?;
        let large = operand.dims()?;
        let only_broadcasts = small
            .iter()
            .rev()
            .zip(large.iter().rev())
            .all(|(s, l)| *s == Dim::ONE || s == l);
        let covered = x
            .iter()
            .any(|other| other != operand && other.fact().shape == result.shape);
        (only_broadcasts && covered && result.shape.is_some()).then_some((at, compact))
    })?;
    let mut inputs = x.to_vec();
    inputs[at] = compact;
    Some(compact.builder().emit(op.clone(), &inputs))
}

fn gather<'b>(x: Expr<'b>, indices: Expr<'b>, axis: i64, result: &Fact) -> Option<Expr<'b>> {
    let b = x.builder();
    if indices.counts_up() && indices.dim(0) == x.dim(axis) {
        return Some(x);
    }
    // A size is read from the input that has it.
    if result.sizes.is_some()
        && let Some(size) = result.element()
        && let Some((input, axis)) = b.input_with(size)
    {
        let index = b.ints(&[axis as i64]).reshape_to(&vec![1; result.rank()?]);
        let is_already = x.op() == Some(Op::Shape) && x.input(0) == input && indices == index;
        return (!is_already).then(|| input.shape().gather(index, 0).cast(result.dtype));
    }
    let picked = indices.fact().ints()?;
    match x.op()? {
        Op::Unsqueeze(axes)
            if axes == [axis] && indices.rank() == Some(0) && matches!(picked[0], 0 | -1) =>
        {
            Some(x.input(0))
        }
        Op::Gather(0)
            if axis == 0
                && x.rank() == Some(1)
                && x.input(1).constant().is_some()
                && x.input(1).rank() == Some(1) =>
        {
            Some(x.input(0).gather(x.input(1).gather(indices, 0), 0))
        }
        _ => None,
    }
}

/// TensorFlow does arithmetic on shapes in int32 and ONNX needs the result in int64. Doing it in
/// int64 throughout lets the casts meet and cancel.
fn in_int64<'b>(op: &Op, x: &[Expr<'b>], result: &Fact) -> Option<Expr<'b>> {
    let data = match op {
        _ if result.dtype != DType::I32 || !holds_sizes(result) => return None,
        Op::Concat(_) | Op::Binary(_) => x.len(),
        Op::Gather(_)
        | Op::Slice(_)
        | Op::Reduce {
            kind: Reduction::Prod,
            ..
        } => 1,
        _ if op.is_reshape() => 1,
        _ => return None,
    };
    let is_narrowed = |x: &Expr| x.op() == Some(Op::Cast(DType::I32)) && holds_sizes(&x.fact());
    if !x[..data]
        .iter()
        .all(|x| is_narrowed(x) || x.constant().is_some())
    {
        return None;
    }
    let mut inputs = x.to_vec();
    for input in &mut inputs[..data] {
        *input = input.long();
    }
    Some(x[0].builder().emit(op.clone(), &inputs).cast(DType::I32))
}
