//! The fused recurrent ops. They keep their state in tensors that the file marks as variables.

use std::rc::Rc;

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::ops::{Cell, Unary};
use unmoor_model::{Code, Expr, Finding, Recurrence};

use super::Rule::*;
use super::{Call, Item, Table, activation, items};
use crate::Result;
use crate::ends::tensor_name;

mod lstm;

pub const RULES: Table = &[
    ("LSTM", Single(lstm::one_step)),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", Single(lstm::forward)),
    ("BIDIRECTIONAL_SEQUENCE_LSTM", Multiple(lstm::both_ways)),
    ("RNN", Single(one_step)),
    ("UNIDIRECTIONAL_SEQUENCE_RNN", Single(forward)),
    ("BIDIRECTIONAL_SEQUENCE_RNN", Multiple(both_ways)),
    ("SVDF", Single(filter_by_rank)),
];

/// The state of one direction of an op.
struct Memory<'b> {
    /// The names of its variables. There are none if each call starts from zeros.
    variables: Vec<Rc<str>>,
    initial: Vec<Expr<'b>>,
    /// What users should know if each call starts from zeros.
    warning: Option<Finding>,
}

impl<'b> Memory<'b> {
    /// The state at these inputs, for an op that runs over `x` of shape \[time, batch, features\].
    ///
    /// LiteRT keeps all state between calls, but Keras's layers come out as these ops only if they
    /// start from zeros. So state is kept where a call is one step, or where the user asks.
    fn of(c: &Call<'_, '_, 'b>, x: Expr<'b>, inputs: &[usize]) -> Result<Self> {
        let importer = c.importer;
        let positions: Vec<usize> = inputs.iter().map(|&at| c.position(at)).try_collect()?;
        let graph = &importer.file.subgraphs[c.subgraph];
        let names = positions
            .iter()
            .map(|&at| tensor_name(graph, at))
            .collect_vec();
        let is_asked = |position| importer.ends.kept_states.contains(position);
        let is_main = c.subgraph == importer.ends.subgraph;
        let is_kept = x.known_size(0) == Some(1) || is_main && positions.iter().any(is_asked);
        let mut memory = Self {
            variables: Vec::new(),
            initial: Vec::new(),
            warning: None,
        };
        for ((&input, position), name) in inputs.iter().zip(positions).zip(&names) {
            let tensor = c.tensor(input)?;
            let Some(shape @ [.., width]) =
                tensor.own.shape.as_deref().filter(|_| tensor.own.is_state)
            else {
                return Err(Finding::unsupported(
                    "this op's state is not a variable with a known shape",
                ));
            };
            if !is_kept {
                let sizes = c.b.sizes(&[x.size(1), c.b.int(*width)]);
                memory.initial.push(c.b.filled(DType::F32, 0.0, sizes));
                continue;
            }
            let is_namesake =
                |other: &&_| !std::ptr::eq(*other, tensor.own) && other.name == tensor.own.name;
            c.b.count_work(graph.tensors.len() / 16);
            let variable: Rc<str> = match graph.tensors.iter().find(is_namesake) {
                None if is_main => name[..].into(),
                _ => format!("{name}_{}_{position}", c.subgraph).into(),
            };
            if !importer.state.borrow().variables.contains_key(&variable) {
                // An open batch has the size 1 until LiteRT is told another.
                let sizes = shape.iter().map(|size| size.abs()).collect_vec();
                let zeros = c.b.filled(DType::F32, 0.0, c.b.ints(&sizes));
                importer.initialise(&variable, zeros, tensor)?;
            }
            memory
                .initial
                .push(importer.state.borrow().variables[&variable]);
            memory.variables.push(variable);
        }
        if !is_kept {
            let cause = "each call starts from a state of zeros, as in Keras, whereas LiteRT goes \
                on from the last call unless its variables are reset";
            let advice = format!(
                "To carry the state from call to call, pass --inputs '{}'.",
                names[0]
            );
            memory.warning = Some(Finding::new(Code::FreshState, cause, advice));
        }
        Ok(memory)
    }

    /// Keeps the last states, and gives the outputs back.
    fn finish(self, c: &Call<'_, '_, 'b>, outputs: Expr<'b>, last: &[Expr<'b>]) -> Expr<'b> {
        let variables = &mut c.importer.state.borrow_mut().variables;
        variables.extend(self.variables.into_iter().zip(last.iter().copied()));
        if let Some(warning) = self.warning {
            c.b.warn(outputs, warning);
        }
        outputs
    }
}

/// Swaps the batch and the time, unless the time comes first.
fn turned(x: Expr, is_time_major: bool) -> Expr {
    if is_time_major {
        x.with_rank(3)
    } else {
        x.transpose(&[1, 0, 2])
    }
}

/// The outputs of an op that runs both ways. `run` takes the sequence and the direction's number.
fn in_both_directions<'b>(
    c: &Call<'_, '_, 'b>,
    [is_time_major, is_merged]: [bool; 2],
    auxiliary_input: usize,
    run: impl Fn(Expr<'b>, usize) -> Result<Expr<'b>>,
) -> Result<Vec<Item<'b>>> {
    if c.optional(auxiliary_input)?.is_some() {
        return Err(Finding::unsupported(
            "this recurrent op has an auxiliary input, which unmoor cannot convert",
        ));
    }
    let x = turned(c.input(0)?, is_time_major);
    let halves = [run(x, 0)?, run(x.reverse(&[0]), 1)?.reverse(&[0])];
    let halves = halves.map(|half| turned(half, is_time_major));
    Ok(items(if is_merged {
        vec![c.b.concat(&halves, 2)]
    } else {
        halves.to_vec()
    }))
}

/// A plain RNN whose kernel, recurrent kernel, bias and state are the inputs from `first` on.
fn simple<'b>(
    c: &Call<'_, '_, 'b>,
    x: Expr<'b>,
    first: usize,
    activation: Option<Unary>,
) -> Result<Expr<'b>> {
    let memory = Memory::of(c, x, &[first + 3])?;
    let kernel = c.input(first)?.transpose(&[1, 0]);
    let recurrent_kernel = c.input(first + 1)?.transpose(&[1, 0]);
    let bias = c.input(first + 2)?;
    if let Some(clip @ Unary::Clip { .. }) = activation {
        // ONNX's RNN has no such activation.
        let projected = x.matmul(kernel) + bias;
        let results = c.b.repeat_times(x.size(0), &memory.initial, |step, state| {
            vec![(projected.gather(step, 0) + state[0].matmul(recurrent_kernel)).unary(clip); 2]
        });
        return Ok(memory.finish(c, results[1], &results));
    }
    let recurrence = Recurrence {
        cell: Cell::Simple,
        activations: vec![activation],
        kernel,
        recurrent_kernel,
        bias,
        recurrent_bias: bias.filled_like(0.0),
    };
    let unrolled = recurrence.run(x, &memory.initial, None);
    Ok(memory.finish(c, unrolled.holding(x), &unrolled.states))
}

fn one_step<'b>(c: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    c.ignore(&[1]);
    let x = c.input(0)?.unsqueeze(&[0]);
    Ok(simple(c, x, 1, activation::named(c, 0)?)?.squeeze(&[0]))
}

fn forward<'b>(c: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    c.ignore(&[2]);
    let is_time_major = c.flag(0)?;
    let x = turned(c.input(0)?, is_time_major);
    Ok(turned(
        simple(c, x, 1, activation::named(c, 1)?)?,
        is_time_major,
    ))
}

fn both_ways<'b>(c: &Call<'_, '_, 'b>) -> Result<Vec<Item<'b>>> {
    c.ignore(&[3]);
    let activation = activation::named(c, 1)?;
    in_both_directions(c, [c.flag(0)?, c.flag(2)?], 9, |x, direction| {
        simple(c, x, 1 + 4 * direction, activation)
    })
}

/// Filters the features, keeps the last few results, and filters those over time.
fn filter_by_rank<'b>(c: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    c.ignore(&[2]);
    let [x, by_feature, by_time] = c.first()?;
    let memory = Memory::of(c, x.unsqueeze(&[0]), &[4])?;
    let batch = x.size(0);
    let history = memory.initial[0].reshape_as(&[batch, by_time.shape()]);
    let latest = x.matmul(by_feature.transpose(&[1, 0])).unsqueeze(&[2]);
    let history = c.b.concat(&[history.slice(2, 1, i64::MAX), latest], 2);
    let by_unit = (history * by_time)
        .sum(2)
        .reshape_as(&[batch, c.b.ints(&[-1, c.int(0)?])]);
    let sums = by_unit.sum(2);
    let y = c.bias(3)?.map_or(sums, |bias| sums + bias);
    let y = activation::named(c, 1)?.map_or(y, |kind| y.unary(kind));
    let last = history.reshape(memory.initial[0].shape());
    Ok(memory.finish(c, y, &[last]))
}
