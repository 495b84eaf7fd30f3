//! Finds a function by its name.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use unmoor_model::Expr;

use super::arguments::Arguments;
use super::signature::{self, Parameter};
use super::{keras, tensorflow};
use crate::{Data, Result};

/// Whose function it is. That decides what `None` means, and how types are promoted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    /// `tf`
    TensorFlow,
    /// `keras.ops`
    KerasOps,
}

/// What a function does.
#[derive(Clone, Copy)]
pub(super) enum Body {
    /// It is this op. An argument goes to the op's parameter of the same name, or else to the
    /// input at its own position.
    Op(&'static str),
    /// It applies this op in a way that several functions share.
    With(
        for<'b> fn(&Arguments<'b>, &str) -> Result<Vec<Data<'b>>>,
        &'static str,
    ),
    /// It gives one real tensor.
    Single(for<'b> fn(&Arguments<'b>) -> Result<Expr<'b>>),
    /// It gives several tensors, or a complex one.
    Multiple(for<'b> fn(&Arguments<'b>) -> Result<Vec<Data<'b>>>),
}

/// Functions, each [declared](signature) beside what it does.
pub(super) type Table = &'static [(&'static str, Body)];

type Index = FxHashMap<String, (&'static str, Body)>;

static TENSORFLOW: LazyLock<Index> = LazyLock::new(|| index(tensorflow::TABLES, str::to_owned));
static KERAS: LazyLock<Index> = LazyLock::new(|| index(keras::TABLES, keras_key));
static OPS: LazyLock<FxHashMap<&str, &str>> = LazyLock::new(|| {
    let lines = include_str!("ops.txt").lines().skip(1);
    let named = lines.filter_map(|line| Some((line.split_once('(')?.0, line)));
    named.collect()
});

fn index(tables: &[Table], key: fn(&str) -> String) -> Index {
    let mut index = Index::default();
    for &(declaration, body) in tables.iter().copied().flatten() {
        for name in signature::names(declaration) {
            index.insert(key(name), (declaration, body));
        }
    }
    index
}

/// `keras.ops` has a function `leaky_relu` and a class `LeakyRelu`. Both have one key.
fn keras_key(name: &str) -> String {
    name.replace('_', "").to_lowercase()
}

/// A name means the same at the top of `tf` as in these modules, if it is in several of them.
fn without_module(name: &str) -> &str {
    let modules = ["math.", "nn.", "dtypes."];
    let stripped = modules.iter().find_map(|module| name.strip_prefix(module));
    stripped.unwrap_or(name)
}

/// A function of TensorFlow or of `keras.ops`.
#[derive(Clone)]
pub struct Function {
    pub(super) library: Library,
    pub(super) name: &'static str,
    pub(super) parameters: Vec<Parameter>,
    /// How many arguments may be given by position.
    pub(super) max_positional: usize,
    pub(super) body: Body,
    /// Whether `parameters` are those of an op.
    pub(super) is_op: bool,
}

impl Function {
    /// The function of this name, if it is known. TensorFlow's are named as after `tf.`, such as
    /// `math.add`, `compat.v1.where` or `raw_ops.AddV2`. Those of Keras are named without a
    /// module, either as the function or as its class.
    pub fn find(library: Library, name: &str) -> Option<Self> {
        if library == Library::KerasOps {
            return Self::declared(library, KERAS.get(&keras_key(name))?);
        }
        if let Some(op) = name.strip_prefix("raw_ops.") {
            return Self::op(op);
        }
        let Some(old) = name.strip_prefix("compat.v1.").map(without_module) else {
            return Self::declared(library, TENSORFLOW.get(without_module(name))?);
        };
        if let Some(own) = TENSORFLOW.get(&format!("v1.{old}")) {
            return Self::declared(library, own);
        }
        // The other functions of TensorFlow 1 have today's keywords, but in another order.
        Some(Self {
            max_positional: 1,
            ..Self::declared(library, TENSORFLOW.get(old)?)?
        })
    }

    /// A stateless op of TensorFlow, whether or not it can be converted.
    pub fn op(name: &str) -> Option<Self> {
        let (&name, line) = OPS.get_key_value(name)?;
        Some(Self {
            library: Library::TensorFlow,
            name,
            parameters: signature::of_op(line),
            max_positional: usize::MAX,
            body: Body::Op(name),
            is_op: true,
        })
    }

    fn declared(library: Library, &(declaration, body): &(&'static str, Body)) -> Option<Self> {
        match (signature::of_function(declaration), body) {
            (None, Body::Op(op)) => Self::op(op),
            (parameters, _) => Some(Self {
                library,
                name: signature::names(declaration).next()?,
                parameters: parameters?,
                max_positional: usize::MAX,
                body,
                is_op: false,
            }),
        }
    }

    /// The name that its calls have. See [`Invocation::name`](super::Invocation::name).
    pub fn name(&self) -> &'static str {
        match self.body {
            Body::Op(op) => op,
            _ => self.name,
        }
    }

    /// Whether the op table has the op that it stands on.
    pub fn is_supported(&self) -> bool {
        match self.body {
            Body::Op(op) | Body::With(_, op) => crate::is_known(op),
            Body::Single(_) | Body::Multiple(_) => true,
        }
    }

    /// Whether it has a parameter of this name.
    pub fn takes(&self, keyword: &str) -> bool {
        self.position(keyword).is_some()
    }

    pub(super) fn position(&self, name: &str) -> Option<usize> {
        self.parameters.iter().position(|own| own.is_named(name))
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::python::Value;

    fn all_names(tables: &[Table]) -> Vec<&'static str> {
        let entries = tables.iter().copied().flatten();
        entries
            .flat_map(|entry| signature::names(entry.0))
            .collect()
    }

    #[test]
    fn no_function_is_declared_twice() {
        assert_eq!(all_names(tensorflow::TABLES).len(), TENSORFLOW.len());
        assert_eq!(all_names(keras::TABLES).len(), KERAS.len());
    }

    #[test]
    fn each_function_takes_its_required_arguments_and_hands_them_to_its_op() {
        for (library, index) in [
            (Library::TensorFlow, &TENSORFLOW),
            (Library::KerasOps, &KERAS),
        ] {
            for (name, entry) in index.iter() {
                let function = Function::declared(library, entry).expect(name);
                if let Body::With(_, op) = function.body {
                    assert!(Function::op(op).is_some(), "{name} names no op");
                }
                let required = function
                    .parameters
                    .iter()
                    .filter(|parameter| parameter.default::<()>().is_none())
                    .map(|parameter| (parameter.name(), Value::Tensor(())))
                    .collect_vec();
                let bound = function.bind(Vec::new(), required);
                assert_eq!(bound.err().map(|finding| finding.cause), None, "{name}");
            }
        }
    }

    #[test]
    fn each_op_of_the_table_has_a_signature() {
        let ops = crate::supported_ops().into_iter().flat_map(|(_, ops)| ops);
        // Only optimisers write the fused ops, so Python cannot call them.
        let is_fused = |op: &str| {
            op.starts_with("_Fused") || matches!(op, "FusedDepthwiseConv2dNative" | "Prelu")
        };
        let lacking = ops
            .filter(|op| !is_fused(op) && Function::op(op).is_none())
            .collect_vec();
        assert_eq!(lacking, [""; 0]);
    }
}
