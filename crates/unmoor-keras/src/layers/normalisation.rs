//! Normalisation and rescaling.

use itertools::Itertools;
use unmoor_model::ops::{Op, Reduction};
use unmoor_model::{Code, Expr, Finding};

use super::Formula::One;
use super::basic::size_or_any;
use super::{Adjustment, Call, Entry, Keras3, Mask, Slots};
use crate::Result;
use crate::config::Layer;
use crate::version::Version;

const AFFINE: &[&str] = &["axis", "epsilon", "center", "scale"];

pub const ENTRIES: &[&Entry] = &[
    &NORMALIZATION,
    &RESCALING,
    &Entry {
        classes: &["BatchNormalization"],
        earlier_names: &[
            "BatchNormalizationV1",
            "BatchNormalizationV2",
            "SyncBatchNormalization",
        ],
        options: &[AFFINE, &["momentum"]],
        weights: batch_weights,
        formula: One(batch),
        mask: Mask::Keeps,
        depends_on_mode: can_train,
        can_always_train: true,
        keras_3: Keras3::Adjusted(Adjustment::OneAxis),
        ..Entry::PLAIN
    },
    &Entry {
        classes: &["LayerNormalization"],
        telltale: Some("axis"),
        options: &[AFFINE],
        weights: layer_weights,
        formula: One(layer),
        mask: Mask::Keeps,
        ..Entry::PLAIN
    },
    &Entry {
        classes: &["GroupNormalization"],
        telltale: Some("axis"),
        options: &[AFFINE, &["groups"]],
        weights: gamma_and_beta,
        formula: One(group),
        mask: Mask::WeighsInKeras2,
        ..Entry::PLAIN
    },
    &Entry {
        classes: &["UnitNormalization"],
        options: &[&["axis"]],
        formula: One(unit),
        mask: Mask::Keeps,
        keras_3: Keras3::Adjusted(Adjustment::NormaliseInstead),
        ..Entry::PLAIN
    },
    &Entry {
        classes: &["RMSNormalization"],
        weights: |slots| slots.add("scale"),
        formula: One(root_mean_square),
        keras_3: Keras3::New,
        ..Entry::PLAIN
    },
];

/// `Normalization`, whose statistics were given or adapted.
pub const NORMALIZATION: Entry = Entry {
    classes: &["Normalization"],
    telltale: Some("axis"),
    options: &[&["axis", "mean", "variance", "invert"]],
    weights: adapted_weights,
    formula: One(adapted),
    mask: Mask::KeepsInKeras3,
    keras_3: Keras3::Adjusted(Adjustment::AddCount),
    ..Entry::PLAIN
};

/// `Rescaling`.
pub const RESCALING: Entry = Entry {
    classes: &["Rescaling"],
    options: &[&["scale", "offset"]],
    formula: One(rescaling),
    mask: Mask::KeepsInKeras3,
    ..Entry::PLAIN
};

fn gamma_and_beta(slots: &mut Slots) {
    slots.add_unless_off("scale", "gamma");
    slots.add_unless_off("center", "beta");
}

fn batch_weights(slots: &mut Slots) {
    gamma_and_beta(slots);
    slots.add_fixed(&["moving_mean", "moving_variance"]);
    if slots.layer.flag("renorm", false) {
        slots.add_fixed(&["moving_stddev", "renorm_mean", "renorm_stddev"]);
    }
}

fn layer_weights(slots: &mut Slots) {
    if slots.layer.flag("rms_scaling", false) {
        slots.add("gamma");
    } else {
        gamma_and_beta(slots);
    }
}

fn adapted_weights(slots: &mut Slots) {
    if slots.layer.option("mean").is_none() {
        slots.add_fixed(&["mean", "variance", "count"]);
    }
}

/// Weights that have a value for each position along some axes of `x`.
struct Along<'c, 'a, 'b> {
    c: &'c Call<'a, 'b>,
    x: Expr<'b>,
    axes: Vec<i64>,
}

impl<'c, 'a, 'b> Along<'c, 'a, 'b> {
    fn of(c: &'c Call<'a, 'b>) -> Result<Self> {
        let x = c.float()?;
        let axes = c.axes("axis", x)?;
        Ok(Self { c, x, axes })
    }

    fn rank(&self) -> i64 {
        self.x.rank().unwrap_or(0) as i64
    }

    /// The other axes of `x`, from this one on.
    fn others(&self, first: i64) -> impl Iterator<Item = i64> {
        (first..self.rank()).filter(|axis| !self.axes.contains(axis))
    }

    /// Gives a value with just those axes a shape that broadcasts against `x`.
    fn aligned(&self, value: Expr<'b>) -> Expr<'b> {
        let first = self.axes.first().copied().unwrap_or(self.rank());
        let missing = self.others(first).map(|axis| axis - first).collect_vec();
        if missing.is_empty() {
            return value;
        }
        value.unsqueeze(&missing)
    }

    fn weight(&self, name: &str) -> Result<Expr<'b>> {
        let size = |axis| {
            if self.axes.contains(&axis) {
                size_or_any(self.x, axis)
            } else {
                1
            }
        };
        // With several axes, Keras 2's batch norm keeps the others too.
        let stored = self.c.stored(name)?;
        if stored.is_some_and(|stored| stored.shape().len() as i64 == self.rank()) {
            let shape = (0..self.rank()).map(size).collect_vec();
            return self.c.weight(name, &shape);
        }
        let shape = self.axes.iter().copied().map(size).collect_vec();
        Ok(self.aligned(self.c.weight(name, &shape)?))
    }

    /// Gamma and beta, where the layer has them.
    fn affine(&self) -> Result<[Option<Expr<'b>>; 2]> {
        let weight = |flag, name| self.c.flag(flag, true).then(|| self.weight(name));
        let gamma = weight("scale", "gamma").transpose()?;
        let beta = weight("center", "beta").transpose()?;
        Ok([gamma, beta])
    }

    /// The mean and the variance of the batch at hand.
    fn batch_moments(&self) -> Result<(Expr<'b>, Expr<'b>)> {
        let c = self.c;
        let is_virtual = c.option("virtual_batch_size").is_some();
        if c.flag("renorm", false) || is_virtual || c.input()?.mask.is_some() {
            let cause = "unmoor does not convert a batch normalisation that is called with \
                    training=True and has renorm, virtual batches or a mask";
            return Err(c.unsupported(cause));
        }
        let (mean, variance) = self.x.moments(&self.others(0).collect_vec());
        let cause = "the model calls this layer with training=True, so each result depends on the \
            rest of its batch";
        let advice = "If you did not intend that, build the model without training=True, load the \
            weights, and save it again.";
        let warning = Finding::new(Code::TrainingMode, cause, advice);
        c.b.warn(mean, warning);
        Ok((mean, variance))
    }
}

fn scaled<'b>(x: Expr<'b>, [gamma, beta]: [Option<Expr<'b>>; 2]) -> Expr<'b> {
    let x = gamma.map_or(x, |gamma| x * gamma);
    beta.map_or(x, |beta| x + beta)
}

/// Whether a batch norm obeys `training=True`. Since TensorFlow 2, a frozen one does not.
fn can_train(layer: &Layer, version: Version) -> bool {
    // Only TensorFlow 1 gives its initialisers a dtype.
    let initialiser = layer.option("moving_mean_initializer");
    let is_of_tensorflow_1 = initialiser.is_some_and(|json| json["config"].get("dtype").is_some());
    layer.is_trainable()
        || version < Version::TENSORFLOW_1_15
        || version == Version::TENSORFLOW_1_15 && is_of_tensorflow_1
}

fn batch<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let along = Along::of(c)?;
    let [gamma, beta] = along.affine()?;
    let (mean, variance) = if c.training && can_train(c.layer, c.version) {
        along.batch_moments()?
    } else {
        let mean = along.weight("moving_mean")?;
        (mean, along.weight("moving_variance")?)
    };
    let inverse_deviation = (variance + c.number("epsilon", 1e-3)?).rsqrt();
    let factor = scaled(inverse_deviation, [gamma, None]);
    Ok(scaled(along.x - mean, [Some(factor), beta]))
}

fn layer<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let along = Along::of(c)?;
    let epsilon = c.number("epsilon", 1e-3)?;
    let x = along.x;
    if c.flag("rms_scaling", false) {
        c.ignore(&["scale", "center"]);
        let (_, variance) = x.moments(&along.axes);
        return Ok(x * (variance + epsilon).rsqrt() * along.weight("gamma")?);
    }
    let [gamma, beta] = along.affine()?;
    let first = along.rank() - along.axes.len() as i64;
    if along.axes.first() == Some(&first) {
        let gamma = gamma.unwrap_or_else(|| c.b.filled(c.dtype, 1.0, x.sizes(first, i64::MAX)));
        let op = Op::LayerNorm {
            axis: first - along.rank(),
            epsilon: (epsilon as f32).into(),
        };
        return Ok(c.b.emit(op, &[x, gamma, beta.unwrap_or(c.b.absent())]));
    }
    let (mean, variance) = x.moments(&along.axes);
    let normalised = (x - mean) * (variance + epsilon).rsqrt();
    Ok(scaled(normalised, [gamma, beta]))
}

fn group<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let along = Along::of(c)?;
    let x = along.x;
    let axis = c.axis("axis", x)?;
    if !c.version.is_keras_3() && c.input()?.mask.is_some() {
        return Err(c.unsupported(
            "unmoor does not convert Keras 2's GroupNormalization when it is given a mask",
        ));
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
    let within_group = (1..=along.rank()).filter(|&other| other != axis);
    let (mean, variance) = grouped.moments(&within_group.collect_vec());
    let normalised = (grouped - mean) * (variance + c.number("epsilon", 1e-3)?).rsqrt();
    Ok(scaled(normalised.reshape(x.shape()), along.affine()?))
}

/// Scales to length one along some axes. `least` is the least that the squared length counts as.
pub fn unit_length<'b>(x: Expr<'b>, axes: &[i64], least: f64) -> Expr<'b> {
    let squared_length = (x * x).reduce(Reduction::Sum, axes, true);
    x * squared_length.max(least).rsqrt()
}

fn unit<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let Along { x, axes, .. } = Along::of(c)?;
    let least = if c.version >= Version(3, 6) {
        1e-24
    } else {
        1e-12
    };
    Ok(unit_length(x, &axes, least))
}

fn root_mean_square<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let along = Along::of(c)?;
    let mean_square = (along.x * along.x).reduce(Reduction::Mean, &along.axes, true);
    Ok(along.x * (mean_square + c.number("epsilon", 1e-6)?).rsqrt() * along.weight("scale")?)
}

fn adapted<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let mut along = Along::of(c)?;
    if c.option("axis").is_none() {
        along.axes.clear();
    }
    let x = along.x;
    let sizes = along.axes.iter().map(|&axis| x.size(axis)).collect_vec();
    let sizes = c.b.sizes(&sizes);
    let statistic = |key| {
        if c.option(key).is_none() {
            return along.weight(key);
        }
        let given = c.constant(key, c.dtype)?;
        if given.number().is_some() {
            return Ok(given.sole());
        }
        Ok(along.aligned(given.broadcast(sizes).reshape(sizes)))
    };
    let mean = statistic("mean")?;
    let deviation = statistic("variance")?.sqrt().max(1e-7);
    if c.flag("invert", false) {
        return Ok(x * deviation + mean);
    }
    Ok((x - mean) / deviation)
}

/// Whether a scale has one factor for each channel of channels-first images.
fn fits_leading_channels(scale: Expr, x: Expr) -> bool {
    let channels = scale.known_size(0);
    scale.rank() == Some(1)
        && channels > Some(1)
        && x.known_size(-1) != channels
        && x.known_size(-3) == channels
}

fn rescaling<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = c.float()?;
    let mut scale = c.constant("scale", c.dtype)?;
    // Keras 3 goes by a global setting that the file does not record. Only the shapes can tell.
    if c.version.is_keras_3() && fits_leading_channels(scale, x) {
        scale = scale.trailing_axes(2);
    }
    Ok(x * scale + c.constant("offset", c.dtype)?)
}
