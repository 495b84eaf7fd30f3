//! Keeps a file right in runtimes other than onnxruntime. A spelling that costs little is chosen
//! always, and one that costs more only for the runtime that needs it.

mod faults;
mod recurrent;
mod spellings;
#[cfg(test)]
mod tests;

use unmoor_model::ops::{self, Op};
use unmoor_model::{Code, Finding, Model};
use unmoor_options::Request;

/// The values of tf2onnx's option.
const OF_TF2ONNX: [&str; 6] = ["rs4", "rs5", "rs6", "caffe2", "tensorrt", "nhwc"];

/// The runtimes that the file is made for, beside onnxruntime.
#[derive(Default)]
pub struct Runtimes {
    openvino: bool,
    opencv: bool,
    /// Whether any runtime was named, which may be onnxruntime.
    is_named: bool,
    has_value_of_tf2onnx: bool,
}

impl Runtimes {
    pub fn asked(request: &Request) -> Result<Self, Finding> {
        let mut runtimes = Self::default();
        for name in request.runtimes() {
            match &*name.to_lowercase() {
                "openvino" => runtimes.openvino = true,
                "opencv" => runtimes.opencv = true,
                "onnxruntime" | "onnxruntime-web" => {}
                other if OF_TF2ONNX.contains(&other) => runtimes.has_value_of_tf2onnx = true,
                _ => {
                    let cause = format!("unmoor knows no runtime '{name:.40}'");
                    let advice = "Pass openvino, opencv, onnxruntime or onnxruntime-web.";
                    return Err(Finding::new(Code::InvalidOption, cause, advice).at("--target"));
                }
            }
        }
        let is_own = |name: &String| !OF_TF2ONNX.contains(&&*name.to_lowercase());
        runtimes.is_named = request.runtimes().iter().any(is_own);
        Ok(runtimes)
    }
}

/// Whether any rule here could apply. Looking costs far less than a pass.
fn needs_care(model: &Model) -> bool {
    let is_affected = |id| {
        use Op::*;
        let node = model.builder.applied(id).node;
        matches!(
            node.op,
            Rnn(_) | Loop | Lrn { .. } | Fourier { .. } | Unary(ops::Unary::HardSigmoid { .. })
        )
    };
    model.live().nodes().any(is_affected)
}

pub fn adapt(model: &mut Model, runtimes: &Runtimes) {
    if !needs_care(model) {
        return;
    }
    model.rewrite_nodes(&|node, uses| {
        recurrent::as_loop(node, runtimes)
            .or_else(|| recurrent::without_trust_in_lengths(node, uses))
    });
    model.rewrite(|value, _| spellings::respell(&value.def()?, runtimes));
    if runtimes.opencv {
        model.rewrite_nodes(&|node, _| spellings::unroll(node));
    }
}

pub fn warnings(model: &Model, runtimes: &Runtimes) -> Vec<Finding> {
    let mut warnings = faults::in_model(model, runtimes);
    if runtimes.has_value_of_tf2onnx {
        let cause = "this is one of tf2onnx's targets, which have no effect: unmoor writes the \
            same standard ONNX for each";
        let warning = Finding::new(Code::UnsupportedOption, cause, "Leave the option out.");
        warnings.push(warning.at("--target"));
    }
    // Whoever names the runtime does not need to hear of the others.
    if runtimes.is_named {
        let is_of = |warning: &Finding, name| warning.cause.starts_with(name);
        warnings.retain(|warning| {
            (runtimes.openvino || !is_of(warning, "OpenVINO"))
                && (runtimes.opencv || !is_of(warning, "OpenCV"))
        });
    }
    warnings
}
