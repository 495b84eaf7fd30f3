//! onnxruntime, loaded when it is needed.

use std::path::PathBuf;
use std::process::Command;

use ort::value::{DynValue, Tensor as OrtTensor, TensorElementType, ValueType};
use unmoor::TensorInfo;
use unmoor_graph::{DType, Tensor};

use super::Named;
use crate::terminal::Message;

/// Prints the package's folder without importing it. The current folder, which may be a stranger's model, is not searched.
const FIND_PACKAGE: &str = "import sys; sys.path[:] = filter(None, sys.path); import importlib.util as u; \
                            print(u.find_spec('onnxruntime').submodule_search_locations[0])";

fn in_python_package(python: &str) -> Option<PathBuf> {
    let output = Command::new(python)
        .args(["-X", "utf8", "-c", FIND_PACKAGE])
        .output()
        .ok()
        .filter(|output| output.status.success())?;
    let files = std::fs::read_dir(
        PathBuf::from(String::from_utf8(output.stdout).ok()?.trim_end()).join("capi"),
    )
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

    /// What the model takes for an input.
    pub fn input(&self, name: &str) -> Option<Wanted> {
        let wanted = |value_type, is_required| {
            Some(Wanted {
                dtype: dtype_of(value_type)?,
                is_required,
            })
        };
        match self.0.inputs().iter().find(|input| input.name() == name) {
            Some(input) => wanted(input.dtype(), true),
            None => wanted(
                self.0
                    .overridable_initializers()
                    .iter()
                    .find(|input| input.name() == name)?
                    .dtype(),
                false,
            ),
        }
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

/// Defines the conversions, for each numeric dtype, its Rust type and the runtime's name for it.
macro_rules! conversions {
    ($($dtype:ident $type:ty = $element:ident),*) => {
        fn dtype_of(value_type: &ValueType) -> Option<DType> {
            match value_type.tensor_type()? {
                $(TensorElementType::$element => Some(DType::$dtype),)*
                TensorElementType::Bool => Some(DType::Bool),
                TensorElementType::String => Some(DType::Str),
                _ => None,
            }
        }

        fn to_runtime(tensor: &Tensor) -> ort::Result<DynValue> {
            let (shape, bytes) = (tensor.shape().to_vec(), tensor.to_bytes());
            Ok(match tensor.dtype() {
                $(DType::$dtype => {
                    let elements = bytes.as_chunks().0.iter().map(|&element| <$type>::from_le_bytes(element));
                    OrtTensor::from_array((shape, elements.collect::<Vec<_>>()))?.into_dyn()
                })*
                DType::Bool => OrtTensor::from_array((shape, bytes.iter().map(|&byte| byte != 0).collect::<Vec<_>>()))?.into_dyn(),
                DType::Str => {
                    let strings: Vec<_> = tensor.strings().iter().map(|text| String::from_utf8_lossy(text).into_owned()).collect();
                    OrtTensor::from_string_array((shape, &strings[..]))?.into_dyn()
                }
            })
        }

        fn from_runtime(value: &DynValue) -> ort::Result<Tensor> {
            let dtype = dtype_of(value.dtype()).ok_or_else(|| ort::Error::new("an output is no plain tensor"))?;
            let sizes = |shape: &[i64]| shape.iter().map(|&size| size as usize).collect::<Vec<_>>();
            let (shape, bytes): (_, Vec<u8>) = match dtype {
                $(DType::$dtype => value.try_extract_tensor::<$type>().map(|(shape, all)| (shape, all.iter().flat_map(|x| x.to_le_bytes()).collect()))?,)*
                DType::Bool => value.try_extract_tensor::<bool>().map(|(shape, all)| (shape, all.iter().map(|&x| u8::from(x)).collect()))?,
                DType::Str => {
                    let (shape, strings) = value.try_extract_strings()?;
                    return Ok(Tensor::from_strings(strings.into_iter().map(Into::into).collect()).reshape(&sizes(shape)));
                }
            };
            Tensor::from_bytes(dtype, sizes(shape), bytes).ok_or_else(|| ort::Error::new("an output does not fill its shape"))
        }
    };
}

conversions!(
    I8 i8 = Int8, I16 i16 = Int16, I32 i32 = Int32, I64 i64 = Int64,
    U8 u8 = Uint8, U16 u16 = Uint16, U32 u32 = Uint32, U64 u64 = Uint64,
    F16 half::f16 = Float16, BF16 half::bf16 = Bfloat16, F32 f32 = Float32, F64 f64 = Float64
);
