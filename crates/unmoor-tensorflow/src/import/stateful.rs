//! Models that change their variables. Such a variable becomes one more input and one more output.

use std::collections::BTreeMap;

use itertools::Itertools;
use unmoor_model::{Code, Expr, Finding, Live, Port};

use super::state::Updates;
use super::{Handle, Importer, Item, Ports, Result};

/// A variable that a call both reads and writes.
struct Changing<'b> {
    /// What stands for its content when the call begins.
    input: Expr<'b>,
    /// What the checkpoint holds.
    saved: Expr<'b>,
}

impl<'b> Importer<'_, 'b> {
    /// Builds the outputs, and adds the ports of each changing variable that they depend on.
    pub fn with_state(&self, build: &dyn Fn() -> Result<Vec<Port>>) -> Result<Ports> {
        // Which variables change shows only once the outputs are built, so they may be built again.
        let mut changing = BTreeMap::new();
        loop {
            let outputs = build()?;
            let updates = self.replace_updates(Updates::new());
            let known_count = changing.len();
            for (handle, update) in &updates {
                if !changing.contains_key(handle) && self.state.borrow().read.contains(handle) {
                    changing.insert(handle.clone(), self.make_input(handle, update));
                }
            }
            if changing.len() == known_count {
                let mut ports = Ports {
                    outputs,
                    ..Ports::default()
                };
                self.add_state_ports(&mut ports, changing, &updates);
                return Ok(ports);
            }
        }
    }

    /// Puts an input in place of a variable's saved content.
    fn make_input(&self, handle: &Handle, update: &Item<'b>) -> Changing<'b> {
        self.b.enter(&*handle.name, "variable");
        let saved = match self.read(handle) {
            Item::Value(saved) => saved,
            _ => update.refusal().unwrap_or_else(|| {
                let cause = "the model changes this lookup table or complex variable as it runs, \
                    which unmoor cannot convert";
                self.b.refuse(Finding::unsupported(cause))
            }),
        };
        let input = if saved.is_refused() {
            saved
        } else {
            self.b.input_like(saved.fact().outline())
        };
        self.state
            .borrow_mut()
            .loaded
            .insert(handle.clone(), input.into());
        Changing { input, saved }
    }

    fn add_state_ports(
        &self,
        ports: &mut Ports,
        mut changing: BTreeMap<Handle, Changing<'b>>,
        updates: &Updates<'b>,
    ) {
        let mut names = Vec::new();
        // The new content of one variable may need another.
        loop {
            let live = Live::of(ports.outputs.iter().map(|port| self.b.expr(port.value)));
            let is_needed = |input: Expr| live.uses(input.id()) > 0 && !input.is_refused();
            let needed = changing
                .extract_if(.., |_, variable| is_needed(variable.input))
                .collect_vec();
            if needed.is_empty() {
                break;
            }
            for (handle, Changing { input, saved }) in needed {
                let updated = updates.get(&handle).cloned().unwrap_or(input.into());
                ports.inputs.push(Port::new(&*handle.name, input));
                ports
                    .outputs
                    .push(self.output(&format!("{}/updated", handle.name), updated));
                if saved.constant().is_some() && !saved.is_all(0.0) {
                    ports.defaults.push((input.id(), saved.id()));
                }
                names.push(handle.name);
            }
        }
        if !names.is_empty() {
            let cause = "each call changes these variables, so each is an extra input, with an \
                extra output NAME/updated";
            let advice = "Feed each output to its input in the next call. In the first call, feed \
                zeros, or leave out an input whose saved value is not zeros: that value is its \
                default.";
            let warning = Finding::new(Code::StateInputs, cause, advice);
            ports.warnings.push(warning.at_all(names));
        }
    }
}
