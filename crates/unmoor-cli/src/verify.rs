//! `convert --verify`: has the Python package run the model and a trial conversion of it.

use std::io;
use std::path::{Path, absolute};
use std::process::Command;

use serde_json::{Value as Json, json};
use unmoor::{Options, Target};
use unmoor_options::{DECLARATIONS, Value};

use crate::failure::Failure;
use crate::terminal::Message;

/// Weights stored as float16 keep three digits.
const FLOAT16_TOLERANCE: f64 = 1e-2;
const USUAL_PYTHON: &str = if cfg!(windows) { "python" } else { "python3" };

/// The largest error of each output. The trial is thrown away, so a mismatch leaves no file.
pub fn verify(
    model: &Path,
    options: &Options,
    python: Option<&Path>,
) -> Result<Vec<(String, f64)>, Failure> {
    if options.target != Target::Onnx {
        let cause = "only ONNX files are verified";
        let refusal = Message::error("unsupported-option", "--verify", cause, "Leave it out.");
        return Err(refusal.into());
    }
    let folder = tempfile::tempdir()?;
    let trial = folder.path().join("trial.onnx");
    let mut options = options.clone();
    options.frozen_graph = None;
    options.external_data = false;
    unmoor::convert(model, &trial, &options)?;

    let python = python.unwrap_or(Path::new(USUAL_PYTHON));
    let answer = ask(python, folder.path(), &arguments(model, &trial, &options)?)?;
    if let Some(findings) = answer["findings"].as_array() {
        return Err(Failure::Refused(findings.iter().map(to_message).collect()));
    }
    let errors = answer["errors"].as_object().into_iter().flatten();
    Ok(errors
        .map(|(name, error)| (name.clone(), error.as_f64().unwrap_or(f64::NAN)))
        .collect())
}

/// Calls `unmoor.verify`, through files in a folder.
fn ask(python: &Path, folder: &Path, arguments: &Json) -> Result<Json, Failure> {
    let [request, answer] = ["request", "answer"].map(|name| folder.join(name));
    std::fs::write(&request, arguments.to_string())?;
    let ran = Command::new(python)
        .args(["-m", "unmoor._verify.command"])
        .args([&request, &answer])
        // The current folder may be a stranger's model, and Python would import from it.
        .current_dir(folder)
        .output();
    if let Ok(text) = std::fs::read(answer)
        && let Ok(answer) = serde_json::from_slice(&text)
    {
        return Ok(answer);
    }
    let said = match ran {
        Ok(ran) => String::from_utf8_lossy(&ran.stderr).into_owned(),
        Err(error) => error.to_string(),
    };
    let last_line = said.lines().last().unwrap_or_default();
    let cause = format!("Python could not run the check: {last_line}");
    let advice = "Run `pip install 'unmoor[verify]'` where the model's own library is installed.";
    Err(Message::error("no-runtime", "--verify", &cause, advice).into())
}

fn to_message(finding: &Json) -> Message {
    let text = |key: &str| finding[key].as_str().unwrap_or_default();
    Message::error(text("code"), text("place"), text("cause"), text("advice"))
}

/// The keyword arguments of `unmoor.verify`.
fn arguments(model: &Path, trial: &Path, options: &Options) -> io::Result<Json> {
    let text = |path: &Path| absolute(path).map(|path| path.to_string_lossy().into_owned());
    let mut arguments = json!({"source": text(model)?, "onnx_file": text(trial)?});
    for option in DECLARATIONS {
        arguments[option.keyword] = match (option.get)(options) {
            None => continue,
            Some(Value::On) => true.into(),
            Some(Value::Number(number)) => number.into(),
            Some(Value::Text(text)) => text.into(),
            Some(Value::Path(path)) => text(&path)?.into(),
            Some(Value::List(items)) => items.into(),
        };
    }
    if options.float16 {
        arguments["rtol"] = FLOAT16_TOLERANCE.into();
        arguments["atol"] = FLOAT16_TOLERANCE.into();
    }
    Ok(arguments)
}
