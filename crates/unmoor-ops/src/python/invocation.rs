//! A call of a function, with each argument under its parameter.

use std::cell::Cell;

use unmoor_model::Finding;

use super::function::Body;
use super::signature::{Parameter, Role};
use super::{Function, Library, Value};
use crate::Result;

/// A call whose arguments have their names and defaults. It notes which of them were read, so
/// that none is passed over. A function that only renames an op becomes a call of that op.
pub struct Invocation<T> {
    pub(super) function: Function,
    /// One for each parameter.
    pub(super) values: Vec<Value<T>>,
    /// For a node of a graph, the attributes that its inputs imply, such as `T`.
    pub(super) implied: Vec<(String, Value<T>)>,
    /// One bit for each argument that differs from its default, and has not been read.
    unread: Cell<u128>,
}

/// Turns the name of a type into the type, where one is wanted.
fn typed<T>(parameter: &Parameter, value: Value<T>) -> Value<T> {
    match value.as_type() {
        Some(data_type) if parameter.takes_type() => Value::Type(data_type),
        _ => value,
    }
}

impl Function {
    /// Matches arguments to parameters.
    pub fn bind<T>(
        &self,
        positional: Vec<Value<T>>,
        keywords: Vec<(&str, Value<T>)>,
    ) -> Result<Invocation<T>> {
        let mut given: Vec<Option<Value<T>>> = self.parameters.iter().map(|_| None).collect();
        // A class of `keras.ops` keeps some arguments in its config wherever they stand, and is
        // called with the others.
        if self.library == Library::KerasOps {
            self.place_keywords(keywords, &mut given)?;
            self.place_positional(positional, &mut given)?;
        } else {
            self.place_positional(positional, &mut given)?;
            self.place_keywords(keywords, &mut given)?;
        }
        let invocation = self.complete(given)?;
        match self.body {
            Body::Op(op) if !self.is_op => invocation.into_op(op),
            _ => Ok(invocation),
        }
    }

    fn place_keywords<T>(
        &self,
        keywords: Vec<(&str, Value<T>)>,
        given: &mut [Option<Value<T>>],
    ) -> Result<()> {
        for (keyword, value) in keywords {
            match self.position(keyword) {
                // An old name that is not used is None.
                Some(at) if value.is_none() && given[at].is_some() => {}
                Some(at) => given[at] = Some(value),
                None if keyword == "name" || value.is_off() => {}
                None => return Err(self.unknown(keyword)),
            }
        }
        Ok(())
    }

    /// Gives each argument to the next parameter that has none.
    fn place_positional<T>(
        &self,
        positional: Vec<Value<T>>,
        given: &mut [Option<Value<T>>],
    ) -> Result<()> {
        if positional.len() > self.max_positional {
            return Err(self.too_many());
        }
        let mut positional = positional.into_iter();
        for (parameter, slot) in self.parameters.iter().zip(given) {
            if slot.is_none() && parameter.role == Role::Rest {
                *slot = Some(Value::List(positional.by_ref().collect()));
            } else if slot.is_none() {
                *slot = positional.next();
            }
        }
        if positional.any(|extra| !extra.is_none()) {
            return Err(self.too_many());
        }
        Ok(())
    }

    /// Fills in the defaults.
    pub(super) fn complete<T>(&self, given: Vec<Option<Value<T>>>) -> Result<Invocation<T>> {
        let mut values = Vec::new();
        let mut unread = 0;
        for (at, (parameter, given)) in self.parameters.iter().zip(given).enumerate() {
            let default = parameter.default().map(|value| typed(parameter, value));
            let value = match (given, default) {
                (Some(Value::None), Some(default)) if self.none_is_default(parameter) => default,
                (Some(given), default) => {
                    let given = typed(parameter, given);
                    let is_default = default.is_some_and(|default| default.means(&given));
                    if !is_default && parameter.role != Role::Ignored {
                        unread |= 1 << at;
                    }
                    given
                }
                (None, Some(default)) => default,
                (None, None) => {
                    let cause = format!(
                        "{} is called without its argument '{}'",
                        self.name,
                        parameter.name()
                    );
                    return Err(Finding::unsupported(cause));
                }
            };
            values.push(value);
        }
        Ok(Invocation {
            function: self.clone(),
            values,
            implied: Vec::new(),
            unread: Cell::new(unread),
        })
    }

    /// In TensorFlow `None` asks for the default, except in place of a function.
    fn none_is_default(&self, parameter: &Parameter) -> bool {
        self.library == Library::TensorFlow && !parameter.name().ends_with("_fn")
    }

    pub(super) fn unknown(&self, keyword: &str) -> Finding {
        Finding::unsupported(format!(
            "unmoor does not know the argument '{keyword:.60}' of {}",
            self.name
        ))
    }

    fn too_many(&self) -> Finding {
        Finding::unsupported(format!(
            "{} is given more positional arguments than unmoor knows",
            self.name
        ))
    }
}

impl<T> Invocation<T> {
    /// The op's name, as in `AddV2`, or else the first name of the function, as in `reduce_sum`.
    pub fn name(&self) -> &'static str {
        self.function.name
    }

    /// The argument at a position, or its default.
    pub fn at(&self, position: usize) -> &Value<T> {
        self.unread.set(self.unread.get() & !(1 << position));
        self.values.get(position).unwrap_or(&Value::None)
    }

    /// The argument that has this among its names, or its default. It is `None` if the function
    /// has no such parameter.
    pub fn get(&self, name: &str) -> &Value<T> {
        match self.function.position(name) {
            Some(position) => self.at(position),
            None => &Value::None,
        }
    }

    /// Whose function it is.
    pub fn library(&self) -> Library {
        self.function.library
    }

    /// Each argument that differs from its default and has not been read, with its parameter.
    pub fn unread(&self) -> Vec<(Parameter, &Value<T>)> {
        let parameters = self.function.parameters.iter().copied();
        let arguments = parameters.zip(&self.values).enumerate();
        let unread = arguments.filter(|&(position, _)| self.is_unread(position));
        unread.map(|(_, argument)| argument).collect()
    }

    /// Whether an argument differs from its default, and has not been read.
    pub(super) fn is_unread(&self, position: usize) -> bool {
        self.unread.get() >> position & 1 == 1
    }

    /// Refuses an argument that was not read, since it may change the result.
    pub fn check_all_read(&self) -> Result<()> {
        match (0..self.values.len()).find(|&position| self.is_unread(position)) {
            Some(position) => Err(self.unsupported(self.function.parameters[position].name())),
            None => Ok(()),
        }
    }

    /// The refusal of an argument's value.
    pub(super) fn unsupported(&self, name: &str) -> Finding {
        let value = self.get(name);
        let function = self.name();
        Finding::unsupported(if value.tensors().is_empty() {
            format!(
                "{function} is not supported with {name}={:.80}",
                value.to_string()
            )
        } else {
            format!("{function} is not supported with this tensor as its '{name}'")
        })
    }

    /// All arguments, to change them. That does not count as reading them.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Value<T>> {
        let implied = self.implied.iter_mut().map(|(_, value)| value);
        self.values.iter_mut().chain(implied)
    }

    /// The call of the op that this function only renames.
    fn into_op(mut self, op: &str) -> Result<Self> {
        let op = Function::op(op).ok_or_else(|| self.function.unknown(op))?;
        let mut given: Vec<Option<Value<T>>> = op.parameters.iter().map(|_| None).collect();
        for (at, parameter) in self.function.parameters.iter().enumerate() {
            let by_name = parameter.names().find_map(|name| op.position(name));
            let role = op.parameters.get(at).map(|own| own.role);
            let target = match (by_name, role) {
                _ if parameter.role == Role::Ignored => continue,
                (Some(target), _) => target,
                (None, Some(Role::Input(_))) => at,
                _ if self.is_unread(at) => return Err(self.unsupported(parameter.name())),
                _ => continue,
            };
            given[target] = Some(std::mem::replace(&mut self.values[at], Value::None));
        }
        op.complete(given)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bind(name: &str, keywords: Vec<(&str, Value<char>)>) -> Result<Invocation<char>> {
        let function = Function::find(Library::TensorFlow, name).unwrap();
        function.bind(vec![Value::Tensor('x')], keywords)
    }

    #[test]
    fn a_function_that_renames_an_op_becomes_that_op() {
        let call = bind("math.argmax", vec![("axis", Value::None)]).unwrap();
        assert_eq!(call.name(), "ArgMax");
        assert_eq!(call.get("dimension").as_int(), Some(0));
    }

    #[test]
    fn an_unused_old_name_does_not_hide_the_new_one() {
        let keywords = vec![("axis", 1.into()), ("squeeze_dims", Value::None)];
        let call = bind("compat.v1.squeeze", keywords).unwrap();
        assert_eq!(call.get("axis").as_ints(), Some(vec![1]));
    }

    #[test]
    fn an_argument_that_is_unknown_or_was_not_read_is_refused() {
        let unknown = bind("math.cumsum", vec![("twice", Value::Bool(true))]);
        assert!(unknown.is_err_and(|finding| finding.cause.contains("'twice'")));

        let call = bind("math.cumsum", vec![("reverse", Value::Bool(true))]).unwrap();
        call.get("x");
        call.get("axis");
        let unread = call.check_all_read();
        assert!(unread.is_err_and(|finding| finding.cause.contains("reverse=True")));
        call.get("reverse");
        assert!(call.check_all_read().is_ok());
    }
}
