//! What the Python package does for `convert`: `--verify` and `--code`.

use std::path::Path;
use std::process::Command;

use serde_json::{Value as Json, json};
use unmoor::{Options, Target};
use unmoor_options::{DECLARATIONS, Value};

use crate::failure::Failure;
use crate::terminal::Message;

/// Weights stored as float16 keep three digits.
const FLOAT16_TOLERANCE: f64 = 1e-2;
const USUAL_PYTHON: &str = if cfg!(windows) { "python" } else { "python3" };

/// A model, as the package is told of it.
pub struct Job<'a> {
    /// An interpreter that is known to have the package.
    pub python: Option<&'a Path>,
    pub model: &'a Path,
    /// The script or module with the user's own layers.
    pub code: Option<&'a str>,
}

impl Job<'_> {
    /// The largest error of each output of a trial conversion.
    pub fn verify(&self, options: &Options) -> Result<Json, Failure> {
        if options.target != Target::Onnx {
            let cause = "only a conversion to ONNX can be verified";
            let refusal = Message::error("unsupported-option", "--verify", cause, "Leave it out.");
            return Err(refusal.into());
        }
        // A model that cannot be converted is refused at once, and in the command's own words.
        if self.code.is_none() {
            let folder = tempfile::tempdir()?;
            let mut options = options.clone();
            options.frozen_graph = None;
            unmoor::convert(self.model, folder.path().join("trial.onnx"), &options)?;
        }
        let mut request = self.request(options)?;
        request["tolerance"] = json!({});
        let is_half = options
            .precision
            .as_ref()
            .is_some_and(|name| name.ends_with("16"));
        if options.float16 || is_half {
            request["tolerance"] = json!({"rtol": FLOAT16_TOLERANCE, "atol": FLOAT16_TOLERANCE});
        }
        Ok(self.ask("--verify", &request)?["errors"].take())
    }

    /// Converts with the user's code. The result has the fields of `--json`.
    pub fn convert(&self, output: &Path, options: &Options) -> Result<Json, Failure> {
        let mut request = self.request(options)?;
        request["output"] = output.to_string_lossy().into();
        self.ask("--code", &request)
    }

    fn request(&self, options: &Options) -> Result<Json, Failure> {
        let mut keywords = json!({"code": self.code});
        for option in DECLARATIONS {
            keywords[option.keyword] = match (option.get)(options) {
                None => continue,
                Some(Value::On) => true.into(),
                Some(Value::Number(number)) => number.into(),
                Some(Value::Text(text)) => text.into(),
                Some(Value::Path(path)) => path.to_string_lossy().into(),
                Some(Value::List(items)) => items.into(),
            };
        }
        Ok(json!({
            "folder": std::env::current_dir()?.to_string_lossy(),
            "source": self.model.to_string_lossy(),
            "options": keywords,
        }))
    }

    /// Calls the package, through files in a folder.
    fn ask(&self, flag: &str, arguments: &Json) -> Result<Json, Failure> {
        let folder = tempfile::tempdir()?;
        let [request, answer] = ["request", "answer"].map(|name| folder.path().join(name));
        std::fs::write(&request, arguments.to_string())?;
        let ran = Command::new(self.python.unwrap_or(Path::new(USUAL_PYTHON)))
            .args(["-m", "unmoor._command"])
            .args([&request, &answer])
            // The current folder may be a stranger's model, and Python would import from it.
            .current_dir(&folder)
            .output();
        if let Ok(text) = std::fs::read(answer)
            && let Ok(answer) = serde_json::from_slice::<Json>(&text)
        {
            return match answer["refusal"].as_array() {
                Some(findings) => Err(Failure::Refused(findings.iter().map(to_message).collect())),
                None => Ok(answer),
            };
        }
        let said = match ran {
            Ok(ran) => String::from_utf8_lossy(&ran.stderr).into_owned(),
            Err(error) => error.to_string(),
        };
        let last_line = said.lines().last().unwrap_or_default();
        let cause = format!(
            "this option needs unmoor's Python package, and running it failed: {last_line}"
        );
        let advice = "In a clone of unmoor's repository, run `pip install '.[verify]'`. Use the \
            Python environment that has the model's own library, such as TensorFlow or Keras.";
        Err(Message::error("no-runtime", flag, &cause, advice).into())
    }
}

/// A finding of the package's.
pub fn to_message(finding: &Json) -> Message {
    let text = |key: &str| finding[key].as_str().unwrap_or_default();
    let message = Message::error(text("code"), text("place"), text("cause"), text("advice"));
    match text("severity") {
        "warning" => message.into_warning(),
        _ => message,
    }
}
