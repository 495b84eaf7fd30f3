//! Lists whose history is in plain sight need not exist at run time.

use unmoor_graph::{Dim, Kind};

use crate::Expr;
use crate::ops::Op;

/// How far back through its writes a list is followed.
const MAX_WRITES: usize = 4096;

pub(super) fn simpler<'b>(op: &Op, x: &[Expr<'b>]) -> Option<Expr<'b>> {
    let list = x[0];
    let b = list.builder();
    match (op, list.op()?) {
        (Op::ListGet, Op::ListFrom) if list.input(1).is_absent() => {
            Some(list.input(0).gather(x[1], 0))
        }
        (Op::ListStack, Op::ListFrom) if list.input(1).is_absent() => Some(list.input(0)),
        (Op::ListLength, Op::ListFrom) if list.input(1).is_absent() => Some(list.input(0).size(0)),
        (Op::ListConcat, Op::ListFrom) if !list.input(1).is_absent() => Some(list.input(0)),
        (Op::ListLength, Op::ListReserve(_)) => Some(list.input(0)),
        (Op::ListPop, Op::ListPush) => Some(list.input(0)),
        (Op::ListGet, _) => element(&writes(list), x[1].number()? as i64),
        (Op::ListStack | Op::ListConcat, _) => {
            let length = length(list).filter(|n| (1..=MAX_WRITES as i64).contains(n))?;
            let history = writes(list);
            let elements = (0..length)
                .map(|position| element(&history, position))
                .collect::<Option<Vec<_>>>()?;
            Some(if *op == Op::ListStack {
                b.stack(&elements, 0)
            } else {
                b.concat(&elements, 0)
            })
        }
        _ => None,
    }
}

fn length(list: Expr) -> Option<i64> {
    match list.fact().kind {
        Kind::List {
            length: Dim::Known(length),
            ..
        } => Some(length),
        _ => None,
    }
}

/// An earlier list, and the writes since then, latest first.
type History<'b> = (Expr<'b>, Vec<(i64, Expr<'b>)>);

fn writes(mut list: Expr) -> History {
    let mut writes = Vec::new();
    while writes.len() < MAX_WRITES {
        let write = match list.op() {
            Some(Op::ListSet { .. }) => list
                .input(1)
                .number()
                .map(|position| (position as i64, list.input(2))),
            Some(Op::ListPush) => length(list.input(0)).map(|position| (position, list.input(1))),
            _ => None,
        };
        let Some(write) = write else { break };
        writes.push(write);
        list = list.input(0);
    }
    (list, writes)
}

fn element<'b>((base, writes): &History<'b>, position: i64) -> Option<Expr<'b>> {
    if let Some((_, element)) = writes.iter().find(|(written, _)| *written == position) {
        return Some(*element);
    }
    match (base.op()?, writes.first()) {
        _ if position < 0 => None,
        (Op::ListFrom, _) if base.input(1).is_absent() && Some(position) < length(*base) => {
            Some(base.input(0).at(position, 0))
        }
        // An unwritten element is zeros, shaped like its neighbours.
        (Op::ListReserve(_), Some((_, neighbour))) => Some(neighbour.filled_like(0.0)),
        _ => None,
    }
}
