//! Evaluates each reading of a function, and insists that they agree.

use itertools::Itertools;
use serde_json::Value as Json;
use unmoor_formats::marshal::MAX_BYTES;
use unmoor_model::{Builder, Code, Expr, Finding, list_names};
use unmoor_ops::Data;
use unmoor_ops::python::Value;

use crate::instruction::{Kind, Part};
use crate::machine::{Arguments, Heap, MAX_WORK, Machine, Modules, Object};
use crate::modules::{Libraries, defined};
use crate::reading::{self, Program};
use crate::{Bytecode, Function, Result, Setting, Trace, names, refusal};

/// What a function is called with.
pub struct Given<'b> {
    /// The arguments by position.
    pub positional: Vec<Value<Expr<'b>>>,
    /// A dict of those by keyword, or null.
    pub keywords: Json,
    /// Those that it gets only if it has a parameter of that name.
    pub offered: Vec<(&'static str, Value<Expr<'b>>)>,
}

/// What a function gave.
pub struct Evaluated<'b> {
    /// Its tensors, in order. There are none if it gave `None`.
    pub outputs: Vec<Expr<'b>>,
    /// How it came to them.
    pub trace: Trace<'b>,
    /// Whether the bytes can also be read in another way, which is unlikely and gives other
    /// tensors.
    pub is_doubtful: bool,
}

/// One call of a function, for which there may be several readings.
struct Call<'a, 'b> {
    b: &'b Builder,
    function: &'a Function,
    given: &'a Given<'b>,
    setting: &'a Setting,
}

fn object<'b>(m: &mut Machine<'_, 'b>, value: &Value<Expr<'b>>) -> Object {
    match value {
        Value::Tensor(tensor) => m.add_tensor(Data::Real(*tensor)),
        Value::List(items) => {
            let items = items.iter().map(|item| object(m, item)).collect_vec();
            m.heap.list(items)
        }
        Value::Bool(truth) => Object::Bool(*truth),
        Value::Int(int) => Object::Int(*int as i64),
        other => other.as_number().map_or(Object::None, Object::Float),
    }
}

/// The function that some code is, with its defaults and its free variables.
fn function_of(m: &mut Machine, bytecode: &Bytecode) -> Result<Object> {
    let main = m.program.main();
    let free = &main.locals[main.locals.len() - main.free_count..];
    let mut cells = Vec::new();
    for (position, name) in free.iter().enumerate() {
        let value = match (m.setting.definition(name), bytecode.closure.get(position)) {
            (Some(json), _) => defined(m, json)?,
            (None, Some(json)) => m.heap.stored(json),
            (None, None) => return Err(needs_definitions(&[name])),
        };
        cells.push(m.heap.group(Kind::Cell, vec![value]));
    }
    let mut parts = vec![Object::None; Part::Closure as usize + 1];
    parts[Part::Code as usize] = Object::Code(m.program.codes.len() - 1);
    parts[Part::Defaults as usize] = m.heap.stored(&bytecode.defaults);
    parts[Part::Closure as usize] = m.heap.group(Kind::Tuple, cells);
    Ok(m.heap.group(Kind::Function, parts))
}

/// Adds the positions of the tensors in a result, in the order in which Keras flattens it.
fn flatten(m: &Machine, result: Object, depth: usize, tensors: &mut Vec<usize>) -> Result<()> {
    let depth = m.heap.descend(depth)?;
    let mut items = m.heap.items(result);
    match result {
        Object::Tensor(position) => tensors.push(position),
        Object::None | Object::Group(Kind::Tuple | Kind::List, _) => {}
        Object::Group(Kind::Dict, _) => {
            let pairs = items.into_iter().tuples();
            let sorted = pairs.sorted_by_cached_key(|&(key, _)| m.heap.string(key).ok());
            items = sorted.map(|(_, value)| value).collect();
        }
        other => {
            return Err(refusal(format!(
                "returns {} instead of a tensor",
                other.description()
            )));
        }
    }
    items
        .into_iter()
        .try_for_each(|item| flatten(m, item, depth, tensors))
}

fn needs_definitions(names: &[&str]) -> Finding {
    let quoted = names.iter().map(|name| format!("'{name}'"));
    let cause = format!("uses {}, which the file does not hold", list_names(quoted));
    let definitions = names
        .iter()
        .take(20)
        .map(|name| format!("{name}=…"))
        .join(",");
    let advice = format!(
        "If each name stands for a number, a list, a dict or a module, give its value with \
            --define '{definitions}'."
    );
    Finding::new(Code::CustomCode, cause, advice)
}

impl<'b> Call<'_, 'b> {
    fn run(&self, m: &mut Machine<'_, 'b>) -> Result<Vec<usize>> {
        let mut arguments = Arguments::default();
        for value in &self.given.positional {
            arguments.positional.push(object(m, value));
        }
        for (keyword, json) in self.given.keywords.as_object().into_iter().flatten() {
            arguments = arguments.with(keyword, m.heap.stored(json));
        }
        let function = match self.function {
            Function::Path(path) => Libraries.member(m, path)?,
            Function::Code(bytecode) => {
                let main = m.program.main();
                let count = main.positional_count + main.keyword_count;
                for (keyword, value) in &self.given.offered {
                    if main.locals.iter().take(count).any(|own| &**own == *keyword) {
                        arguments = arguments.with(keyword, object(m, value));
                    }
                }
                function_of(m, bytecode)?
            }
        };
        let result = m.call(function, arguments)?;
        let mut results = Vec::new();
        flatten(m, result, 0, &mut results)?;
        Ok(results)
    }

    /// The result of one reading in one TensorFlow, and whether it depends on which that is.
    fn attempt(&self, program: &Program, is_tensorflow_1: bool) -> (Result<Evaluated<'b>>, bool) {
        let mut m = Machine {
            b: self.b,
            setting: self.setting,
            program,
            modules: &Libraries,
            heap: Heap::default(),
            tensors: Vec::new(),
            steps: Vec::new(),
            is_tensorflow_1,
            depends_on_tensorflow: false,
            depth: 0,
        };
        let results = self.b.check_size().and_then(|()| self.run(&mut m));
        self.b.count_work(m.heap.work().min(MAX_WORK) / 4);
        let depends = m.depends_on_tensorflow;
        let evaluated = results.and_then(|results| {
            let outputs = results
                .iter()
                .map(|&position| m.real(Object::Tensor(position)));
            Ok(Evaluated {
                outputs: outputs.try_collect()?,
                trace: Trace {
                    tensors: m.tensors,
                    steps: m.steps,
                    results,
                },
                is_doubtful: false,
            })
        });
        (evaluated, depends)
    }

    fn in_any_tensorflow(&self, program: &Program) -> Result<Evaluated<'b>> {
        let (first, depends) = self.attempt(program, self.setting.tensorflow == Some(1));
        if !depends || self.setting.tensorflow.is_some() {
            return first;
        }
        match (first, self.attempt(program, true).0) {
            (Ok(new), Ok(old)) if new.outputs != old.outputs => {
                let cause = "means one thing in TensorFlow 1 and another in TensorFlow 2, and the \
                    file does not say which of them it was written for";
                let advice = "Pass --define tf=tensorflow.compat.v1 for TensorFlow 1, or --define \
                    tf=tensorflow.compat.v2 for TensorFlow 2.";
                Err(Finding::new(Code::CustomCode, cause, advice))
            }
            (Err(_), Ok(old)) => Ok(old),
            (first, _) => first,
        }
    }

    /// What all readings that can be evaluated give.
    fn in_any_reading(&self, programs: &[Program]) -> Result<Evaluated<'b>> {
        let mut fault = None;
        let mut chosen: Option<Evaluated> = None;
        for program in programs {
            match (self.in_any_tensorflow(program), &mut chosen) {
                (Ok(evaluated), None) => chosen = Some(evaluated),
                (Ok(other), Some(first)) if other.outputs == first.outputs => {}
                (Ok(_), Some(first)) if program.is_repaired && !program.is_from_windows() => {
                    first.is_doubtful = true;
                }
                (Ok(_), Some(_)) if program.is_repaired => {
                    return Err(refusal(
                        "can be read in two ways, because it was saved on Windows, where \
                            Keras changes each backslash byte (92) of the bytecode into a slash \
                            (47)",
                    ));
                }
                (Ok(_), Some(_)) => {
                    return Err(refusal(
                        "means different things in different releases of Python, and the file \
                            does not say which one wrote it",
                    ));
                }
                (Err(failure), _) => _ = fault.get_or_insert((failure, program)),
            }
        }
        match (chosen, fault) {
            (Some(evaluated), _) => Ok(evaluated),
            (None, Some((failure, program))) => {
                match &names::unknown_globals(program, self.setting)[..] {
                    [] => Err(failure),
                    names => Err(needs_definitions(names)),
                }
            }
            (None, None) => Err(refusal(
                "is damaged, or comes from a Python after 3.14, or has statements that unmoor does \
                 not read, such as try and with",
            )),
        }
    }
}

fn check_harmless(bytecode: &Bytecode, programs: &[Program]) -> Result<()> {
    let codes = programs.first().map(|program| program.codes.clone());
    let codes = codes.or_else(|| reading::codes(&bytecode.bytes));
    let names = names::dangerous(&codes.unwrap_or_default(), programs);
    if names.is_empty() {
        return Ok(());
    }
    let cause = format!(
        "uses {}, by which it could reach files, processes or other code",
        list_names(names)
    );
    let advice = "unmoor has not run it, but Keras would. Do not load this file unless you trust \
        its author.";
    Err(Finding::new(Code::CustomCode, cause, advice))
}

/// Each way to read some code that is within the limits and reaches nothing outside.
fn read(b: &Builder, bytecode: &Bytecode) -> Result<Vec<Program>> {
    if bytecode.bytes.len() > MAX_BYTES {
        let cause = format!("has over {} kB of bytecode", MAX_BYTES >> 10);
        return Err(Finding::new(Code::TooLarge, cause, ""));
    }
    b.count_work(bytecode.bytes.len());
    b.check_size()?;
    let programs = reading::readings(&bytecode.bytes);
    check_harmless(bytecode, programs.as_deref().unwrap_or_default())?;
    let too_many = "may have been saved on Windows, where Keras changes each backslash byte (92) \
        of the bytecode into a slash (47), and has too many such bytes to try every reading";
    programs.ok_or_else(|| refusal(too_many))
}

/// Refuses a function for what shows without its arguments: the names that it uses.
pub fn check_names(b: &Builder, function: &Function, setting: &Setting) -> Result<()> {
    let Function::Code(bytecode) = function else {
        return Ok(());
    };
    let programs = read(b, bytecode)?;
    let unknown = programs
        .iter()
        .map(|program| names::unknown_globals(program, setting));
    match unknown.min_by_key(Vec::len) {
        Some(names) if !names.is_empty() => Err(needs_definitions(&names)),
        _ => Ok(()),
    }
}

/// Builds what a function gives. The cause of a refusal continues "its function …".
pub fn evaluate<'b>(
    b: &'b Builder,
    function: &Function,
    given: &Given<'b>,
    setting: &Setting,
) -> Result<Evaluated<'b>> {
    let call = Call {
        b,
        function,
        given,
        setting,
    };
    let Function::Code(bytecode) = function else {
        return call.in_any_tensorflow(&Program::default());
    };
    call.in_any_reading(&read(b, bytecode)?)
}
