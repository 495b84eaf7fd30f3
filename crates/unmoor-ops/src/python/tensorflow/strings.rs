//! Functions on strings.

use unmoor_model::Expr;

use crate::Result;
use crate::python::arguments::Arguments;
use crate::python::function::{Body::*, Table};

pub const FUNCTIONS: Table = &[
    ("strings.as_string as_string", Op("AsString")),
    (
        "strings.to_number(input|string_tensor, out_type='float32')",
        Op("StringToNumber"),
    ),
    ("strings.lower", Op("StringLower")),
    ("strings.upper", Op("StringUpper")),
    ("strings.join", Op("StringJoin")),
    (
        "strings.reduce_join(inputs, axis|reduction_indices=None, keepdims|keep_dims=False, \
         separator='')",
        Single(reduce_join),
    ),
    ("strings.regex_full_match", Op("RegexFullMatch")),
    (
        "strings.regex_replace(input, pattern, rewrite, replace_global=True)",
        Op("StaticRegexReplace"),
    ),
];

fn reduce_join<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    let mut axes = f.axes("axis", x)?;
    if !f.has("axis") {
        // The op joins along the first axis that it is given first.
        axes.reverse();
    }
    let call = f.op("ReduceJoin").inputs(&[x, f.b.ints(&axes)]);
    let call = call.attr("separator", f.text("separator")?);
    call.attr("keep_dims", f.flag("keepdims")?).single()
}
