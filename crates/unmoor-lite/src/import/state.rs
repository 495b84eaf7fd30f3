//! Variables and tables. A variable that a call changes becomes one more input and one more output.

use std::collections::BTreeMap;
use std::rc::Rc;

use itertools::Itertools;
use unmoor_graph::{Tensor, Value};
use unmoor_model::{Code, Expr, Finding, Live, Port};

use super::Importer;
use crate::Result;
use crate::tensors::Declared;

/// How a variable was when the call began.
#[derive(Clone, Copy)]
struct Start<'f, 'b> {
    value: Expr<'b>,
    /// A tensor that tells how it is stored.
    tensor: Declared<'f, 'b>,
}

#[derive(Default)]
pub struct State<'f, 'b> {
    /// What each variable holds now.
    pub variables: BTreeMap<Rc<str>, Expr<'b>>,
    starts: BTreeMap<Rc<str>, Start<'f, 'b>>,
    /// The keys and the values of each table.
    pub tables: BTreeMap<Rc<str>, (Tensor, Expr<'b>)>,
    /// Whether the graph that runs only before the first call is running.
    pub is_initialising: bool,
}

impl<'b> State<'_, 'b> {
    /// An op that could not be converted may have changed what these handles name.
    pub fn spoil(&mut self, handles: &[Rc<str>], refusal: Expr<'b>) {
        for handle in handles {
            self.variables.insert(handle.clone(), refusal);
        }
    }
}

/// What stands for a variable's content when the call begins.
pub struct StateInput<'b> {
    input: Expr<'b>,
    default: Expr<'b>,
}

#[derive(Default)]
pub struct StatePorts {
    pub inputs: Vec<Port>,
    pub defaults: Vec<(Value, Value)>,
    pub warning: Option<Finding>,
}

impl<'f, 'b> Importer<'f, 'b> {
    /// Gives a variable the content that it has before the first call.
    pub(super) fn initialise(
        &self,
        name: &Rc<str>,
        mut value: Expr<'b>,
        tensor: Declared<'f, 'b>,
    ) -> Result<()> {
        let start = Start { value, tensor };
        if let Some(fed) = self.state_inputs.get(name) {
            value = tensor.fed(fed.input)?;
        }
        let mut state = self.state.borrow_mut();
        state.starts.insert(name.clone(), start);
        state.variables.insert(name.clone(), value);
        Ok(())
    }

    /// Makes an input for each variable that the last run has changed. Tells whether there is any.
    pub(super) fn make_state_inputs(&mut self) -> Result<bool> {
        let state = self.state.take();
        for (name, start) in &state.starts {
            if state.variables.get(name) == Some(&start.value) {
                continue;
            }
            self.b.enter(&**name, "variable");
            let default = start.tensor.stored(start.value)?;
            if default.constant().is_none() {
                let cause = "the initial value of this variable is not a constant";
                return Err(Finding::unsupported(cause).at(name));
            }
            let input = self.b.input_like(default.fact().outline());
            self.state_inputs
                .insert(name.clone(), StateInput { input, default });
        }
        Ok(!self.state_inputs.is_empty())
    }

    /// Adds an output for each changing variable that the outputs depend on, and gives the inputs.
    pub(super) fn state_ports(&self, outputs: &mut Vec<Port>) -> Result<StatePorts> {
        let state = self.state.borrow();
        let mut ports = StatePorts::default();
        let mut waiting = self.state_inputs.iter().collect_vec();
        // The new content of one variable may need another.
        while !waiting.is_empty() {
            let live = Live::of(outputs.iter().map(|port| self.b.expr(port.value)));
            self.b.count_work(live.node_count());
            self.b.check_size()?;
            let needed = waiting.extract_if(.., |(_, fed)| live.uses(fed.input.id()) > 0);
            let needed = needed.collect_vec();
            if needed.is_empty() {
                break;
            }
            for (name, fed) in needed {
                let updated_name = format!("{name}/updated");
                self.b.enter(&updated_name, "output");
                let updated = match (state.starts.get(name), state.variables.get(name)) {
                    (Some(start), Some(&value)) => start.tensor.stored(value)?,
                    _ => fed.input,
                };
                outputs.push(Port::new(updated_name, updated));
                ports.inputs.push(Port::new(&**name, fed.input));
                ports.defaults.push((fed.input.id(), fed.default.id()));
            }
        }
        if !ports.inputs.is_empty() {
            let cause = "each call changes these variables, so each is an extra input, with an \
                extra output NAME/updated";
            let advice = "Feed each output to its input in the next call. In the first call, leave \
                these inputs out: their defaults are what LiteRT starts from.";
            let names = ports.inputs.iter().map(|port| &port.name);
            ports.warning = Some(Finding::new(Code::StateInputs, cause, advice).at_all(names));
        }
        Ok(ports)
    }
}
