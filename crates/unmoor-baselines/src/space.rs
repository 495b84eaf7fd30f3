//! Gym's spaces, and how a policy turns an observation into features.

use unmoor_formats::pickle::Value;
use unmoor_formats::{Error, Location};
use unmoor_graph::{DType, Tensor};
use unmoor_model::{Code, Expr, Finding};

use crate::advice::EXPORT_GRAPH;

/// The most that a discrete space may count.
const MAX_CHOICES: usize = 1 << 31;
/// The most parts that a MultiDiscrete may have. Each takes a few nodes.
const MAX_PARTS: usize = 1 << 16;

pub(crate) enum Space {
    Discrete(usize),
    MultiDiscrete(Vec<usize>),
    MultiBinary(usize),
    Box {
        low: Tensor,
        high: Tensor,
        dtype: DType,
    },
}

impl Space {
    pub fn of(file: &Location, key: &str, space: Option<Value>) -> Result<Self, Finding> {
        let place = format!("{file} ({key})");
        let damaged = || {
            Error::damaged(
                &place,
                "the observation or action space is missing or malformed",
            )
        };
        let space = space.ok_or_else(damaged)?;
        let count = |count: usize| (1..MAX_CHOICES).contains(&count).then_some(count);
        let array = |name| {
            space
                .get(name)?
                .tensor()
                .filter(|array| array.dtype() != DType::Str && !array.is_empty())
        };
        let n = || count(space.get("n")?.size()?);
        let counts = || {
            array("nvec")
                .filter(|counts| counts.len() <= MAX_PARTS)?
                .ints()
                .into_iter()
                .map(|n| count(n.try_into().ok()?))
                .collect::<Option<_>>()
        };
        let bounds = || {
            let low = array("low")?;
            let high = array("high")?;
            let dtype = space
                .get("dtype")
                .and_then(Value::dtype)
                .unwrap_or(low.dtype());
            (low.shape() == high.shape() && dtype != DType::Str).then_some(Self::Box {
                low,
                high,
                dtype,
            })
        };
        // A subclass shows in its attributes, except where it has only `n`.
        let read = match space.class_name().as_deref() {
            Some("Discrete") => n().map(Self::Discrete),
            Some("MultiBinary") => n().map(Self::MultiBinary),
            _ if space.get("nvec").is_some() => counts().map(Self::MultiDiscrete),
            _ if space.get("low").is_some() => bounds(),
            _ => {
                let cause = format!(
                    "the space is {}, not a Box, Discrete, MultiDiscrete or MultiBinary",
                    space.describe()
                );
                return Err(Finding::new(Code::CustomCode, cause, EXPORT_GRAPH).at(place));
            }
        };
        Ok(read.ok_or_else(damaged)?)
    }

    /// The type and shape of one sample, as Gym gives it.
    pub fn sample(&self) -> (DType, Vec<usize>) {
        match self {
            Self::Discrete(_) => (DType::I64, vec![]),
            Self::MultiDiscrete(counts) => (DType::I64, vec![counts.len()]),
            Self::MultiBinary(count) => (DType::I8, vec![*count]),
            Self::Box { low, dtype, .. } => (*dtype, low.shape().to_vec()),
        }
    }

    /// How many numbers a network takes or gives for one sample.
    pub fn width(&self) -> usize {
        match self {
            Self::Discrete(count) | Self::MultiBinary(count) => *count,
            Self::MultiDiscrete(counts) => counts.iter().sum(),
            Self::Box { low, .. } => low.len(),
        }
    }

    /// Observations as float32. A policy for images scales them to \[0, 1\] if all bounds are
    /// finite.
    pub fn encode<'b>(&self, obs: Expr<'b>, scale: bool) -> Expr<'b> {
        let b = obs.builder();
        let one_hot =
            |index: Expr<'b>, count: usize| index.one_hot(b.int(count as i64)).cast(DType::F32);
        match self {
            Self::Discrete(count) => one_hot(obs, *count),
            Self::MultiDiscrete(counts) => {
                let parts = counts
                    .iter()
                    .zip(0..)
                    .map(|(&count, at)| one_hot(obs.at(at, 1), count));
                b.concat(&parts.collect::<Vec<_>>(), 1)
            }
            Self::Box { low, high, .. }
                if scale && low.all(f64::is_finite) && high.all(f64::is_finite) =>
            {
                scale_to_unit_range(obs.cast(DType::F32), low, high)
            }
            _ => obs.cast(DType::F32),
        }
    }
}

fn scale_to_unit_range<'b>(x: Expr<'b>, low: &Tensor, high: &Tensor) -> Expr<'b> {
    let b = x.builder();
    let constant = |numbers: &[f64]| {
        if numbers.iter().all(|number| *number == numbers[0]) {
            return b.scalar(DType::F32, numbers[0]);
        }
        b.constant(Tensor::from_floats(DType::F32, numbers).reshape(low.shape()))
    };
    let lows = low.floats();
    let highs = high.floats();
    if lows == highs {
        return x;
    }
    let ranges: Vec<_> = highs
        .iter()
        .zip(&lows)
        .map(|(high, low)| high - low)
        .collect();
    (x - constant(&lows)) / constant(&ranges)
}
