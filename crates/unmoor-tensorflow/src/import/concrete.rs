//! Calls a concrete function of the saved object, for models that were saved without a signature.

use itertools::Itertools;
use unmoor_formats::proto::DataType;
use unmoor_formats::proto::tensorflow::FunctionDef;
use unmoor_model::{Code, Finding, Port, list_names, suggest};

use super::{Importer, Item, Ports, Result};
use crate::ends::{End, fixed_inputs, public_signatures, result_name};
use crate::objects::{Callable, Capture, Objects};

const SAVE_WITH_SIGNATURE: &str = "Save the model with a signature, and convert that.";

/// An argument that the caller of a concrete function gives.
pub(super) struct Argument {
    name: String,
    pub data_type: DataType,
    pub shape: Option<Vec<i64>>,
}

impl Argument {
    /// The arguments of a function, without those that it captures.
    pub fn all_of(function: &FunctionDef, objects: &Objects) -> Vec<Self> {
        let captured = objects.captures(&function.signature.name).len();
        let count = function.signature.input_arg.len().saturating_sub(captured);
        (0..count)
            .map(|position| Self::of(function, position))
            .collect()
    }

    fn of(function: &FunctionDef, position: usize) -> Self {
        let definition = &function.signature.input_arg[position];
        let notes = function
            .arg_attr
            .iter()
            .find(|entry| entry.key as usize == position);
        let note = |key: &str| {
            let entry = notes?.value.attr.iter().find(|entry| entry.key == key)?;
            Some(&entry.value)
        };
        let name = match note("_user_specified_name").and_then(|name| name.s.as_ref()) {
            Some(name) => String::from_utf8_lossy(name).into_owned(),
            None => definition.name.clone(),
        };
        let shapes = note("_output_shapes").and_then(|shapes| shapes.list.as_ref());
        let shape = shapes.and_then(|list| list.shape.first()?.sizes());
        Self {
            name,
            data_type: DataType(definition.r#type),
            shape,
        }
    }

    fn describe(&self) -> String {
        match &self.shape {
            Some(sizes) => format!("{}: {} {sizes:?}", self.name, self.data_type),
            None => format!("{}: {}", self.name, self.data_type),
        }
    }
}

impl<'b> Importer<'_, 'b> {
    pub(super) fn import_saved_function(&self) -> Result<Ports> {
        let objects = Objects::read(self.meta_graph, self.source.checkpoint.as_ref());
        let callables = objects.callables();
        let callable = self.choose_callable(&callables)?;
        let name = self.choose_trace(callable, &objects)?;
        let arguments = Argument::all_of(self.library.get(name)?, &objects);

        let mut inputs = Vec::new();
        let mut items = Vec::new();
        for (argument, end) in arguments.iter().zip(self.argument_ends(&arguments)?) {
            self.b.enter(&argument.name, "argument");
            let value = self.value_for(&end, argument.data_type, argument.shape.as_deref())?;
            if end.given_value.is_none() {
                inputs.push(Port::new(&argument.name, value));
            }
            items.push(Item::Value(value));
        }
        for capture in objects.captures(name) {
            items.push(self.captured(capture));
        }
        let mut ports = self.with_state(&|| {
            let results = self.call(name, items.clone())?.into_iter().enumerate();
            Ok(results
                .map(|(position, item)| self.output(&result_name(position), item))
                .collect())
        })?;
        if ports.outputs.is_empty() {
            let cause = format!("the function '{}' returns no tensor", callable.name);
            return Err(Finding::new(Code::EmptyGraph, cause, SAVE_WITH_SIGNATURE));
        }
        ports.inputs.splice(..0, inputs);
        Ok(ports)
    }

    /// The function that `--signature_def` names, or else `__call__`, or else the only one.
    fn choose_callable<'c>(&self, callables: &'c [Callable]) -> Result<&'c Callable<'c>> {
        let is_unsigned = public_signatures(self.meta_graph).is_empty();
        let asked = if is_unsigned {
            self.request.signature().as_deref()
        } else {
            None
        };
        let wanted = asked.unwrap_or("__call__");
        if let Some(callable) = callables.iter().find(|callable| callable.name == wanted) {
            return Ok(callable);
        }
        let names = || callables.iter().map(|callable| callable.name);
        let choices = format!("Pass --signature_def with one of: {}.", list_names(names()));
        let is_numbered = self.request.concrete_function().is_some();
        if is_numbered && (!is_unsigned || callables.is_empty()) {
            return Err(no_such_trace("__call__", 0));
        }
        match (callables, asked) {
            ([only], None) => Ok(only),
            ([], _) => {
                let cause = "the model has no signature and no traced function, only variables";
                Err(Finding::new(Code::MissingGraph, cause, SAVE_WITH_SIGNATURE))
            }
            (_, Some(name)) => {
                let cause = format!("the model has no signature, and no function '{name}'");
                let advice = suggest(name, names()) + &choices;
                Err(Finding::new(Code::UnknownName, cause, advice).at("--signature_def"))
            }
            (_, None) => {
                let cause = "the model has no signature and several functions, so unmoor cannot \
                    tell which to convert";
                Err(Finding::new(Code::SeveralChoices, cause, choices))
            }
        }
    }

    /// The name of the trace that `--concrete_function` numbers, or else of the only one.
    fn choose_trace<'c>(&self, callable: &Callable<'c>, objects: &Objects) -> Result<&'c str> {
        let count = callable.traces.len();
        let position = match *self.request.concrete_function() {
            Some(position) => position,
            None if count == 1 => 0,
            None => return Err(self.several_traces(callable, objects)),
        };
        match callable.traces.get(position) {
            Some(name) => Ok(name),
            None => Err(no_such_trace(callable.name, count)),
        }
    }

    fn several_traces(&self, callable: &Callable, objects: &Objects) -> Finding {
        let describe = |(position, name): (usize, &String)| {
            let function = self.library.get(name);
            let arguments = function
                .map(|function| Argument::all_of(function, objects))
                .unwrap_or_default();
            format!(
                "{position} ({})",
                arguments.iter().map(Argument::describe).join(", ")
            )
        };
        let choices = list_names(callable.traces.iter().enumerate().map(describe));
        let cause = format!(
            "the model has no signature, and '{}' was traced {} times",
            callable.name,
            callable.traces.len()
        );
        let advice = format!("Pass --concrete_function with the number of one of: {choices}.");
        Finding::new(Code::SeveralChoices, cause, advice)
    }

    /// For each argument, the shape or the value that the user gives it.
    fn argument_ends(&self, arguments: &[Argument]) -> Result<Vec<End>> {
        let names = || arguments.iter().map(|argument| &*argument.name);
        let position = |typed: &str, option: &str| {
            let name = End::tensor(typed).node;
            names().position(|own| own == name).ok_or_else(|| {
                let cause = format!("the function has no argument '{typed}'");
                let advice = format!("Its arguments are: {}.", list_names(names()));
                Finding::new(Code::UnknownName, cause, advice).at(option)
            })
        };
        let mut ends = names().map(End::tensor).collect_vec();
        for (name, shape) in self.request.shaped_inputs() {
            ends[position(&name, "--inputs")?].given_shape = shape;
        }
        for (name, value) in fixed_inputs(self.request)? {
            ends[position(name, "--set")?].given_value = Some(value.to_owned());
        }
        Ok(ends)
    }

    pub(super) fn captured(&self, capture: Capture) -> Item<'b> {
        let item = match capture {
            Capture::Variable { name, key } => Some(self.saved_variable(name, key)),
            Capture::Constant(node) => self.constant_node(node),
            Capture::Other => None,
        };
        item.unwrap_or_else(|| {
            let cause = "the function uses a lookup table or an asset file, which unmoor can read \
                only through a signature";
            let finding = Finding::new(Code::UnsupportedOption, cause, SAVE_WITH_SIGNATURE);
            self.b.refuse(finding.at("--concrete_function")).into()
        })
    }

    /// The value of a Const node of the graph.
    fn constant_node(&self, name: &str) -> Option<Item<'b>> {
        let node = &self.graph.nodes[self.graph.position(name)?];
        self.b.enter(&node.name, &node.op);
        self.constant(node.attr("value")?.tensor.as_deref()?).ok()
    }
}

fn no_such_trace(function: &str, count: usize) -> Finding {
    let cause = format!(
        "there is no concrete function of that number: the saved object's {function} has {count} \
         concrete functions"
    );
    let advice = "They are numbered from 0. To convert a signature instead, pass --signature_def.";
    Finding::new(Code::UnknownName, cause, advice).at("--concrete_function")
}
