//! Ops that rank, search or count elements.

use unmoor_graph::DType;
use unmoor_model::Expr;
use unmoor_model::ops::{Op, Reduction, Unary};

use crate::Result;
use crate::call::Call;
use crate::data::Outputs;
use crate::rule::{Rule::*, Table};

pub const RULES: Table = &[
    ("TopK TopKV2", Multiple(top_k)),
    ("NthElement", Single(nth_element)),
    ("InTopK InTopKV2", Single(in_top_k)),
    ("LowerBound UpperBound", Single(search_sorted)),
    ("Unique UniqueWithCounts", Multiple(unique)),
    ("ListDiff", Multiple(difference)),
    ("Bincount DenseBincount", Single(bincount)),
    ("HistogramFixedWidth", Single(histogram)),
];

/// `k` is an attribute in the first version of an op, and an input in the second.
fn k<'b>(call: &Call<'_, 'b>, position: usize) -> Result<Expr<'b>> {
    if call.op().ends_with("V2") {
        call.input(position)
    } else {
        Ok(call.builder().int(call.int("k", 0)))
    }
}

fn top_k<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    call.ignore(&["sorted"]);
    let [values, indices] = call.input(0)?.top(k(call, 1)?, true);
    let indices = indices.cast(call.dtype("index_type", DType::I32)?);
    Ok(Outputs::named(&[("values", values), ("indices", indices)]))
}

fn nth_element<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [x, n] = call.first()?;
    let [values, _] = x.top(n + 1, call.flag("reverse", false));
    Ok(values.at(-1, -1))
}

fn in_top_k<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [scores, targets] = call.first()?;
    let k = k(call, 2)?.long();
    let targets = targets.long();
    let last = scores.size(1) - 1;
    let own_score = scores.gather_elements(targets.clamp(0, last).unsqueeze(&[1]), 1);
    let is_finite = !(scores.unary(Unary::IsNan) | scores.unary(Unary::IsInf)).sum(1);
    let better_count = scores.greater(own_score).long().sum(1);
    Ok(better_count.less(k) & is_finite & targets.greater_equal(0) & targets.less_equal(last))
}

fn search_sorted<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let sorted = call.input(0)?.unsqueeze(&[1]);
    let values = call.input(1)?.unsqueeze(&[2]);
    let is_before = match call.op() {
        "LowerBound" => sorted.less(values),
        _ => sorted.less_equal(values),
    };
    Ok(is_before.cast(call.dtype("out_type", DType::I32)?).sum(2))
}

fn unique<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let [values, _, inverse, counts] = call.builder().emit_n(Op::Unique, &[call.input(0)?]);
    let dtype = call.dtype("out_idx", DType::I32)?;
    let mut outputs = vec![("y", values), ("idx", inverse.cast(dtype))];
    if call.op() == "UniqueWithCounts" {
        outputs.push(("count", counts.cast(dtype)));
    }
    Ok(Outputs::named(&outputs))
}

fn difference<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let [x, removed] = call.first()?;
    let is_removed = x.unsqueeze(&[1]).equal(removed).sum(1);
    let kept = (!is_removed).true_positions();
    let values = x.gather(kept, 0);
    let indices = kept.cast(call.dtype("out_idx", DType::I32)?);
    Ok(Outputs::named(&[("out", values), ("idx", indices)]))
}

fn bincount<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let b = call.builder();
    let [values, size, weights] = call.first()?;
    let has_rows = call.op() == "DenseBincount" && values.known_rank()? == 2;
    let size = size.sole().long();
    let rows = if has_rows { values.size(0) } else { b.int(1) };
    // Each row has one more bin, for the values that are too large.
    let mut bins = values.long().min(size);
    if has_rows {
        bins = bins + (rows.range() * (size + 1)).unsqueeze(&[1]);
    }
    let bins = bins.flatten();
    // No weights means ones.
    let one = b.scalar(weights.dtype(), 1.0);
    let weights = weights
        .flatten()
        .pad_axis(0, 0, bins.size(0) - weights.count(), Some(one));
    let zeros = b.filled(weights.dtype(), 0.0, b.sizes(&[rows * (size + 1)]));
    let sums = zeros.scatter(bins, weights, Some(Reduction::Sum));
    let mut counts = sums.reshape_as(&[rows, size + 1]).slice(1, 0, size);
    if call.flag("binary_output", false) {
        counts = counts.min(1);
    }
    if has_rows {
        Ok(counts)
    } else {
        Ok(counts.squeeze(&[0]))
    }
}

fn histogram<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let b = call.builder();
    let [values, range, bin_count] = call.first()?;
    let dtype = call.dtype("dtype", DType::I32)?;
    let values = values.flatten();
    let low = range.at(0, 0);
    let bin_count = bin_count.sole().long();
    let width = (range.at(1, 0) - low).cast(DType::F64) / bin_count.cast(DType::F64);
    let positions = (values.max(low) - low).cast(DType::F64) / width;
    let bins = positions.min((bin_count - 1).cast(DType::F64)).long();
    let zeros = b.filled(dtype, 0.0, b.sizes(&[bin_count]));
    let ones = bins.filled_like(1.0).cast(dtype);
    Ok(zeros.scatter(bins, ones, Some(Reduction::Sum)))
}
