//! Decoding the output of a network that was trained with CTC.

use unmoor_model::ops::Reduction;

use crate::Result;
use crate::call::Call;
use crate::data::Outputs;
use crate::rule::{Rule::*, Table};

pub const RULES: Table = &[("CTCGreedyDecoder", Multiple(decode_greedily))];

fn decode_greedily<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let b = call.builder();
    let [logits, lengths] = call.first()?;
    let logits = logits.transpose(&[1, 0, 2]);
    let labels = logits.argmax(2);
    let is_in_sequence = logits.positions(1).less(lengths.long().unsqueeze(&[1]));
    let blank = match call.small("blank_index", -1) {
        from_end @ ..0 => logits.size(2) + from_end,
        index => b.int(index),
    };
    let mut is_kept = is_in_sequence & !labels.equal(blank);
    if call.flag("merge_repeated", false) {
        let previous = labels.pad_axis(1, 1, 0, Some(b.int(-1))).slice(1, 0, -1);
        is_kept = is_kept & !labels.equal(previous);
    }

    let found = is_kept.true_indices();
    let counts = is_kept.long();
    let longest = (counts.sum(1) - 1).count_through();
    let rows = found.at(0, 1);
    let columns = counts.cumsum(1, true).gather_nd(found, 0);
    let indices = b.stack(&[rows, columns], 1);
    let values = labels.gather_nd(found, 0);
    let shape = b.sizes(&[logits.size(0), longest]);
    let best = is_in_sequence.select(logits.reduce(Reduction::Max, &[2], false), 0);
    Ok(Outputs::named(&[
        ("decoded_indices", indices),
        ("decoded_values", values),
        ("decoded_shape", shape),
        ("log_probability", -best.reduce(Reduction::Sum, &[1], true)),
    ]))
}
