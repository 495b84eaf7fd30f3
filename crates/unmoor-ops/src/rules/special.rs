//! Special functions, as series. Those whose terms cancel are computed in float64.

use std::f64::consts::{FRAC_2_SQRT_PI, PI, SQRT_2, TAU};

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::Expr;
use unmoor_model::ops::{Reduction, Unary};

use crate::Result;
use crate::call::Call;
use crate::rule::{Rule::*, Table};

pub const RULES: Table = &[
    ("Lgamma", OfOne(|x| in_float64(x, log_gamma))),
    ("Digamma", OfOne(|x| in_float64(x, digamma))),
    // This rounds as TensorFlow's does, which matters near -1 and 1.
    ("Erfinv", OfOne(|x| inverse_erf(x * 0.5 + 0.5))),
    ("Ndtri", OfOne(|p| inverse_erf(p) * SQRT_2)),
    (
        "BesselI0e",
        OfOne(|x| in_float64(x, |x| scaled_bessel(x, 0.0))),
    ),
    ("BesselI1e", OfOne(|x| in_float64(x, scaled_bessel_1))),
    (
        "BesselI0",
        OfOne(|x| in_float64(x, |x| scaled_bessel(x, 0.0) * x.abs().exp())),
    ),
    (
        "BesselI1",
        OfOne(|x| in_float64(x, |x| scaled_bessel_1(x) * x.abs().exp())),
    ),
    ("CumulativeLogsumexp", Single(cumulative_log_sum_exp)),
];

/// The Bernoulli numbers of index 2, 4 and so on.
const BERNOULLI: [f64; 6] = [
    1.0 / 6.0,
    -1.0 / 30.0,
    1.0 / 42.0,
    -1.0 / 30.0,
    5.0 / 66.0,
    -691.0 / 2730.0,
];
/// From here on, Stirling's series with those numbers is as exact as float64.
const STIRLING_FROM: i64 = 10;

fn in_float64<'b>(x: Expr<'b>, function: fn(Expr<'b>) -> Expr<'b>) -> Expr<'b> {
    function(x.cast(DType::F64)).cast(x.dtype())
}

/// The sum of `coefficients[k]` times `x` to the power `k + 1`.
fn power_series<'b>(x: Expr<'b>, coefficients: &[f64]) -> Expr<'b> {
    let mut sum = x.builder().scalar(x.dtype(), 0.0);
    for &coefficient in coefficients.iter().rev() {
        sum = (sum + coefficient) * x;
    }
    sum
}

/// The argument at which the gamma function is computed: `x`, or its reflection if it is negative,
/// raised until Stirling's series holds. Beside it are the numbers passed over on the way up, along
/// a new last axis, and whether there were any.
fn raised(x: Expr) -> [Expr; 3] {
    let positive = x.less(0).select(1.0 - x, x);
    let is_small = positive.less(STIRLING_FROM);
    let steps = x.builder().int(STIRLING_FROM).range().cast(x.dtype());
    let passed = positive.unsqueeze(&[-1]) + steps;
    [
        is_small.select(positive + STIRLING_FROM, positive),
        passed,
        is_small,
    ]
}

/// The distance to the nearest integer, with its sign, times pi.
fn angle_from_integer(x: Expr) -> Expr {
    (x - (x + 0.5).floor()) * PI
}

fn log_gamma(x: Expr) -> Expr {
    let [z, passed, is_raised] = raised(x);
    let coefficient = |(number, k): (f64, i32)| number / f64::from(2 * k * (2 * k - 1));
    let coefficients = BERNOULLI
        .into_iter()
        .zip(1..)
        .map(coefficient)
        .collect_vec();
    let inverse_square = 1.0 / (z * z);
    let series = (power_series(inverse_square, &coefficients[1..]) + coefficients[0]) / z;
    let stirling = (z - 0.5) * z.log() - z + 0.5 * TAU.ln() + series;
    let direct = stirling - is_raised.select(passed.log().sum(-1), 0);
    let reflected = PI.ln() - angle_from_integer(x).sin().abs().log() - direct;
    let finite = x.less(0).select(reflected, direct);
    x.abs().equal(f64::INFINITY).select(x.abs(), finite)
}

fn digamma(x: Expr) -> Expr {
    let [z, passed, is_raised] = raised(x);
    let coefficient = |(number, k): (f64, i32)| number / f64::from(2 * k);
    let coefficients = BERNOULLI
        .into_iter()
        .zip(1..)
        .map(coefficient)
        .collect_vec();
    let stirling = z.log() - 0.5 / z - power_series(1.0 / (z * z), &coefficients);
    let direct = stirling - is_raised.select((1.0 / passed).sum(-1), 0);
    let angle = angle_from_integer(x);
    let cotangent = (PI / 2.0 - angle.abs()).sin() / angle.sin();
    let value = x.less(0).select(direct - cotangent * PI, direct);
    let is_pole = x.less_equal(0) & x.floor().equal(x);
    (!is_pole).select(value, f64::NAN)
}

/// The number whose erf is `2p - 1`.
fn inverse_erf(p: Expr) -> Expr {
    // Winitzki's approximation, which is good to three digits, starts Newton's method.
    const A: f64 = 0.147;
    const STEPS: usize = 4;
    let x = p * 2.0 - 1.0;
    let tail = p.min(1.0 - p) * 2.0;
    let logarithm = (tail * (2.0 - tail)).log();
    let middle = logarithm * 0.5 + 2.0 / (PI * A);
    let mut y = ((middle * middle - logarithm / A).sqrt() - middle)
        .abs()
        .sqrt();
    for _ in 0..STEPS {
        let excess = tail
            .less(0.5)
            .select(tail - y.unary(Unary::Erfc), y.erf() - x.abs());
        y = y - excess / ((-y * y).exp() * FRAC_2_SQRT_PI);
    }
    (!tail.equal(0)).select(y, f64::INFINITY) * x.unary(Unary::Sign)
}

/// The modified Bessel function of an order at `|x|`, over `exp(|x|)`.
fn scaled_bessel(x: Expr, order: f64) -> Expr {
    // The midpoint rule is exact to float64 for this periodic integrand, up to `LARGE`.
    const POINTS: i32 = 32;
    const LARGE: f64 = 50.0;
    const ASYMPTOTIC_TERMS: i32 = 10;
    let b = x.builder();
    let x = x.abs();
    let angles = (0..POINTS).map(|k| (f64::from(k) + 0.5) * PI / f64::from(POINTS));
    let exponents = angles.clone().map(|angle| angle.cos() - 1.0).collect_vec();
    let weights = angles.map(|angle| (order * angle).cos()).collect_vec();
    let terms = (x.unsqueeze(&[-1]) * b.floats(x.dtype(), &exponents)).exp()
        * b.floats(x.dtype(), &weights);
    let integral = terms.reduce(Reduction::Mean, &[-1], false);

    let mut coefficient = 1.0;
    let mut coefficients = Vec::new();
    for k in (1..=ASYMPTOTIC_TERMS).map(f64::from) {
        coefficient *= ((2.0 * k - 1.0).powi(2) - 4.0 * order * order) / (8.0 * k);
        coefficients.push(coefficient);
    }
    let asymptotic = (power_series(1.0 / x, &coefficients) + 1.0) / (x * TAU).sqrt();
    x.greater(LARGE).select(asymptotic, integral)
}

fn scaled_bessel_1(x: Expr) -> Expr {
    // Near zero the integral's terms cancel, and the first term of the power series is exact.
    let near_zero = x * 0.5 * (-x.abs()).exp();
    x.abs()
        .less(1e-5)
        .select(near_zero, scaled_bessel(x, 1.0) * x.unary(Unary::Sign))
}

fn log_add_exp<'b>(x: Expr<'b>, y: Expr<'b>) -> Expr<'b> {
    // Two equal infinities have no difference.
    let distance = (!x.equal(y)).select((x - y).abs(), 0);
    x.max(y) + (-distance).exp().log1p()
}

/// Each round adds what lies twice as far back, so there are few.
fn cumulative_log_sum_exp<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let b = call.builder();
    let x = call.input(0)?;
    let axis = call.fixed_int(1, "axis")?;
    let size = x.size(axis);
    let is_reversed = call.flag("reverse", false);
    let turned = |y: Expr<'b>| if is_reversed { y.reverse(&[axis]) } else { y };
    let nothing = b.scalar(x.dtype(), f64::NEG_INFINITY);
    let delayed = |y: Expr<'b>, by: Expr<'b>| {
        let padded = y.pad_axis(axis, by, 0, Some(nothing));
        padded.slice(axis, 0, size).reshape(y.shape())
    };
    let mut start = turned(x);
    if call.flag("exclusive", false) {
        start = delayed(start, b.int(1));
    }
    let sums = b.repeat_while(
        &[start, b.int(1)],
        |now| now[1].less(size),
        |now| vec![log_add_exp(now[0], delayed(now[0], now[1])), now[1] * 2],
    );
    Ok(turned(sums[0]))
}
