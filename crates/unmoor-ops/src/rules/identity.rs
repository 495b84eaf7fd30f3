//! Ops that only pass their input on.

use crate::Result;
use crate::call::Call;
use crate::data::Outputs;
use crate::rule::{Rule::*, Table};

/// The ops whose output is their first input, separated by spaces.
pub const IDENTITY_OPS: &str = "Identity Snapshot StopGradient PreventGradient CheckNumerics \
    CheckNumericsV2 Print DeepCopy GuaranteeConst";

pub const RULES: Table = &[
    (IDENTITY_OPS, Multiple(identity)),
    ("IdentityN", Multiple(identity_n)),
    ("NoOp Assert PrintV2", Multiple(no_op)),
];

fn identity<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    call.ignore_all();
    Ok(Outputs::from_iter([call.data(0)?]))
}

fn identity_n<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    (0..call.input_count())
        .map(|position| call.data(position))
        .collect()
}

/// What these ops check or print has no bearing on the result.
fn no_op<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    call.ignore_all();
    Ok(Outputs::default())
}
