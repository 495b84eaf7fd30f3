//! The ops that TensorFlow needs a loop for.

use unmoor_graph::{DType, Tensor};
use unmoor_model::ops::Op;
use unmoor_model::simplify::recurrence_as_loop;
use unmoor_model::{Applied, Expr};

pub(super) fn into_loop<'b>(applied: &Applied<'b>) -> Option<Vec<Expr<'b>>> {
    let x = applied.inputs();
    match &applied.node.op {
        Op::Rnn(_) => recurrence_as_loop(applied),
        Op::NonMaxSuppression if (x[1].known_size(0), x[1].known_size(1)) != (Some(1), Some(1)) => {
            Some(vec![suppress_each(&x)])
        }
        _ => None,
    }
}

/// Suppresses in one class of one image at a time.
fn suppress_each<'b>(x: &[Expr<'b>]) -> Expr<'b> {
    let b = x[0].builder();
    let classes = x[1].size(1);
    let none = b.constant(Tensor::zeros(DType::I64, &[0, 3]));
    b.repeat_times(x[1].size(0) * classes, &[none], |step, rows| {
        let image = step / classes;
        let class = step % classes;
        let boxes = x[0].gather(image, 0).unsqueeze(&[0]);
        let scores = x[1].gather(image, 0).gather(class, 0).unsqueeze(&[0, 1]);
        let found = b.emit(Op::NonMaxSuppression, &[&[boxes, scores], &x[2..]].concat());
        vec![b.concat(&[rows[0], found + b.sizes(&[image, class, b.int(0)])], 0)]
    })[0]
}
