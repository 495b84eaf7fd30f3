//! Tests a pass on a small graph, with no TensorFlow and no runtime. [`Case::after`] runs the pass,
//! and checks with a plain interpreter that the outputs keep their values.

mod interpreter;
mod reference;

use std::collections::HashMap;

use itertools::Itertools;
use unmoor_graph::{DType, Tensor, Value};
use unmoor_model::ops::Op;
use unmoor_model::{Builder, Expr, Model, Padding, Port, Sliding};

use interpreter::Interpreter;

/// What an open size is when a model is run on samples.
const OPEN_SIZE: usize = 3;

/// The type and the shape of an input. A size of -1 is open.
pub struct Input(pub DType, pub &'static [i64]);

/// A float32 input.
pub fn floats(shape: &'static [i64]) -> Input {
    Input(DType::F32, shape)
}

/// A tensor of these numbers.
pub fn tensor(dtype: DType, shape: &[usize], numbers: &[f64]) -> Tensor {
    Tensor::from_floats(dtype, numbers).reshape(shape)
}

/// Varied numbers: floats between -2 and 2, integers from 0 to 2, and both truths.
pub fn sample(dtype: DType, shape: &[usize], seed: usize) -> Tensor {
    let number = |at: usize| {
        let wave = 2.0 * ((at * at + 7 * seed + 1) as f64).sin();
        match dtype {
            DType::Bool => f64::from(wave > -0.5),
            _ if dtype.is_float() => wave,
            _ => wave.abs().round(),
        }
    };
    let numbers = (0..shape.iter().product()).map(number).collect_vec();
    tensor(dtype, shape, &numbers)
}

/// Float32 weights in the same graph as `beside`. Each seed gives others.
pub fn weights<'b>(beside: Expr<'b>, shape: &[usize], seed: usize) -> Expr<'b> {
    beside
        .builder()
        .constant(sample(DType::F32, shape, 10 + seed))
}

/// One step at a time over two axes, with no padding.
pub fn plain_sliding() -> Sliding {
    Sliding {
        strides: vec![1, 1],
        dilations: vec![1, 1],
        padding: Padding::Valid,
    }
}

/// Convolves a channels-first image with a 2 by 2 kernel, to as many channels as it has.
pub fn conv(image: Expr) -> Expr {
    let channels = image.known_size(1).unwrap() as usize;
    let kernel = weights(image, &[channels, channels, 2, 2], 0);
    image.conv(kernel, 1, &plain_sliding()).unwrap()
}

fn name(op: &Op) -> String {
    let spelled = match op {
        Op::Unary(kind) => format!("{kind:?}"),
        Op::Binary(kind) => format!("{kind:?}"),
        _ => format!("{op:?}"),
    };
    spelled
        .chars()
        .take_while(char::is_ascii_alphanumeric)
        .collect()
}

fn formula(value: Expr) -> String {
    let Some(applied) = value.def() else {
        return if value.constant().is_some() {
            "constant".into()
        } else {
            value.origin().name.clone()
        };
    };
    let inputs = applied.inputs().into_iter();
    let varying = inputs.filter(|input| input.fact().constant.is_none());
    format!(
        "{}({})",
        name(&applied.node.op),
        varying.map(formula).join(", ")
    )
}

/// Panics unless two tensors are equal, but for the rounding of floats.
#[track_caller]
pub fn assert_close(got: &Tensor, wanted: &Tensor) {
    assert_eq!((got.dtype(), got.shape()), (wanted.dtype(), wanted.shape()));
    if !got.dtype().is_float() {
        return assert_eq!(got.wide_ints(), wanted.wide_ints());
    }
    let is_close = |(a, b): (f64, f64)| {
        a == b
            || a.is_nan() && b.is_nan()
            || b.is_finite() && (a - b).abs() <= 2e-5 * b.abs().max(1.0)
    };
    let got = got.floats();
    let wanted = wanted.floats();
    assert!(
        got.iter().copied().zip(wanted.clone()).all(is_close),
        "{got:?} is not {wanted:?}"
    );
}

/// A model, which remembers what its outputs were before any pass.
pub struct Case {
    /// The model as it is now.
    pub model: Model,
    original: Vec<Value>,
}

impl Case {
    /// A model of one output. Its inputs are called x, y and z.
    pub fn new<const N: usize>(
        inputs: [Input; N],
        build: impl for<'b> Fn([Expr<'b>; N]) -> Expr<'b>,
    ) -> Self {
        Self::with_outputs(inputs, |inputs| vec![build(inputs)])
    }

    /// The same, with several outputs.
    pub fn with_outputs<const N: usize>(
        inputs: [Input; N],
        build: impl for<'b> Fn([Expr<'b>; N]) -> Vec<Expr<'b>>,
    ) -> Self {
        Self::build(&inputs, &|inputs| {
            build(std::array::from_fn(|at| inputs[at]))
        })
    }

    fn build(inputs: &[Input], build: &dyn for<'b> Fn(&[Expr<'b>]) -> Vec<Expr<'b>>) -> Self {
        let builder = Builder::default();
        let declare = |(Input(dtype, shape), name): (&Input, &str)| {
            builder.enter(name, "input");
            Port::new(name, builder.input(*dtype, Some(shape)))
        };
        let inputs = inputs
            .iter()
            .zip(["x", "y", "z"])
            .map(declare)
            .collect_vec();
        builder.enter("node", "op");
        let outputs = build(
            &inputs
                .iter()
                .map(|port| builder.expr(port.value))
                .collect_vec(),
        );
        let outputs = outputs
            .into_iter()
            .map(|output| Port::new("output", output))
            .collect_vec();
        let original = outputs.iter().map(|port| port.value).collect();
        let model = Model {
            builder,
            inputs,
            outputs,
            defaults: Vec::new(),
        };
        assert_eq!(model.refusals(), []);
        Self { model, original }
    }

    /// Runs a pass, and checks that the outputs keep their values on sample inputs.
    #[track_caller]
    pub fn after(mut self, pass: impl FnOnce(&mut Model)) -> Self {
        pass(&mut self.model);
        assert_eq!(self.model.refusals(), []);
        self.assert_unchanged_on(&self.samples());
        self
    }

    /// A sample for each input.
    pub fn samples(&self) -> Vec<Tensor> {
        let draw = |(seed, port): (usize, &Port)| {
            let input = self.model.builder.expr(port.value);
            let dims = input.dims().unwrap().into_iter();
            let shape = dims.map(|dim| dim.known().map_or(OPEN_SIZE, |size| size as usize));
            sample(input.dtype(), &shape.collect_vec(), seed)
        };
        self.model.inputs.iter().enumerate().map(draw).collect()
    }

    /// Checks that the outputs have the values that they had before any pass.
    #[track_caller]
    pub fn assert_unchanged_on(&self, inputs: &[Tensor]) {
        for (&before, after) in self.original.iter().zip(&self.model.outputs) {
            assert_close(
                &self.evaluate(after.value, inputs),
                &self.evaluate(before, inputs),
            );
        }
    }

    /// The value of the first output.
    pub fn run(&self, inputs: &[Tensor]) -> Tensor {
        self.evaluate(self.model.outputs[0].value, inputs)
    }

    fn evaluate(&self, value: Value, inputs: &[Tensor]) -> Tensor {
        let given = self.model.inputs.iter().zip(inputs);
        let known: HashMap<_, _> = given
            .map(|(port, input)| (port.value, vec![input.clone()]))
            .collect();
        Interpreter { known }.tensor(self.model.builder.expr(value))
    }

    /// The outputs as formulas, such as `Relu(Conv(x))`. Constant operands are left out.
    pub fn formula(&self) -> String {
        self.model
            .output_values()
            .into_iter()
            .map(formula)
            .join("; ")
    }

    /// How many live nodes have the op of this name, those in loops and branches too.
    pub fn count(&self, op: &str) -> usize {
        let nodes = self
            .model
            .live()
            .nodes()
            .map(|id| self.model.builder.applied(id));
        nodes.filter(|applied| name(&applied.node.op) == op).count()
    }

    /// The first output.
    pub fn output(&self) -> Expr<'_> {
        self.model.output_values()[0]
    }
}
