//! Non-maximum suppression, and greedy CTC decoding.

use unmoor_graph::DType;
use unmoor_model::Expr;
use unmoor_model::ops::{Op, Reduction};

use crate::import::{Call, Outputs, Result};

rules! {
    "NonMaxSuppression" => |op| {
        let overlap = op.b.scalar(DType::F32, op.float("iou_threshold", 0.5).into());
        Suppression::of(op, overlap, op.b.absent())?.hard().cast(DType::I32)
    },
    "NonMaxSuppressionV2" => |op| Suppression::of(op, op.input(3)?, op.b.absent())?.hard().cast(DType::I32),
    "NonMaxSuppressionV3" => |op| Suppression::of(op, op.input(3)?, op.input(4)?)?.hard().cast(DType::I32),
    "NonMaxSuppressionV4" => |op| {
        let kept = Suppression::of(op, op.input(3)?, op.input(4)?)?.hard().cast(DType::I32);
        [("selected_indices", padded(op, kept)?), ("valid_outputs", kept.size(0).cast(DType::I32))]
    },
    "NonMaxSuppressionV5" => |op| {
        let (task, sigma) = (Suppression::of(op, op.input(3)?, op.input(4)?)?, op.input(5)?.sole().cast(DType::F32));
        let kept = op.b.branch(sigma.greater(0), |is_soft| if is_soft { task.soft(sigma) } else { vec![task.hard(), task.scores.gather(task.hard(), 0)] });
        let (indices, scores) = (padded(op, kept[0].cast(DType::I32))?, padded(op, kept[1].cast(op.input(1)?.dtype()))?);
        [("selected_indices", indices), ("selected_scores", scores), ("valid_outputs", kept[0].size(0).cast(DType::I32))]
    },
    "CombinedNonMaxSuppression" => |op| combined(op)?,
    "CTCGreedyDecoder" => |op| greedy_decode(op)?,
}

fn padded<'b>(op: &Call<'_, '_, 'b>, kept: Expr<'b>) -> Result<Expr<'b>> {
    Ok(if op.flag("pad_to_max_output_size", false) {
        kept.fit_axis(0, op.input(2)?.sole())
    } else {
        kept
    })
}

/// One class of one image.
struct Suppression<'b> {
    boxes: Expr<'b>,
    scores: Expr<'b>,
    most: Expr<'b>,
    overlap: Expr<'b>,
    least_score: Expr<'b>,
}

/// The (image, class, box) rows that survive.
fn survivors<'b>(boxes: Expr<'b>, scores: Expr<'b>, settings: [Expr<'b>; 3]) -> Expr<'b> {
    let [most, overlap, least_score] = settings.map(|setting| {
        if setting.is_absent() {
            setting
        } else {
            setting.reshape_to(&[1])
        }
    });
    boxes.builder().emit(
        Op::NonMaxSuppression,
        &[boxes, scores, most.long(), overlap, least_score],
    )
}

impl<'b> Suppression<'b> {
    fn of(op: &Call<'_, '_, 'b>, overlap: Expr<'b>, least_score: Expr<'b>) -> Result<Self> {
        let [boxes, scores, most] = op.first()?;
        let [boxes, scores, overlap, least_score] = [
            boxes.with_rank(2),
            scores.with_rank(1),
            overlap,
            least_score,
        ]
        .map(|x| if x.is_absent() { x } else { x.cast(DType::F32) });
        Ok(Self {
            boxes,
            scores,
            most: most.sole().long(),
            overlap,
            least_score,
        })
    }

    fn hard(&self) -> Expr<'b> {
        survivors(
            self.boxes.unsqueeze(&[0]),
            self.scores.unsqueeze(&[0, 1]),
            [self.most, self.overlap, self.least_score],
        )
        .at(2, 1)
    }

    /// The intersection over union of one box with each.
    fn overlaps(&self, index: Expr<'b>) -> Expr<'b> {
        let [first, second] = self.boxes.split_n(1);
        let (low, high) = (first.min(second), first.max(second));
        let area = |sides: Expr<'b>| sides.reduce(Reduction::Prod, &[1], false);
        let shared = area((high.min(high.gather(index, 0)) - low.max(low.gather(index, 0))).max(0));
        shared.greater(0).select(
            shared / (area(high - low) + area(high - low).gather(index, 0) - shared),
            0,
        )
    }

    /// Each box that is taken lowers the scores of those that it overlaps. Gives the indices and their scores.
    ///
    /// TensorFlow rescales a score only when it comes to the top. That matters for negative ones, which rise,
    /// so their factors wait in `pending`.
    fn soft(&self, sigma: Expr<'b>) -> Vec<Expr<'b>> {
        let (b, positions, least) = (
            sigma.builder(),
            self.scores.positions(0),
            self.least_score.sole(),
        );
        let goes_on = |scores: Expr<'b>, count: Expr<'b>| {
            scores.greater(least).sum(0) & count.less(self.most)
        };
        let initial = [self.scores, self.scores.filled_like(1.0), b.int(0)];
        let results = b.repeat(
            b.int(i64::MAX),
            goes_on(self.scores, initial[2]),
            &initial,
            |_, state| {
                let (scores, pending, best) = (state[0], state[1], state[0].argmax(0));
                let (is_best, score) = (positions.equal(best), scores.gather(best, 0));
                let is_taken = (score * pending.gather(best, 0)).equal(score);
                let overlaps = self.overlaps(best);
                let pending = is_taken.select(
                    pending * (-0.5 / sigma * overlaps * overlaps).exp(),
                    pending,
                );
                let is_due = is_best | scores.greater(0);
                let is_out = is_best & is_taken | scores.less_equal(least);
                let scores =
                    (!is_out).select(is_due.select(scores * pending, scores), f64::NEG_INFINITY);
                let count = state[2] + is_taken.long();
                vec![
                    goes_on(scores, count),
                    scores,
                    (!is_due).select(pending, 1),
                    count,
                    is_taken,
                    best,
                    score,
                ]
            },
        );
        results[4..]
            .iter()
            .map(|stack| stack.gather(results[3].true_positions(), 0))
            .collect()
    }
}

fn combined<'b>(op: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    let (b, [boxes, scores, most_per_class, most, overlap, least_score]) = (op.b, op.first()?);
    let (boxes, scores) = (
        boxes.with_rank(4).move_axis(2, 1),
        scores.with_rank(3).move_axis(2, 1),
    );
    let (images, classes, count) = (scores.size(0), scores.size(1), scores.size(2));
    let (most, settings) = (most.sole().long(), [most_per_class, overlap, least_score]);
    let most = if op.flag("pad_per_class", false) {
        most.min(most_per_class.sole().long() * classes)
    } else {
        most
    };
    // Where each class has boxes of its own, it is treated as an image of its own.
    let kept = if boxes.known_size(1) == Some(1) {
        let rows = survivors(boxes.squeeze(&[1]), scores, settings);
        (rows.at(0, 1) * classes + rows.at(1, 1)) * count + rows.at(2, 1)
    } else {
        let boxes = boxes
            .broadcast(b.sizes(&[images, classes, count, b.int(4)]))
            .reshape_as(&[images * classes, count, b.int(4)]);
        let rows = survivors(
            boxes,
            scores.reshape_as(&[images * classes, b.int(1), count]),
            settings,
        );
        rows.at(0, 1) * count + rows.at(2, 1)
    };
    let flat = scores.flatten();
    let candidates = flat
        .filled_like(f64::NEG_INFINITY)
        .scatter(kept, flat.gather(kept, 0), None)
        .reshape_as(&[images, classes * count]);
    let [best, positions] = candidates.top(most.min(classes * count), true);
    let (is_valid, class) = (best.greater(f64::NEG_INFINITY), positions / count);
    let picked = boxes.gather_nd(
        b.stack(&[class.min(boxes.size(1) - 1), positions % count], 2),
        1,
    );
    let picked = if op.flag("clip_boxes", true) {
        picked.clamp(0, 1)
    } else {
        picked
    };
    Ok([
        (
            "nmsed_boxes",
            is_valid.unsqueeze(&[2]).select(picked, 0).fit_axis(1, most),
        ),
        ("nmsed_scores", is_valid.select(best, 0).fit_axis(1, most)),
        (
            "nmsed_classes",
            is_valid.select(class.cast(DType::F32), 0).fit_axis(1, most),
        ),
        ("valid_detections", is_valid.cast(DType::I32).sum(1)),
    ]
    .into())
}

fn greedy_decode<'b>(op: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    let (b, logits, blank) = (
        op.b,
        op.input(0)?.transpose(&[1, 0, 2]),
        op.small("blank_index", -1),
    );
    let (labels, in_time) = (
        logits.argmax(2),
        logits
            .positions(1)
            .less(op.input(1)?.long().unsqueeze(&[1])),
    );
    let mut is_kept = in_time
        & !labels.equal(if blank < 0 {
            logits.size(2) + blank
        } else {
            b.int(blank)
        });
    if op.flag("merge_repeated", false) {
        is_kept =
            is_kept & !labels.equal(labels.pad_axis(1, 1, 0, Some(b.int(-1))).slice(1, 0, -1));
    }
    let (found, counts) = (is_kept.true_indices(), is_kept.long());
    let longest = (counts.sum(1) - 1).count_through();
    Ok([
        (
            "decoded_indices",
            b.stack(
                &[found.at(0, 1), counts.cumsum(1, true).gather_nd(found, 0)],
                1,
            ),
        ),
        ("decoded_values", labels.gather_nd(found, 0)),
        ("decoded_shape", b.sizes(&[logits.size(0), longest])),
        (
            "log_probability",
            -in_time
                .select(logits.reduce(Reduction::Max, &[2], false), 0)
                .reduce(Reduction::Sum, &[1], true),
        ),
    ]
    .into())
}
