//! How a recurrent layer runs its cells: states, directions and masks.

use unmoor_graph::Fact;
use unmoor_model::Expr;

use super::REPEATS_STATE;
use super::cells::{Cell, Masked};
use crate::Result;
use crate::config::{Argument, Layer, Node};
use crate::layers::noise::stays_random;
use crate::layers::{Call, Flow, Holds, State, masks};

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
    let sequence = states.remove(0);
    let listed = c.argument(1, "initial_state").map(Argument::items);
    for given in listed.unwrap_or_default() {
        let tensors = given.tensors();
        if tensors.is_empty() {
            return Err(c.unsupported(
                "one of this layer's initial states is a constant, where unmoor needs a tensor",
            ));
        }
        states.extend(tensors);
    }
    // Keras 3 hands a layer the mask of its input only if that is its sole argument.
    let steps = if c.version.is_keras_3() && !states.is_empty() {
        masks::given(c, 2, "mask")?
    } else {
        masks::masked_inputs(c, 2)?[0].mask
    };
    Ok(Arguments {
        sequence,
        steps,
        states,
    })
}

/// Finds a state of a stateful layer among the model's states, and adds it at its first call.
fn kept_state<'b>(c: &Call<'_, 'b>, position: usize, zeros: Expr<'b>) -> usize {
    let name = format!("{}/state_{position}", c.path);
    let mut states = c.context().states.borrow_mut();
    if let Some(at) = states.iter().position(|state| state.name == name) {
        return at;
    }
    let input = c.b.input_like(Fact::new(zeros.dtype(), zeros.dims()));
    states.push(State {
        name,
        input,
        latest: input,
    });
    states.len() - 1
}

/// The cells that have configs of their own, in the order in which they run.
fn separate_cells<'a, 'b>(c: &Call<'a, 'b>) -> Result<Vec<Call<'a, 'b>>> {
    if c.layer.holds() != Holds::Cell {
        return Ok(Vec::new());
    }
    let cell = c.wrapped()?;
    let stacked = match cell.holds() {
        Holds::Cells => &cell.inner[..],
        _ => std::slice::from_ref(cell),
    };
    stacked.iter().map(|cell| c.part(cell)).collect()
}

/// A layer on its way through its cells. Sequences are time-major here.
struct Stack<'b> {
    /// What the latest cell gave at each step.
    outputs: Expr<'b>,
    /// What it gave at the last step.
    last: Expr<'b>,
    /// The final states of the cells so far.
    states: Vec<Expr<'b>>,
    steps: Option<Expr<'b>>,
    given: Vec<Flow<'b>>,
}

impl<'b> Stack<'b> {
    /// Runs the next cell of the layer `c`. `part` has the cell's options and weights.
    fn run(&mut self, c: &Call<'_, 'b>, part: &Call<'_, 'b>) -> Result<()> {
        let dropout = part.number("dropout", 0.0)? + part.number("recurrent_dropout", 0.0)?;
        if c.training && dropout > 0.0 {
            return Err(stays_random());
        }
        let cell = Cell::of(part, self.outputs)?;
        let mut initial = Vec::new();
        let mut kept = Vec::new();
        for position in (self.states.len()..).take(cell.state_count()) {
            initial.push(match self.given.get(position) {
                Some(state) => state.value.cast(c.dtype),
                None if c.flag("stateful", false) => {
                    let at = kept_state(c, position, cell.zeros());
                    kept.push(at);
                    c.context().states.borrow()[at].latest
                }
                None => cell.zeros(),
            });
        }
        let masked = if c.flag("zero_output_for_mask", false) {
            Masked::Zeros
        } else if c.flag(REPEATS_STATE, false) {
            Masked::State
        } else {
            Masked::LastOutput
        };
        let run = cell.run(&initial, self.steps, masked);
        for (at, &state) in kept.into_iter().zip(&run.states) {
            c.context().states.borrow_mut()[at].latest = state;
        }
        let ends_with_state = match masked {
            Masked::Zeros => self.steps.is_none(),
            Masked::LastOutput => self.steps.is_none() || initial[0].is_all(0.0),
            Masked::State => true,
        };
        self.last = if ends_with_state {
            run.states[0]
        } else {
            run.outputs.at(-1, 0)
        };
        self.outputs = run.outputs;
        self.states.extend(run.states);
        Ok(())
    }
}

pub fn layer<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    let arguments = arguments(c)?;
    let is_time_major = c.flag("time_major", false);
    let is_backward = c.flag("go_backwards", false);
    let swapped = |x: Expr<'b>| if is_time_major { x } else { x.move_axis(0, 1) };
    let in_order = |x: Expr<'b>| {
        let x = swapped(x);
        if is_backward { x.reverse(&[0]) } else { x }
    };
    let x = in_order(arguments.sequence.value.cast(c.dtype));
    let mut stack = Stack {
        outputs: x,
        last: x,
        states: Vec::new(),
        steps: arguments.steps.map(|mask| in_order(mask.with_rank(2))),
        given: arguments.states,
    };
    let cells = separate_cells(c)?;
    if cells.is_empty() {
        stack.run(c, c)?;
    }
    for cell in &cells {
        stack.run(c, cell)?;
        cell.check_all_was_read()?;
    }
    let is_stateful = c.flag("stateful", false);
    if !stack.given.is_empty() && (stack.given.len() != stack.states.len() || is_stateful) {
        let cause = "this layer is given the wrong number of initial states, or is given initial \
            states although it is stateful";
        return Err(c.unsupported(cause));
    }
    let mut outputs = vec![Flow::from(stack.last)];
    if c.flag("return_sequences", false) {
        outputs[0].value = swapped(stack.outputs);
        outputs[0].mask = arguments.sequence.mask;
    }
    if c.flag("return_state", false) {
        outputs.extend(stack.states.into_iter().map(Flow::from));
    }
    Ok(outputs)
}

pub fn bidirectional<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    let arguments = arguments(c)?;
    let [forward, backward] = &c.layer.inner[..] else {
        return Err(c.invalid("layer"));
    };
    let run = |half: &Layer, states: &[Flow<'b>]| {
        let inputs = [&[arguments.sequence], states].concat();
        let mut node = Node::with(vec![Argument::list(inputs)]);
        if let Some(mask) = arguments.steps {
            let mask = Argument::Tensor(mask.into());
            node.named.insert("mask".into(), mask);
        }
        c.delegate(half, &node)
    };
    let (first, second) = arguments.states.split_at(arguments.states.len() / 2);
    let ahead = run(forward, first);
    let behind = run(backward, second);
    let Flow { value: x, mask } = ahead[0];
    let mut y = behind[0].value;
    if forward.flag("return_sequences", false) {
        let time_axis = i64::from(!forward.flag("time_major", false));
        y = y.reverse(&[time_axis]);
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
    let states = ahead[1..].iter().chain(&behind[1..]).copied();
    Ok(outputs.chain(states).collect())
}
