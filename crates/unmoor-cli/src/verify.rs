//! `convert --verify`: has the Python package run the model and a trial conversion of it.

use std::io;
use std::path::{Path, absolute};
use std::process::Command;

use serde_json::{Value, json};
use unmoor::{Options, Target};

use crate::Failure;
use crate::args::spell_input;
use crate::terminal::Message;

/// Weights stored as float16 keep three digits.
const FLOAT16_TOLERANCE: f64 = 1e-2;

/// The largest error of each output. The trial is thrown away, so a mismatch leaves no file.
pub fn verify(
    model: &Path,
    options: &Options,
    python: Option<&Path>,
) -> Result<Vec<(String, f64)>, Failure> {
    if options.target != Target::Onnx {
        let cause = "only ONNX files are verified";
        return Err(
            Message::error("unsupported-option", "--verify", cause, "Leave it out.").into(),
        );
    }
    let folder = tempfile::tempdir()?;
    let [trial, request, answer] =
        ["trial.onnx", "request", "answer"].map(|name| folder.path().join(name));
    let mut trial_options = options.clone();
    (trial_options.frozen_graph, trial_options.external_data) = (None, false);
    unmoor::convert(model, &trial, &trial_options)?;
    std::fs::write(&request, arguments(model, &trial, options)?.to_string())?;

    // The current folder may be a stranger's model, and Python would import from it.
    let ran =
        Command::new(python.unwrap_or(Path::new(if cfg!(windows) { "python" } else { "python3" })))
            .args(["-m", "unmoor._verify.command"])
            .args([&request, &answer])
            .current_dir(folder.path())
            .output();
    let Some(answer) = std::fs::read(answer)
        .ok()
        .and_then(|text| serde_json::from_slice::<Value>(&text).ok())
    else {
        let said = ran.map_or_else(
            |error| error.to_string(),
            |ran| String::from_utf8_lossy(&ran.stderr).into(),
        );
        let cause = format!(
            "Python could not run the check: {}",
            said.lines().last().unwrap_or_default()
        );
        let advice =
            "Run `pip install 'unmoor[verify]'` where the model's own library is installed.";
        return Err(Message::error("no-runtime", "--verify", &cause, advice).into());
    };
    if let Some(findings) = answer["findings"].as_array() {
        let message = |finding: &Value| {
            let [code, place, cause, advice] = ["code", "place", "cause", "advice"]
                .map(|key| finding[key].as_str().unwrap_or_default());
            Message::error(code, place, cause, advice)
        };
        return Err(Failure::Refused(findings.iter().map(message).collect()));
    }
    let errors = answer["errors"].as_object().into_iter().flatten();
    Ok(errors
        .map(|(name, error)| (name.clone(), error.as_f64().unwrap_or(f64::NAN)))
        .collect())
}

/// The keyword arguments of `unmoor.verify`.
fn arguments(model: &Path, trial: &Path, options: &Options) -> io::Result<Value> {
    let text = |path: &Path| absolute(path).map(|path| path.to_string_lossy().into_owned());
    let inputs: Vec<_> = options.inputs.iter().map(spell_input).collect();
    let mut arguments = json!({
        "source": text(model)?,
        "onnx_file": text(trial)?,
        "weights": options.weights.as_deref().map(text).transpose()?,
        "inputs": inputs,
        "outputs": options.outputs,
        "signature": options.signature,
        "tags": options.tags,
        "concrete_function": options.concrete_function,
        "select": options.select,
        "activation": options.activation,
        "use_default": options.use_default,
        "ignore_default": options.ignore_default,
        "use_graph_names": options.use_graph_names,
        "inputs_as_nchw": options.inputs_as_nchw,
        "outputs_as_nchw": options.outputs_as_nchw,
        "rename_inputs": options.rename_inputs,
        "rename_outputs": options.rename_outputs,
    });
    if options.float16 {
        (arguments["rtol"], arguments["atol"]) =
            (FLOAT16_TOLERANCE.into(), FLOAT16_TOLERANCE.into());
    }
    Ok(arguments)
}
