//! The layers that policies are made of. Each takes its parameters by name, so that any left over
//! show.

use unmoor_graph::{DType, Dim, Fact, Tensor};
use unmoor_model::ops::Op;
use unmoor_model::{Builder, Code, Expr, Finding, Port, Sliding};

use crate::policy::Policy;

/// The names of a layer's kernel and bias in Stable Baselines' own layers, `tf.layers` and
/// `tf.contrib`.
pub(crate) type Spelling = [&'static str; 2];
pub(crate) const OWN: Spelling = ["w", "b"];
pub(crate) const LAYERS: Spelling = ["kernel", "bias"];
pub(crate) const CONTRIB: Spelling = ["weights", "biases"];

pub(crate) type Built<'b> = Result<Expr<'b>, Finding>;

/// The name that TensorFlow gives to the layer of a kind that has so many before it.
pub(crate) fn numbered(name: &str, before: usize) -> String {
    if before == 0 {
        name.to_owned()
    } else {
        format!("{name}_{before}")
    }
}

pub(crate) struct Network<'b> {
    pub b: &'b Builder,
    pub policy: &'b Policy,
    /// Those that no layer has taken yet, in the order in which they were made.
    parameters: Vec<(String, Tensor)>,
    shapes: &'b [(String, Option<Vec<i64>>)],
    batch: Dim,
    inputs: Vec<Port>,
    taken: (u64, u64),
}

impl<'b> Network<'b> {
    pub fn new(
        b: &'b Builder,
        policy: &'b Policy,
        mut parameters: Vec<(String, Tensor)>,
        shapes: &'b [(String, Option<Vec<i64>>)],
    ) -> Self {
        parameters
            .iter_mut()
            .for_each(|(name, _)| name.truncate(name.trim_end_matches(":0").len()));
        let fixed = shapes
            .iter()
            .find_map(|(_, shape)| shape.as_ref()?.first().filter(|size| **size >= 0));
        let batch = b.symbols().or_fresh(fixed.copied().map(Dim::Known));
        Self {
            b,
            policy,
            parameters,
            shapes,
            batch,
            inputs: Vec::new(),
            taken: (0, 0),
        }
    }

    /// An input with this shape for each of the batch.
    pub fn input(&mut self, name: &str, dtype: DType, sample: &[usize]) -> Built<'b> {
        let dims: Vec<_> = [self.batch]
            .into_iter()
            .chain(sample.iter().map(|&size| Dim::Known(size as i64)))
            .collect();
        let fits = |shape: &[i64]| {
            shape.len() == dims.len()
                && shape
                    .iter()
                    .zip(&dims)
                    .all(|(&size, dim)| size < 0 || dim.known() == Some(size))
        };
        if self
            .shapes
            .iter()
            .any(|(given, shape)| given == name && !shape.as_deref().is_none_or(fits))
        {
            let cause = format!(
                "the shape given does not fit '{name}', which is a batch of samples of shape \
                 {sample:?}"
            );
            let advice =
                "Change only the batch size, which comes first, and give all inputs the same one.";
            return Err(Finding::new(Code::InvalidOption, cause, advice).at("--inputs"));
        }
        self.b.enter(name, "Input");
        let input = self.b.input_like(Fact::new(dtype, Some(dims)));
        self.inputs.push(Port::new(name, input));
        Ok(input)
    }

    /// Where the first parameter of a scope stands among those that are left.
    pub fn position(&self, scope: &str) -> Option<usize> {
        self.parameters.iter().position(|(name, _)| {
            name.strip_prefix(scope)
                .is_some_and(|rest| rest.starts_with('/'))
        })
    }

    pub fn has(&self, scope: &str) -> bool {
        self.position(scope).is_some()
    }

    /// Drops the parameters of a scope that only training reads.
    pub fn discard(&mut self, scope: &str) {
        while let Some(position) = self.position(scope) {
            self.parameters.remove(position);
        }
    }

    /// Fails if a parameter of this scope was neither taken nor discarded.
    pub fn check_all_taken(&self, scope: &str) -> Result<(), Finding> {
        let Some(position) = self.position(scope) else {
            return Ok(());
        };
        let (name, _) = &self.parameters[position];
        Err(self.policy.misfit(format!(
            "the parameter {name:?} belongs to no layer that unmoor knows"
        )))
    }

    /// The inputs, and the elements and bytes of the parameters that were taken.
    pub fn finish(self) -> (Vec<Port>, (u64, u64)) {
        (self.inputs, self.taken)
    }

    /// Takes a float parameter whose shape passes a test.
    fn take_if(
        &mut self,
        name: &str,
        wanted: &str,
        fits: impl Fn(&[usize]) -> bool,
    ) -> Result<Tensor, Finding> {
        let position = self.parameters.iter().position(|(known, _)| known == name);
        let position = position.ok_or_else(|| {
            self.policy
                .misfit(format!("the parameter {name} is missing"))
        })?;
        let (_, tensor) = self.parameters.remove(position);
        if !tensor.dtype().is_float() || tensor.is_empty() || !fits(tensor.shape()) {
            return Err(self.policy.misfit(format!(
                "{name} is {tensor:?}, where floats of shape {wanted} are needed"
            )));
        }
        self.b.note_parameter(name, &tensor);
        self.taken.0 += tensor.len() as u64;
        self.taken.1 += tensor.byte_len() as u64;
        Ok(tensor)
    }

    pub fn take(&mut self, name: &str, shape: &[usize]) -> Result<Tensor, Finding> {
        self.take_if(name, &format!("{shape:?}"), |found| found == shape)
    }

    pub fn weight(&mut self, name: &str, shape: &[usize]) -> Built<'b> {
        Ok(self.b.constant(self.take(name, shape)?.cast(DType::F32)))
    }

    /// The product with a matrix that has so many columns, or any number.
    fn project(&mut self, x: Expr<'b>, name: &str, columns: Option<usize>) -> Built<'b> {
        let rows = self.width(x)?;
        let wanted = format!(
            "[{rows}, {}]",
            columns.map_or("any".into(), |columns| columns.to_string())
        );
        let fits =
            |shape: &[usize]| matches!(*shape, [r, c] if r == rows && columns.unwrap_or(c) == c);
        let matrix = self.take_if(name, &wanted, fits)?;
        Ok(x.matmul(self.b.constant(matrix.cast(DType::F32))))
    }

    /// The number of features in each of the batch.
    fn width(&self, x: Expr) -> Result<usize, Finding> {
        let width = x.dims().and_then(|dims| {
            dims.get(1..)?
                .iter()
                .map(|dim| dim.known())
                .product::<Option<i64>>()
        });
        width
            .map(|width| width as usize)
            .ok_or_else(|| self.policy.misfit("the layers do not fit the observations"))
    }

    pub fn dense(
        &mut self,
        x: Expr<'b>,
        scope: &str,
        [kernel, bias]: Spelling,
        units: Option<usize>,
    ) -> Built<'b> {
        self.b.enter(scope, "Dense");
        let product = self.project(x, &format!("{scope}/{kernel}"), units)?;
        Ok(product + self.weight(&format!("{scope}/{bias}"), &[self.width(product)?])?)
    }

    /// A dense layer, the layer norm of this scope if there is one, and the activation.
    pub fn hidden(
        &mut self,
        x: Expr<'b>,
        scope: &str,
        spelling: Spelling,
        norm: Option<&str>,
    ) -> Built<'b> {
        let mut x = self.dense(x, scope, spelling, None)?;
        if let Some(norm) = norm.filter(|norm| self.has(norm)) {
            self.b.enter(norm, "LayerNorm");
            x = self.layer_norm(x, norm, ["gamma", "beta"], 1e-12)?;
        }
        Ok((self.policy.activation)(x))
    }

    fn layer_norm(&mut self, x: Expr<'b>, scope: &str, names: Spelling, epsilon: f32) -> Built<'b> {
        let shape = [self.width(x)?];
        let [gain, offset] = names.map(|name| self.weight(&format!("{scope}/{name}"), &shape));
        Ok(self.b.emit(
            Op::LayerNorm {
                axis: -1,
                epsilon: epsilon.into(),
            },
            &[x, gain?, offset?],
        ))
    }

    /// A vector for each observation: what the Nature CNN of this scope makes of it, or else its
    /// elements.
    pub fn features(&mut self, mut x: Expr<'b>, scope: &str) -> Built<'b> {
        if !self.has(&format!("{scope}/c1")) {
            return self.flatten(x);
        }
        if x.rank() != Some(4) {
            return Err(self
                .policy
                .misfit("the policy has convolutions, but the observations are not images"));
        }
        x = x.transpose(&[0, 3, 1, 2]);
        for (name, filters, size, stride) in [("c1", 32, 8, 4), ("c2", 64, 4, 2), ("c3", 64, 3, 1)]
        {
            let layer = format!("{scope}/{name}");
            let channels = x.known_size(1).unwrap_or(0) as usize;
            self.b.enter(&layer, "Conv2D");
            let kernel = self.weight(&format!("{layer}/w"), &[size, size, channels, filters])?;
            let fits = |shape: &[usize]| shape == [filters] || shape == [1, filters, 1, 1];
            let bias = self.take_if(
                &format!("{layer}/b"),
                &format!("[1, {filters}, 1, 1]"),
                fits,
            )?;
            let sliding = Sliding {
                strides: vec![stride; 2],
                dilations: vec![1; 2],
                padding: self.policy.padding.clone(),
            };
            let convolved = x.conv(kernel.transpose(&[3, 2, 0, 1]), 1, &sliding)?;
            let bias = bias.cast(DType::F32).reshape(&[filters, 1, 1]);
            x = (convolved + self.b.constant(bias)).relu();
        }
        let flat = self.flatten(x.transpose(&[0, 2, 3, 1]))?;
        // An actor's second hidden layer shares this scope, but spells its parameters differently.
        Ok(self
            .dense(flat, &format!("{scope}/fc1"), OWN, Some(512))?
            .relu())
    }

    fn flatten(&self, x: Expr<'b>) -> Built<'b> {
        Ok(if x.rank() == Some(2) {
            x
        } else {
            x.reshape_to(&[-1, self.width(x)? as i64])
        })
    }

    /// One step of an LSTM, which adds the inputs `state` and `mask`. Gives its output and its new
    /// state.
    pub fn lstm(&mut self, x: Expr<'b>, scope: &str) -> Result<[Expr<'b>; 2], Finding> {
        let name = |name: &str| format!("{scope}/{name}");
        let is_normalised = self
            .parameters
            .iter()
            .any(|(known, _)| *known == name("gx"));
        let norm = |network: &mut Self, x, names| {
            if is_normalised {
                network.layer_norm(x, scope, names, 1e-5)
            } else {
                Ok(x)
            }
        };
        self.b.enter(scope, "LSTM");
        let from_input = self.project(x, &name("wx"), None)?;
        let units = self.width(from_input)?.div_ceil(4);
        let state = self.input("state", DType::F32, &[2 * units])?;
        let mask = self.input("mask", DType::F32, &[])?;

        self.b.enter(scope, "LSTM");
        let [cell, hidden] = (state * (1.0 - mask).unsqueeze(&[1])).split_n(1);
        let from_state = self.project(hidden, &name("wh"), Some(4 * units))?;
        let bias = self.weight(&name("b"), &[self.width(from_input)?])?;
        let gates =
            norm(self, from_input, ["gx", "bx"])? + norm(self, from_state, ["gh", "bh"])? + bias;
        let [input, forget, output, candidate] = gates.split_n(1);
        let cell = forget.sigmoid() * cell + input.sigmoid() * candidate.tanh();
        let hidden = output.sigmoid() * norm(self, cell, ["gc", "bc"])?.tanh();
        Ok([hidden, self.b.concat(&[cell, hidden], 1)])
    }
}
