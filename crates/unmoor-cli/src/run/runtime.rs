//! onnxruntime, loaded when it is needed.

use std::path::{Path, PathBuf};
use std::process::Command;

use unmoor::TensorInfo;
use unmoor_graph::DType;

use super::Named;
use super::tensors::{dtype_of, from_runtime, to_runtime};
use crate::terminal::Message;

/// Prints the package's folder without importing it. The current folder, which may be a stranger's
/// model, is not searched.
const FIND_PACKAGE: &str = "import sys; sys.path[:] = filter(None, sys.path); \
                            import importlib.util as u; \
                            print(u.find_spec('onnxruntime').submodule_search_locations[0])";

fn in_python_package(python: &str) -> Option<PathBuf> {
    let output = Command::new(python)
        .args(["-X", "utf8", "-c", FIND_PACKAGE])
        .output()
        .ok()
        .filter(|output| output.status.success())?;
    let package = String::from_utf8(output.stdout).ok()?;
    let files = PathBuf::from(package.trim_end())
        .join("capi")
        .read_dir()
        .ok()?;
    let is_library = |name: &str| name.starts_with("libonnxruntime.") || name == "onnxruntime.dll";
    files
        .flatten()
        .find(|file| is_library(&file.file_name().to_string_lossy()))
        .map(|file| file.path())
}

fn load() -> Result<ort::environment::Environment, Message> {
    let advice = "Run `pip install onnxruntime`, or set ORT_DYLIB_PATH to its shared library.";
    let named = std::env::var_os("ORT_DYLIB_PATH")
        .filter(|path| !path.is_empty())
        .map(PathBuf::from);
    let path = named.or_else(|| {
        ["python3", "python"]
            .into_iter()
            .find_map(in_python_package)
    });
    let path = path.ok_or_else(|| {
        Message::error(
            "no-runtime",
            "onnxruntime",
            "running a model needs onnxruntime, which was not found",
            advice,
        )
    })?;
    let environment = ort::init_from(&path).map_err(|error| {
        Message::error(
            "no-runtime",
            &path.display().to_string(),
            &error.to_string(),
            advice,
        )
    })?;
    environment.with_telemetry(false).build().map_err(failed)
}

fn failed(error: ort::Error) -> Message {
    Message::error(
        "run-failed",
        "onnxruntime",
        &error.to_string(),
        "Check the values of the inputs, and that onnxruntime is recent.",
    )
}

pub struct Wanted {
    pub dtype: DType,
    /// Whether it has no default.
    pub is_required: bool,
}

pub struct Session(ort::session::Session);

impl Session {
    pub fn open(model: &[u8]) -> Result<Self, Message> {
        ort::session::Session::builder(&load()?)
            .and_then(|mut builder| builder.commit_from_memory(model))
            .map(Self)
            .map_err(failed)
    }

    /// Its weights may lie in a second file.
    pub fn open_file(path: &Path) -> Result<Self, Message> {
        ort::session::Session::builder(&load()?)
            .and_then(|mut builder| builder.commit_from_file(path))
            .map(Self)
            .map_err(failed)
    }

    /// What the model takes for an input.
    pub fn input(&self, name: &str) -> Option<Wanted> {
        let required = self.0.inputs().iter().find(|input| input.name() == name);
        let dtype = match required {
            Some(input) => dtype_of(input.dtype())?,
            None => {
                let optional = self.0.overridable_initializers();
                dtype_of(optional.iter().find(|input| input.name() == name)?.dtype())?
            }
        };
        Some(Wanted {
            dtype,
            is_required: required.is_some(),
        })
    }

    pub fn run(&mut self, inputs: &Named, declared: &[TensorInfo]) -> Result<Named, Message> {
        let inputs = inputs
            .iter()
            .map(|(name, tensor)| Ok((name.clone(), to_runtime(tensor)?)))
            .collect::<ort::Result<Vec<_>>>();
        let outputs = self.0.run(inputs.map_err(failed)?).map_err(failed)?;
        let output = |(position, info): (usize, &TensorInfo)| {
            Ok((info.name.clone(), from_runtime(&outputs[position])?))
        };
        declared
            .iter()
            .enumerate()
            .map(output)
            .collect::<ort::Result<_>>()
            .map_err(failed)
    }
}
