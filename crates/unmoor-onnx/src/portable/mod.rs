//! Keeps a file right in runtimes other than onnxruntime. A spelling that costs little is chosen
//! always, and one that costs more only for the runtime that needs it.

mod recurrent;

use unmoor_model::{Code, Finding, Model};
use unmoor_options::Request;

/// The values of tf2onnx's option.
const OF_TF2ONNX: [&str; 6] = ["rs4", "rs5", "rs6", "caffe2", "tensorrt", "nhwc"];

/// The runtimes that the file is made for, beside onnxruntime.
#[derive(Default)]
pub struct Runtimes {
    openvino: bool,
    opencv: bool,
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
        Ok(runtimes)
    }
}

pub fn adapt(model: &mut Model, runtimes: &Runtimes) {
    model.rewrite_nodes(&|node, uses| {
        recurrent::as_loop(node, runtimes)
            .or_else(|| recurrent::without_trust_in_lengths(node, uses))
    });
}

pub fn warnings(model: &Model, runtimes: &Runtimes) -> Vec<Finding> {
    let mut warnings = Vec::new();
    if runtimes.has_value_of_tf2onnx {
        let cause = "the file is the same standard ONNX for each of tf2onnx's targets";
        let warning = Finding::new(Code::UnsupportedOption, cause, "Leave the option out.");
        warnings.push(warning.at("--target"));
    }
    let _ = model;
    warnings
}
