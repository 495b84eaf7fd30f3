//! Non-maximum suppression.

use unmoor_graph::DType;
use unmoor_model::Expr;
use unmoor_model::ops::{Op, Reduction};

use crate::Result;
use crate::call::Call;
use crate::data::Outputs;
use crate::rule::{Rule::*, Table};

pub const RULES: Table = &[
    (
        "NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3",
        Single(suppress),
    ),
    ("NonMaxSuppressionV4", Multiple(suppress_and_count)),
    ("NonMaxSuppressionV5", Multiple(suppress_softly)),
    ("CombinedNonMaxSuppression", Multiple(suppress_each_class)),
];

fn suppress<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    Ok(Suppression::of(call)?.hard().cast(DType::I32))
}

fn suppress_and_count<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let kept = suppress(call)?;
    Ok(Outputs::named(&[
        ("selected_indices", padded(call, kept)?),
        ("valid_outputs", kept.size(0).cast(DType::I32)),
    ]))
}

fn suppress_softly<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let suppression = Suppression::of(call)?;
    let sigma = call.input(5)?.sole().cast(DType::F32);
    let kept = call.builder().branch(sigma.greater(0), |is_soft| {
        if is_soft {
            return suppression.soft(sigma);
        }
        let indices = suppression.hard();
        vec![indices, suppression.scores.gather(indices, 0)]
    });
    let indices = padded(call, kept[0].cast(DType::I32))?;
    let scores = padded(call, kept[1].cast(call.input(1)?.dtype()))?;
    Ok(Outputs::named(&[
        ("selected_indices", indices),
        ("selected_scores", scores),
        ("valid_outputs", kept[0].size(0).cast(DType::I32)),
    ]))
}

fn padded<'b>(call: &Call<'_, 'b>, kept: Expr<'b>) -> Result<Expr<'b>> {
    if call.flag("pad_to_max_output_size", false) {
        return Ok(kept.fit_axis(0, call.input(2)?.sole()));
    }
    Ok(kept)
}

/// The (image, class, box) rows that survive. `limits` are the most boxes for each class, the
/// greatest overlap and the least score, which may be absent.
fn survivors<'b>(boxes: Expr<'b>, scores: Expr<'b>, limits: [Expr<'b>; 3]) -> Expr<'b> {
    let as_vector = |limit: Expr<'b>| {
        if limit.is_absent() {
            limit
        } else {
            limit.reshape_to(&[1])
        }
    };
    let [max_count, max_overlap, min_score] = limits.map(as_vector);
    let inputs = [boxes, scores, max_count.long(), max_overlap, min_score];
    boxes.builder().emit(Op::NonMaxSuppression, &inputs)
}

/// One class of one image.
struct Suppression<'b> {
    boxes: Expr<'b>,
    scores: Expr<'b>,
    max_count: Expr<'b>,
    max_overlap: Expr<'b>,
    min_score: Expr<'b>,
}

impl<'b> Suppression<'b> {
    fn of(call: &Call<'_, 'b>) -> Result<Self> {
        let b = call.builder();
        let [boxes, scores, max_count] = call.first()?;
        let boxes = boxes.with_rank(2).cast(DType::F32);
        let scores = scores.with_rank(1).cast(DType::F32);
        // The second version of the op made the overlap an input, and the third added the score.
        let max_overlap = match call.op() {
            "NonMaxSuppression" => b.scalar(DType::F32, call.float("iou_threshold", 0.5).into()),
            _ => call.input(3)?.cast(DType::F32),
        };
        let min_score = match call.op() {
            "NonMaxSuppression" | "NonMaxSuppressionV2" => b.absent(),
            _ => call.input(4)?.cast(DType::F32),
        };
        Ok(Self {
            boxes,
            scores,
            max_count: max_count.sole().long(),
            max_overlap,
            min_score,
        })
    }

    /// The indices of the boxes that no better box overlaps too much.
    fn hard(&self) -> Expr<'b> {
        let boxes = self.boxes.unsqueeze(&[0]);
        let scores = self.scores.unsqueeze(&[0, 1]);
        let limits = [self.max_count, self.max_overlap, self.min_score];
        survivors(boxes, scores, limits).at(2, 1)
    }

    /// The intersection over union of one box with each.
    fn overlaps(&self, index: Expr<'b>) -> Expr<'b> {
        let area = |sides: Expr<'b>| sides.reduce(Reduction::Prod, &[1], false);
        let [corner, opposite] = self.boxes.split_n(1);
        let low = corner.min(opposite);
        let high = corner.max(opposite);
        let shared_sides = high.min(high.gather(index, 0)) - low.max(low.gather(index, 0));
        let intersection = area(shared_sides.max(0));
        let is_overlap = intersection.greater(0);
        let areas = area(high - low);
        let union = areas + areas.gather(index, 0) - intersection;
        is_overlap.select(intersection / union, 0)
    }

    /// Each box that is taken lowers the scores of those that it overlaps. Gives the indices and
    /// their scores.
    ///
    /// TensorFlow rescales a score only when it comes to the top. That matters for negative ones,
    /// which rise, so their factors wait in `pending`.
    fn soft(&self, sigma: Expr<'b>) -> Vec<Expr<'b>> {
        let b = sigma.builder();
        let positions = self.scores.positions(0);
        let min_score = self.min_score.sole();
        let goes_on = |scores: Expr<'b>, count: Expr<'b>| {
            scores.greater(min_score).sum(0) & count.less(self.max_count)
        };
        let visit_best = |_: Expr<'b>, carried: &[Expr<'b>]| {
            let [scores, pending, count] = [0, 1, 2].map(|index| carried[index]);
            let best = scores.argmax(0);
            let is_best = positions.equal(best);
            let score = scores.gather(best, 0);
            let is_taken = (score * pending.gather(best, 0)).equal(score);
            let overlaps = self.overlaps(best);
            let decay = (-0.5 / sigma * overlaps * overlaps).exp();
            let pending = is_taken.select(pending * decay, pending);
            let is_due = is_best | scores.greater(0);
            let stays = !(is_best & is_taken | scores.less_equal(min_score));
            let scores = stays.select(is_due.select(scores * pending, scores), f64::NEG_INFINITY);
            let count = count + is_taken.long();
            let is_unfinished = goes_on(scores, count);
            let pending = (!is_due).select(pending, 1);
            vec![is_unfinished, scores, pending, count, is_taken, best, score]
        };
        let initial = [self.scores, self.scores.filled_like(1.0), b.int(0)];
        let starts = goes_on(self.scores, b.int(0));
        let results = b.repeat(b.int(i64::MAX), starts, &initial, visit_best);
        // After the three carried values come the stacks of what each visit saw.
        let taken = results[3].true_positions();
        vec![results[4].gather(taken, 0), results[5].gather(taken, 0)]
    }
}

/// The positions of the surviving scores among all. Boxes and scores have the class as axis 1.
fn surviving_positions<'b>(boxes: Expr<'b>, scores: Expr<'b>, limits: [Expr<'b>; 3]) -> Expr<'b> {
    let b = boxes.builder();
    let [images, classes, count] = [0, 1, 2].map(|axis| scores.size(axis));
    if boxes.known_size(1) == Some(1) {
        let rows = survivors(boxes.squeeze(&[1]), scores, limits);
        return (rows.at(0, 1) * classes + rows.at(1, 1)) * count + rows.at(2, 1);
    }
    // Each class has boxes of its own, so it is treated as an image of its own.
    let boxes = boxes.broadcast(b.sizes(&[images, classes, count, b.int(4)]));
    let boxes = boxes.reshape_as(&[images * classes, count, b.int(4)]);
    let scores = scores.reshape_as(&[images * classes, b.int(1), count]);
    let rows = survivors(boxes, scores, limits);
    rows.at(0, 1) * count + rows.at(2, 1)
}

fn suppress_each_class<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let [
        boxes,
        scores,
        max_per_class,
        max_total,
        max_overlap,
        min_score,
    ] = call.first()?;
    let boxes = boxes.with_rank(4).move_axis(2, 1);
    let scores = scores.with_rank(3).move_axis(2, 1);
    let [images, classes, count] = [0, 1, 2].map(|axis| scores.size(axis));
    let mut max_total = max_total.sole().long();
    if call.flag("pad_per_class", false) {
        max_total = max_total.min(max_per_class.sole().long() * classes);
    }
    let kept = surviving_positions(boxes, scores, [max_per_class, max_overlap, min_score]);

    let flat = scores.flatten();
    let excluded = flat.filled_like(f64::NEG_INFINITY);
    let candidates = excluded.scatter(kept, flat.gather(kept, 0), None);
    let candidates = candidates.reshape_as(&[images, classes * count]);
    let [best, positions] = candidates.top(max_total.min(classes * count), true);
    let is_valid = best.greater(f64::NEG_INFINITY);
    let class = positions / count;
    let box_indices = [class.min(boxes.size(1) - 1), positions % count];
    let mut picked = boxes.gather_nd(call.builder().stack(&box_indices, 2), 1);
    if call.flag("clip_boxes", true) {
        picked = picked.clamp(0, 1);
    }
    let zero_padded = |is_valid: Expr<'b>, x| is_valid.select(x, 0).fit_axis(1, max_total);
    Ok(Outputs::named(&[
        ("nmsed_boxes", zero_padded(is_valid.unsqueeze(&[2]), picked)),
        ("nmsed_scores", zero_padded(is_valid, best)),
        (
            "nmsed_classes",
            zero_padded(is_valid, class.cast(DType::F32)),
        ),
        ("valid_detections", is_valid.cast(DType::I32).sum(1)),
    ]))
}
