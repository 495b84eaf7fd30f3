//! Normalisation and rescaling.

use itertools::Itertools;
use unmoor_model::ops::{Op, Reduction};
use unmoor_model::{Code, Expr, Finding};

use super::basic::size_or_any;
use crate::Result;
use crate::import::Call;

/// Weights that have a value for each position along some axes of `x`.
struct Along<'c, 'a, 'b> {
    c: &'c Call<'a, 'b>,
    x: Expr<'b>,
    axes: Vec<i64>,
}

impl<'c, 'a, 'b> Along<'c, 'a, 'b> {
    fn of(c: &'c Call<'a, 'b>) -> Result<Self> {
        let x = c.float()?;
        Ok(Self {
            c,
            x,
            axes: c.axes("axis", x)?,
        })
    }

    fn rank(&self) -> i64 {
        self.x.rank().unwrap_or(0) as i64
    }

    /// Gives a value with just those axes a shape that broadcasts against `x`.
    fn aligned(&self, value: Expr<'b>) -> Expr<'b> {
        let first = self.axes.first().copied().unwrap_or(self.rank());
        let others = (first..self.rank())
            .filter(|axis| !self.axes.contains(axis))
            .map(|axis| axis - first)
            .collect_vec();
        if others.is_empty() {
            value
        } else {
            value.unsqueeze(&others)
        }
    }

    fn weight(&self, name: &str) -> Result<Expr<'b>> {
        // With several axes, Keras 2's batch norm keeps the others too.
        if self
            .c
            .stored(name)?
            .is_some_and(|stored| stored.shape().len() as i64 == self.rank())
        {
            let size = |axis| {
                if self.axes.contains(&axis) {
                    size_or_any(self.x, axis)
                } else {
                    1
                }
            };
            return self
                .c
                .weight(name, &(0..self.rank()).map(size).collect_vec());
        }
        Ok(self.aligned(
            self.c.weight(
                name,
                &self
                    .axes
                    .iter()
                    .map(|&axis| size_or_any(self.x, axis))
                    .collect_vec(),
            )?,
        ))
    }

    /// Gamma and beta, where the layer has them.
    fn affine(&self) -> Result<[Option<Expr<'b>>; 2]> {
        let weight = |flag, name| {
            self.c
                .flag(flag, true)
                .then(|| self.weight(name))
                .transpose()
        };
        Ok([weight("scale", "gamma")?, weight("center", "beta")?])
    }
}

fn scaled<'b>(x: Expr<'b>, [gamma, beta]: [Option<Expr<'b>>; 2]) -> Expr<'b> {
    let x = gamma.map_or(x, |gamma| x * gamma);
    beta.map_or(x, |beta| x + beta)
}

pub fn batch<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let along = Along::of(c)?;
    let ([gamma, beta], x) = (along.affine()?, along.x);
    let (mean, variance) = if c.training && c.flag("trainable", true) {
        if c.flag("renorm", false)
            || c.option("virtual_batch_size").is_some()
            || c.input()?.mask.is_some()
        {
            return Err(c.unsupported(
                "it is called with training=True, and has renorm, virtual batches or a mask",
            ));
        }
        let moments = x.moments(
            &(0..along.rank())
                .filter(|axis| !along.axes.contains(axis))
                .collect_vec(),
        );
        let cause = "the model calls it with training=True, so each result depends on the rest of its batch";
        c.b.warn(
            moments.0,
            Finding::new(
                Code::TrainingMode,
                cause,
                "If that is not meant, build the model without.",
            ),
        );
        moments
    } else {
        (
            along.weight("moving_mean")?,
            along.weight("moving_variance")?,
        )
    };
    let factor = scaled(
        (variance + c.number("epsilon", 1e-3)?).rsqrt(),
        [gamma, None],
    );
    Ok(scaled(x - mean, [Some(factor), beta]))
}

pub fn layer<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (along, epsilon) = (Along::of(c)?, c.number("epsilon", 1e-3)?);
    let (x, axes) = (along.x, &along.axes);
    if c.flag("rms_scaling", false) {
        c.ignoring("scale center");
        return Ok(x * (x.moments(axes).1 + epsilon).rsqrt() * along.weight("gamma")?);
    }
    let [gamma, beta] = along.affine()?;
    let first = along.rank() - axes.len() as i64;
    if axes.first() == Some(&first) {
        let gamma = gamma.unwrap_or_else(|| c.b.filled(c.dtype, 1.0, x.sizes(first, i64::MAX)));
        let op = Op::LayerNorm {
            axis: first - along.rank(),
            epsilon: (epsilon as f32).into(),
        };
        return Ok(c.b.emit(op, &[x, gamma, beta.unwrap_or(c.b.absent())]));
    }
    let (mean, variance) = x.moments(axes);
    Ok(scaled(
        (x - mean) * (variance + epsilon).rsqrt(),
        [gamma, beta],
    ))
}

pub fn group<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let along = Along::of(c)?;
    let (x, axis) = (along.x, c.axis("axis", along.x)?);
    if !c.version.is_keras_3() && c.input()?.mask.is_some() {
        return Err(c.unsupported("unmoor does not convert Keras 2's group norm under a mask"));
    }
    let groups = if c.ints("groups")? == Some(vec![-1]) {
        x.size(axis)
    } else {
        c.b.int(c.size("groups")?)
    };
    let grouped = x.reshape_as(&[
        x.sizes(0, axis),
        groups,
        x.size(axis) / groups,
        x.sizes(axis + 1, i64::MAX),
    ]);
    let (mean, variance) = grouped.moments(
        &(1..=along.rank())
            .filter(|&other| other != axis)
            .collect_vec(),
    );
    let normalised = (grouped - mean) * (variance + c.number("epsilon", 1e-3)?).rsqrt();
    Ok(scaled(normalised.reshape(x.shape()), along.affine()?))
}

/// Scales to length one along some axes. `least` is the least that the squared length counts as.
pub fn unit_length<'b>(x: Expr<'b>, axes: &[i64], least: f64) -> Expr<'b> {
    x * (x * x)
        .reduce(Reduction::Sum, axes, true)
        .max(least)
        .rsqrt()
}

pub fn unit<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let Along { x, axes, .. } = Along::of(c)?;
    Ok(unit_length(
        x,
        &axes,
        if c.version.is_keras_3() { 1e-24 } else { 1e-12 },
    ))
}

pub fn root_mean_square<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let along = Along::of(c)?;
    let mean_square = (along.x * along.x).reduce(Reduction::Mean, &along.axes, true);
    Ok(along.x * (mean_square + c.number("epsilon", 1e-6)?).rsqrt() * along.weight("scale")?)
}

fn constant<'b>(c: &Call<'_, 'b>, key: &str) -> Result<Expr<'b>> {
    c.option(key)
        .and_then(|json| c.array(json, c.dtype))
        .ok_or_else(|| c.invalid(key))
}

/// The Normalization layer, whose statistics were given or adapted.
pub fn adapted<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let mut along = Along::of(c)?;
    if c.option("axis").is_none() {
        along.axes.clear();
    }
    let sizes = c.b.sizes(
        &along
            .axes
            .iter()
            .map(|&axis| along.x.size(axis))
            .collect_vec(),
    );
    let statistic = |key| match c.option(key) {
        Some(_) => constant(c, key).map(|given| {
            if given.number().is_some() {
                given.sole()
            } else {
                along.aligned(given.broadcast(sizes).reshape(sizes))
            }
        }),
        None => along.weight(key),
    };
    let (x, mean, deviation) = (
        along.x,
        statistic("mean")?,
        statistic("variance")?.sqrt().max(1e-7),
    );
    Ok(if c.flag("invert", false) {
        x * deviation + mean
    } else {
        (x - mean) / deviation
    })
}

pub fn rescaling<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, scale) = (c.float()?, constant(c, "scale")?);
    // Keras 3 goes by a global setting that the file does not record. Only the shapes can tell.
    let channels = scale
        .known_size(0)
        .filter(|&count| count > 1 && scale.rank() == Some(1));
    let is_first = c.version.is_keras_3()
        && channels.is_some()
        && x.known_size(-1) != channels
        && x.known_size(-3) == channels;
    Ok(x * if is_first {
        scale.trailing_axes(2)
    } else {
        scale
    } + constant(c, "offset")?)
}
