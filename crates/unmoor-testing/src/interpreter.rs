//! Runs a graph on tensors, one node at a time.

use std::collections::HashMap;

use itertools::Itertools;
use unmoor_graph::{Tensor, Value};
use unmoor_model::ops::Op;
use unmoor_model::{Applied, Builder, Expr};

use crate::reference;

/// The elements of a list, or one tensor.
type Data = Vec<Tensor>;

#[derive(Clone)]
pub struct Interpreter {
    pub known: HashMap<Value, Data>,
}

fn stack(elements: &[Tensor]) -> Tensor {
    let rows = elements
        .iter()
        .map(|row| row.reshape(&[&[1], row.shape()].concat()));
    Tensor::concat(&rows.collect_vec(), 0)
}

fn unstack(x: &Tensor) -> Data {
    let row = |at| x.slice(0, at, 1, 1).reshape(&x.shape()[1..]);
    (0..x.shape()[0]).map(row).collect()
}

impl Interpreter {
    pub fn tensor(&mut self, value: Expr) -> Tensor {
        self.data(value).remove(0)
    }

    fn int(&mut self, value: Expr) -> i64 {
        self.tensor(value).ints()[0]
    }

    fn data(&mut self, value: Expr) -> Data {
        if let Some(constant) = value.constant() {
            return vec![constant];
        }
        if !self.known.contains_key(&value.id()) {
            let applied = value.def().expect("an input is not given");
            let outputs = self.apply(&applied);
            self.known
                .extend(applied.node.outputs.iter().copied().zip(outputs));
        }
        self.known[&value.id()].clone()
    }

    fn apply(&mut self, applied: &Applied) -> Vec<Data> {
        let x = applied.inputs();
        let sole = match applied.node.op {
            Op::Loop => return self.repeat(applied),
            Op::If => {
                let side = &applied.node.regions[usize::from(self.int(x[0]) == 0)];
                let result = |&value| self.data(applied.builder().expr(value));
                return side.results.iter().map(result).collect();
            }
            Op::ListReserve(_) => unstack(&self.tensor(x[1])),
            Op::ListFrom if x[1].is_absent() => unstack(&self.tensor(x[0])),
            Op::ListStack => vec![stack(&self.data(x[0]))],
            Op::ListGet => vec![self.data(x[0]).remove(self.int(x[1]) as usize)],
            Op::ListPush => [self.data(x[0]), self.data(x[1])].concat(),
            Op::ListSet { grow } => {
                let mut list = self.data(x[0]);
                let position = self.int(x[1]) as usize;
                let element = self.tensor(x[2]);
                if grow && list.len() <= position {
                    list.resize(
                        position + 1,
                        Tensor::zeros(element.dtype(), element.shape()),
                    );
                }
                list[position] = element;
                list
            }
            _ => return self.compute(&applied.node.op, &x),
        };
        vec![sole]
    }

    /// Builds an op on constants in a graph of its own, where it folds.
    fn compute(&mut self, op: &Op, inputs: &[Expr]) -> Vec<Data> {
        let b = Builder::default();
        let constant = |&input: &Expr| {
            if input.is_absent() {
                b.absent()
            } else {
                b.constant(self.tensor(input))
            }
        };
        let outputs = reference::apply(op, &inputs.iter().map(constant).collect_vec());
        let folded = |output: Expr| match output.constant() {
            Some(tensor) => vec![tensor],
            None => panic!("{op:?} cannot be computed: {:?}", output.op()),
        };
        outputs.into_iter().map(folded).collect()
    }

    fn repeat(&mut self, applied: &Applied) -> Vec<Data> {
        let b = applied.builder();
        let x = applied.inputs();
        let body = &applied.node.regions[0];
        let mut runs = self.int(x[1]) != 0;
        let mut carried = x[2..].iter().map(|&value| self.data(value)).collect_vec();
        let stacked = applied.outputs().split_off(carried.len());
        let mut stacks = vec![Data::new(); stacked.len()];
        for step in 0..self.int(x[0]) {
            if !runs {
                break;
            }
            let mut inner = self.clone();
            let arguments = [vec![inner.data(b.int(step))], carried].concat();
            inner
                .known
                .extend(body.params.iter().copied().zip(arguments));
            let mut results = body
                .results
                .iter()
                .map(|&result| inner.data(b.expr(result)));
            runs = results.next().unwrap()[0].ints() != [0];
            carried = results.by_ref().take(x.len() - 2).collect();
            for (stack, element) in stacks.iter_mut().zip(results) {
                stack.extend(element);
            }
        }
        for (elements, output) in stacks.iter().zip(stacked) {
            carried.push(vec![if elements.is_empty() {
                empty_stack(output)
            } else {
                stack(elements)
            }]);
        }
        carried
    }
}

/// As in a runtime, a loop that takes no step knows only the fixed sizes of what it would stack.
fn empty_stack(like: Expr) -> Tensor {
    let dims = like.dims().unwrap().into_iter();
    let mut shape = dims
        .map(|dim| dim.known().unwrap_or(0) as usize)
        .collect_vec();
    shape[0] = 0;
    Tensor::zeros(like.dtype(), &shape)
}
