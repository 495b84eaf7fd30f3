//! Inlines the functions of a graph's library.

use std::rc::Rc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use unmoor_formats::proto::tensorflow::FunctionDef;
use unmoor_model::{Code, Finding};

use super::frame::Frame;
use super::{Importer, Item, Result};
use crate::body::{Body, Edge};
use crate::plan::{Step, plan};

/// How deep function calls may nest.
const MAX_CALL_DEPTH: usize = 100;
/// A longer scope is not put before the names of a function's nodes, since each call would lengthen
/// them all.
const MAX_SCOPE: usize = 1024;

/// A function that is ready to run.
pub struct Function<'g> {
    name: &'g str,
    body: Body<'g>,
    steps: Vec<Step<'g>>,
    results: Vec<Edge<'g>>,
}

impl<'g> Function<'g> {
    fn new(def: &'g FunctionDef) -> Result<Self> {
        let name = &*def.signature.name;
        let arguments = def
            .signature
            .input_arg
            .iter()
            .map(|argument| &*argument.name);
        let body = Body::new(&def.node_def, arguments);
        let returned: FxHashMap<&str, &str> = def
            .ret
            .iter()
            .map(|entry| (&*entry.key, &*entry.value))
            .collect();
        let mut results = Vec::new();
        for argument in &def.signature.output_arg {
            let Some(edge) = returned
                .get(&*argument.name)
                .and_then(|tensor| body.edge(tensor))
            else {
                let cause = format!("a result of the function '{name}' is missing");
                return Err(Finding::invalid(cause));
            };
            results.push(edge);
        }
        let effects = def
            .control_ret
            .iter()
            .filter_map(|entry| body.position(&entry.value));
        let mut roots = results.iter().map(|edge| edge.node).collect_vec();
        roots.extend(effects.sorted_unstable());
        let steps = plan(&body, &roots)?;
        Ok(Self {
            name,
            body,
            steps,
            results,
        })
    }
}

impl<'g, 'b> Importer<'g, 'b> {
    fn function(&self, name: &str) -> Result<Rc<Function<'g>>> {
        if let Some(function) = self.functions.borrow().get(name) {
            return Ok(function.clone());
        }
        let def = self.library.get(name)?;
        self.b
            .allow_for(def.node_def.len() + def.signature.input_arg.len());
        let function = Rc::new(Function::new(def)?);
        self.functions
            .borrow_mut()
            .insert(function.name, function.clone());
        Ok(function)
    }

    /// Inlines a function.
    pub fn call(&self, name: &str, arguments: Vec<Item<'b>>) -> Result<Vec<Item<'b>>> {
        let function = self.function(name)?;
        self.check_call(&function, arguments.len())?;
        self.b.count_work(function.body.inputs.len() / 8);
        self.b.check_size()?;
        let caller = self.b.origin();
        let scope = match caller.name.rfind('/') {
            Some(end) if end < MAX_SCOPE => &caller.name[..=end],
            _ => "",
        };
        let mut frame = Frame::new(self, &function.body, arguments, scope.to_owned());
        self.calls.borrow_mut().push(function.name);
        frame.enter_outline(name);
        frame.run(&function.steps);
        frame.leave_outline(&function.results);
        self.calls.borrow_mut().pop();
        self.b.set_origin(caller);
        Ok(function
            .results
            .iter()
            .map(|&edge| frame.item(edge))
            .collect())
    }

    fn check_call(&self, function: &Function, argument_count: usize) -> Result<()> {
        let name = function.name;
        let callers = self.calls.borrow();
        if callers.contains(&name) {
            return Err(Finding::unsupported(format!(
                "the function '{name}' calls itself"
            )));
        }
        if callers.len() >= MAX_CALL_DEPTH {
            let cause = format!("function calls nest over {MAX_CALL_DEPTH} deep");
            let advice = "Export the model with fewer levels of functions.";
            return Err(Finding::new(Code::TooLarge, cause, advice));
        }
        if function.body.nodes.len() + argument_count != function.body.inputs.len() {
            let cause = format!(
                "the function '{name}' is given {argument_count} arguments, but takes a different \
                 number"
            );
            return Err(Finding::invalid(cause));
        }
        Ok(())
    }
}
