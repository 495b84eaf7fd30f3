//! Makes one bidirectional node of a forward and a backward one.

use unmoor_model::ops::{Direction, Op, Rnn};
use unmoor_model::{Expr, Uses};

pub(super) fn join_directions<'b>(value: Expr<'b>, uses: &Uses) -> Option<Expr<'b>> {
    let b = value.builder();
    let halves: [Expr; 2] = value
        .def()
        .filter(|joined| joined.node.op == Op::Concat(2))?
        .inputs()
        .try_into()
        .ok()?;
    let [forward, backward] = halves.map(|half| {
        let (applied, position) = half
            .op()
            .filter(Op::is_reshape)
            .and_then(|_| half.input(0).source())?;
        let Op::Rnn(rnn) = applied.node.op.clone() else {
            return None;
        };
        let is_sequence = position == 0 && half.dims() == half.input(0).squeeze(&[1]).dims();
        // If the node is needed for anything else, joining would run it twice.
        let is_alone = uses.once(half)
            && uses.once(half.input(0))
            && applied.outputs()[1..]
                .iter()
                .all(|&state| uses.never(state));
        (is_sequence && is_alone).then(|| (rnn, applied.inputs()))
    });
    let ((first, x), (second, y)) = (forward?, backward?);
    let alike = x[0] == y[0]
        && x[4] == y[4]
        && x.iter()
            .zip(&y)
            .all(|(x, y)| x.is_absent() == y.is_absent() && x.dims() == y.dims());
    if !alike
        || first.direction != Direction::Forward
        || second
            != (Rnn {
                direction: Direction::Backward,
                ..first.clone()
            })
    {
        return None;
    }
    let both = |at: usize| {
        if at == 0 || at == 4 || x[at].is_absent() {
            x[at]
        } else {
            b.concat(&[x[at], y[at]], 0)
        }
    };
    let outputs = b.emit(
        Op::Rnn(Rnn {
            direction: Direction::Both,
            ..first
        }),
        &(0..x.len()).map(both).collect::<Vec<_>>(),
    );
    let sizes = [x[0].sizes(0, 2), b.int(value.known_size(2)?)];
    Some(outputs.transpose(&[0, 2, 1, 3]).reshape_as(&sizes))
}
