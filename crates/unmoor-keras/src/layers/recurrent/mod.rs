//! Recurrent layers: their states, directions and masks.

mod cells;

use cells::{Cell, Run};
use itertools::Itertools;
use unmoor_graph::Fact;
use unmoor_model::Expr;

use super::basic::stays_random;
use super::masks;
use crate::Result;
use crate::config::{Argument, Layer, Node};
use crate::import::{Call, Flow, State};

struct Arguments<'b> {
    /// With the mask that is passed on.
    sequence: Flow<'b>,
    /// The mask that is read.
    steps: Option<Expr<'b>>,
    /// Those to start from.
    states: Vec<Flow<'b>>,
}

fn arguments<'b>(c: &Call<'_, 'b>) -> Result<Arguments<'b>> {
    // Keras 2 lists the states among the inputs.
    let mut states = c.inputs()?;
    for given in c
        .argument(1, "initial_state")
        .into_iter()
        .flat_map(Argument::items)
    {
        match given.tensors() {
            none if none.is_empty() => {
                return Err(c.unsupported("one of its initial states is a constant"));
            }
            tensors => states.extend(tensors),
        }
    }
    let sequence = states.remove(0);
    // Keras 3 hands a layer the mask of its input only if that is its sole argument.
    let steps = match c.version.is_keras_3() && !states.is_empty() {
        true => masks::given(c, 2, "mask")?,
        false => masks::masked_inputs(c, 2)?[0].mask,
    };
    Ok(Arguments {
        sequence,
        steps,
        states,
    })
}

/// A state of a stateful layer: at its first call an input of the model, and later what the last call left.
fn kept_state<'b>(c: &Call<'_, 'b>, position: usize, zeros: Expr<'b>) -> Result<(usize, Expr<'b>)> {
    let (name, mut states) = (
        format!("{}/state_{position}", c.path),
        c.importer.states.borrow_mut(),
    );
    if let Some(at) = states.iter().position(|state| state.name == name) {
        return Ok((at, states[at].latest));
    }
    let input = c.b.input_like(Fact::new(zeros.dtype(), zeros.dims()));
    states.push(State {
        name,
        input,
        latest: input,
    });
    Ok((states.len() - 1, input))
}

/// The layers whose options and weights make the cells, in the order in which they run.
fn cells_of<'a, 'b>(c: &Call<'a, 'b>) -> Result<Vec<Call<'a, 'b>>> {
    let cell = c.wrapped()?;
    let stacked = if cell.class == "StackedRNNCells" {
        &cell.inner[..]
    } else {
        std::slice::from_ref(cell)
    };
    stacked.iter().map(|cell| c.part(cell)).collect()
}

pub fn layer<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    let Arguments {
        sequence: Flow { value: x, mask },
        steps,
        states: given,
    } = arguments(c)?;
    let (is_time_major, is_backward) = (c.flag("time_major", false), c.flag("go_backwards", false));
    let swapped = |x: Expr<'b>| if is_time_major { x } else { x.move_axis(0, 1) };
    let in_order = |x: Expr<'b>| {
        if is_backward {
            swapped(x).reverse(&[0])
        } else {
            swapped(x)
        }
    };
    let (mut x, steps) = (
        in_order(x.cast(c.dtype)),
        steps.map(|mask| in_order(mask.with_rank(2))),
    );

    let parts = if c.layer.class == "RNN" {
        cells_of(c)?
    } else {
        Vec::new()
    };
    let (is_stateful, zeroes) = (
        c.flag("stateful", false),
        c.flag("zero_output_for_mask", false),
    );
    let (mut states, mut last) = (Vec::new(), x);
    for part in if parts.is_empty() {
        vec![c]
    } else {
        parts.iter().collect()
    } {
        if c.training && part.number("dropout", 0.0)? + part.number("recurrent_dropout", 0.0)? > 0.0
        {
            return Err(stays_random());
        }
        let cell = Cell::of(part, x)?;
        let (mut initial, mut kept) = (Vec::new(), Vec::new());
        for position in (states.len()..).take(cell.state_count()) {
            initial.push(match given.get(position) {
                Some(state) => state.value.cast(c.dtype),
                None if is_stateful => {
                    let (at, state) = kept_state(c, position, cell.zeros())?;
                    kept.push(at);
                    state
                }
                None => cell.zeros(),
            });
        }
        let Run {
            outputs,
            states: ended,
        } = cell.run(&initial, steps, zeroes);
        for (at, &state) in kept.into_iter().zip(&ended) {
            c.importer.states.borrow_mut()[at].latest = state;
        }
        let ends_with_state = steps.is_none() || !zeroes && initial[0].is_all(0.0);
        (x, last) = (
            outputs,
            if ends_with_state {
                ended[0]
            } else {
                outputs.at(-1, 0)
            },
        );
        states.extend(ended);
    }
    parts.iter().try_for_each(Call::check_all_was_read)?;
    if !given.is_empty() && (given.len() != states.len() || is_stateful) {
        return Err(c.unsupported(
            "it is given initial states that it does not have, or is stateful as well",
        ));
    }
    let output = if c.flag("return_sequences", false) {
        Flow {
            value: swapped(x),
            mask: mask.filter(|_| c.version.passes_masks_along_sequences()),
        }
    } else {
        last.into()
    };
    let states = if c.flag("return_state", false) {
        states
    } else {
        Vec::new()
    };
    Ok(std::iter::once(output)
        .chain(states.into_iter().map(Flow::from))
        .collect())
}

pub fn bidirectional<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    let (
        Arguments {
            sequence,
            steps,
            states: given,
        },
        [forward, backward],
    ) = (arguments(c)?, &c.layer.inner[..])
    else {
        return Err(c.invalid("layer"));
    };
    let run = |half: &Layer, states: &[Flow<'b>]| {
        let inputs = std::iter::once(&sequence)
            .chain(states)
            .map(|&flow| Argument::Tensor(flow))
            .collect();
        let named = steps
            .map(|mask| ("mask".into(), Argument::Tensor(mask.into())))
            .into_iter()
            .collect();
        c.delegate(
            half,
            &Node {
                positional: vec![Argument::List(inputs)],
                named,
            },
        )
    };
    let (first, second) = given.split_at(given.len() / 2);
    let (ahead, behind) = (run(forward, first), run(backward, second));
    let (x, mut y, mask) = (ahead[0].value, behind[0].value, ahead[0].mask);
    if forward.flag("return_sequences", false) {
        y = y.reverse(&[i64::from(!forward.flag("time_major", false))]);
    }
    let merged = match c.text("merge_mode", "")? {
        "" => vec![x, y],
        "concat" => vec![c.b.concat(&[x, y], -1)],
        "sum" => vec![x + y],
        "ave" => vec![(x + y) / 2.0],
        "mul" => vec![x * y],
        _ => return Err(c.invalid("merge_mode")),
    };
    let outputs = merged.into_iter().map(|value| Flow { value, mask });
    Ok(outputs
        .chain(ahead[1..].iter().chain(&behind[1..]).copied())
        .collect_vec())
}
