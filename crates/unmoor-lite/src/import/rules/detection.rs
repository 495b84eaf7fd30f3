//! From the scores and boxes of a detector to its detections.

use unmoor_graph::DType;
use unmoor_model::ops::Reduction;
use unmoor_model::{Expr, Finding};

use super::custom::Settings;
use super::{Call, Item, items, outputs_of};
use crate::Result;

const OPTIONS: &str = "detections_per_class h_scale max_classes_per_detection max_detections \
    nms_iou_threshold nms_score_threshold num_classes use_regular_nms w_scale x_scale y_scale";

/// The float32 below this number, so that `>` means what `>=` did.
fn just_below(number: f64) -> f64 {
    (number as f32).next_down().into()
}

/// The builtin ops drop a box whose overlap equals the limit, and pad their results.
pub fn suppress<'b>(c: &Call<'_, '_, 'b>) -> Result<Vec<Item<'b>>> {
    let mut inputs = c.first::<5>()?.to_vec();
    let max_overlap = inputs[3].number();
    if let Some(limit) = max_overlap {
        inputs[3] = c.b.scalar(DType::F32, just_below(limit).max(0.0));
    }
    let mut op = "NonMaxSuppressionV4";
    if let Some(sigma) = c.optional(5)? {
        if sigma.number() != Some(0.0) && max_overlap < Some(1.0) {
            return Err(Finding::unsupported(
                "this op combines soft and hard non-max suppression: it both lowers the scores of \
                 overlapping boxes and drops them",
            ));
        }
        inputs.push(sigma);
        op = "NonMaxSuppressionV5";
    }
    outputs_of(
        c.op(op)
            .inputs(&inputs)
            .attr("pad_to_max_output_size", true),
    )
}

/// The corners of each box, from its offsets to an anchor's centre and size.
fn corners<'b>(settings: &Settings, offsets: Expr<'b>, anchors: Expr<'b>) -> Result<Expr<'b>> {
    let b = offsets.builder();
    let divisors = |keys: [&str; 2]| -> Result<Expr> {
        Ok(b.floats(
            DType::F32,
            &[settings.number(keys[0])?, settings.number(keys[1])?],
        ))
    };
    let [anchor_centres, anchor_sizes] = anchors.split_n(1);
    // Key points may follow the four offsets.
    let shifts = offsets.slice(1, 0, 2) / divisors(["y_scale", "x_scale"])?;
    let growths = offsets.slice(1, 2, 4) / divisors(["h_scale", "w_scale"])?;
    let centres = shifts * anchor_sizes + anchor_centres;
    let halves = growths.exp() * anchor_sizes * 0.5;
    Ok(b.concat(&[centres - halves, centres + halves], 1))
}

/// Gives the boxes, the classes, the scores and their count. Unused rows are zeros.
pub fn post_process<'b>(c: &Call<'_, '_, 'b>) -> Result<Vec<Item<'b>>> {
    let b = c.b;
    let settings = Settings::of(c, OPTIONS)?;
    let [offsets, scores, anchors] = c.first()?;
    let boxes = corners(&settings, offsets.squeeze(&[0]), anchors)?;
    let scores = scores.squeeze(&[0]);
    // A first column for the background does not count.
    let scores = scores.slice(1, scores.size(1) - settings.count("num_classes")?, i64::MAX);
    let max_count = settings.count("max_detections")?;
    let classes_each = settings.count("max_classes_per_detection")?;
    let max_overlap = b.scalar(DType::F32, settings.number("nms_iou_threshold")?);
    let min_score = b.scalar(
        DType::F32,
        just_below(settings.number("nms_score_threshold")?),
    );

    let [boxes, classes, scores, count] = if settings.number_or("use_regular_nms", 0.0)? != 0.0 {
        let per_class = b.int(settings.number_or("detections_per_class", 100.0)? as i64);
        let found = c
            .op("CombinedNonMaxSuppression")
            .inputs(&[boxes.unsqueeze(&[0, 2]), scores.unsqueeze(&[0])])
            .inputs(&[per_class, b.int(max_count), max_overlap, min_score])
            .attr("clip_boxes", false);
        let found = found.apply()?.real()?;
        [0, 2, 1, 3].map(|position| found[position.min(found.len() - 1)].squeeze(&[0]))
    } else {
        let best = scores.reduce(Reduction::Max, &[1], false);
        let inputs = [boxes, best, b.int(max_count), max_overlap, min_score];
        let kept = c.op("NonMaxSuppressionV3").inputs(&inputs).single()?.long();
        // Padding first keeps the tensors from being empty, which onnxruntime's TopK mishandles.
        let padded = kept.fit_axis(0, b.int(max_count));
        let [scores, classes] = scores.gather(padded, 0).top(b.int(classes_each), true);
        let repeated = padded.unsqueeze(&[1]).broadcast(classes.shape()).flatten();
        let is_used = repeated.positions(0).less(kept.size(0) * classes_each);
        [
            is_used.unsqueeze(&[1]).select(boxes.gather(repeated, 0), 0),
            is_used.select(classes.flatten(), 0),
            is_used.select(scores.flatten(), 0),
            kept.size(0),
        ]
    };
    let rows = b.int(max_count * classes_each);
    let [boxes, classes, scores] = [boxes, classes, scores].map(|part| part.fit_axis(0, rows));
    let outputs = [boxes, classes, scores, count].map(|part| part.unsqueeze(&[0]));
    Ok(items(outputs.to_vec()))
}
