//! Makes one bidirectional node of a forward and a backward one.

use itertools::Itertools;
use unmoor_model::ops::{Direction, Op, Rnn};
use unmoor_model::{Expr, Uses};

/// The inputs that both directions share: the sequence and its lengths.
const SHARED: [usize; 2] = [0, 4];

/// The recurrent op and its inputs, if a value is the sequence that it gives and nothing else needs
/// it.
fn sole_sequence<'b>(value: Expr<'b>, uses: &Uses) -> Option<(Rnn, Vec<Expr<'b>>)> {
    let output = value.operand_if(Op::is_reshape)?;
    let (applied, position) = output.source()?;
    let Op::Rnn(rnn) = &applied.node.op else {
        return None;
    };
    let is_sequence = position == 0 && value.dims() == output.squeeze(&[1]).dims();
    // If the node is needed for anything else, joining would run it twice.
    let states = &applied.outputs()[1..];
    let is_alone =
        uses.once(value) && uses.once(output) && states.iter().all(|&state| uses.never(state));
    (is_sequence && is_alone).then(|| (rnn.clone(), applied.inputs()))
}

pub(super) fn join_directions<'b>(value: Expr<'b>, uses: &Uses) -> Option<Expr<'b>> {
    let b = value.builder();
    let joined = value.def().filter(|def| def.node.op == Op::Concat(2))?;
    let [first, second] = joined.inputs().try_into().ok()?;
    let (forward, x) = sole_sequence(first, uses)?;
    let (backward, y) = sole_sequence(second, uses)?;
    let facing = |direction| Rnn {
        direction,
        ..forward.clone()
    };
    let is_alike = |(x, y): (&Expr, &Expr)| x.is_absent() == y.is_absent() && x.dims() == y.dims();
    let fits = forward.direction == Direction::Forward
        && backward == facing(Direction::Backward)
        && SHARED.iter().all(|&at| x[at] == y[at])
        && x.iter().zip(&y).all(is_alike);
    if !fits {
        return None;
    }
    let both = |at: usize| {
        if SHARED.contains(&at) || x[at].is_absent() {
            x[at]
        } else {
            b.concat(&[x[at], y[at]], 0)
        }
    };
    let inputs = (0..x.len()).map(both).collect_vec();
    let outputs = b.emit(Op::Rnn(facing(Direction::Both)), &inputs);
    let sizes = [x[0].sizes(0, 2), b.int(value.known_size(2)?)];
    Some(outputs.transpose(&[0, 2, 1, 3]).reshape_as(&sizes))
}
