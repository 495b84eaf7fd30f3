"""The worker of score_folder.py: runs a converted model in onnxruntime, and its source in its own library.

It reads one job a line, as JSON, and answers each with one line.
"""

import hashlib
import importlib
import io
import json
import os
import shutil
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import onnx
import onnxruntime

Record = dict[str, Any]
Arrays = dict[str, Any]

# The absolute tolerances are shares of an output's largest value.
RTOL, ATOL, HALF_ATOL = 1e-3, 1e-4, 1e-2
QUANTISED_SHARE = 0.05
# Tried in turn until one runs: the batch size, other open sizes, the bound of integers, the least float.
ATTEMPTS = [(2, 32, 20, -1.0), (2, 32, 2, 0.0), (1, 1, 2, 0.0), (32, 32, 2, 0.0), (1, 224, 1, 0.0)]


def brief(error: Exception) -> str:
    text = " ".join(str(error).split())
    return f"{type(error).__name__}: {text if len(text) < 500 else text[:200] + ' ... ' + text[-300:]}"


def save(path: Path, arrays: Arrays) -> None:
    plain: Arrays = {name: np.asarray(value) for name, value in arrays.items()}
    texts: Arrays = {name: as_text(value) for name, value in plain.items() if value.dtype.kind in "OS"}
    np.savez(path, **(plain | texts))


def as_text(array: Any) -> Any:
    items = [item.decode(errors="replace") if isinstance(item, bytes) else item for item in array.flat]
    return np.array(items, str).reshape(array.shape)


def read_as_integers(graph: Any) -> set[str]:
    """The tensors that are cast to integers, such as the float input of an embedding."""
    integers = (onnx.TensorProto.INT32, onnx.TensorProto.INT64)
    casts = [node for node in graph.node if node.op_type == "Cast"]
    return {node.input[0] for node in casts if onnx.helper.get_node_attr_value(node, "to") in integers}


def draw_inputs(graph: Any, batch: int, size: int, bound: int, least: float) -> Arrays:
    rng, feeds = np.random.default_rng(0), {}
    indices = read_as_integers(graph)
    states = {output.name.removesuffix("/updated") for output in graph.output if "/updated" in output.name}
    for tensor in graph.input:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.type.tensor_type.elem_type)
        dims = tensor.type.tensor_type.shape.dim
        shape = [dim.dim_value or (size if axis else batch) for axis, dim in enumerate(dims)]
        value: Any
        if dtype.kind == "O":
            value = rng.choice(["the", "a good one", "not bad at all", "1"], shape)
        elif tensor.name in states or (dtype.kind == "b" and not shape):
            value = np.zeros(shape)
        elif not shape:
            # A scalar is mostly the share that dropout keeps.
            value = 1 if dtype.kind == "f" else batch
        elif dtype.kind != "f" or tensor.name in indices:
            value = rng.integers(0, bound, shape)
        else:
            value = rng.uniform(least, 1, shape)
        feeds[tensor.name] = np.asarray(value).astype(dtype)
    return feeds


def run_onnx(job: Record) -> Record:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(job["onnx"], options)
    graph = onnx.load(job["onnx"], load_external_data=False).graph
    names = [output.name for output in graph.output]
    attempts: list[tuple[int, Arrays, list[Any], str]] = []
    for attempt in ATTEMPTS:
        feeds = draw_inputs(graph, *attempt)
        try:
            outputs = session.run(None, feeds)
        except Exception as error:
            attempts.append((2, feeds, [], brief(error)))
            continue
        finite = all(np.isfinite(output).all() for output in outputs if output.dtype.kind == "f")
        attempts.append((0 if finite else 1, feeds, outputs, ""))
        if finite:
            break
    _, feeds, outputs, failure = min(attempts, key=lambda attempt: attempt[0])

    scratch = Path(job["onnx"]).parent
    save(scratch / "inputs.npz", feeds)
    digest = hashlib.sha256(repr(names).encode())
    for name, value in np.load(scratch / "inputs.npz").items():
        digest.update(f"{name}{value.shape}".encode() + value.tobytes())
    answer: Record = {"digest": digest.hexdigest()[:16], "outputs": names}
    answer["is_quantised"] = any(node.op_type == "DequantizeLinear" for node in graph.node)
    if failure:
        return answer | {"error": failure}
    save(scratch / "outputs.npz", dict(zip(names, outputs, strict=True)))
    pairs = zip(outputs, session.run(None, feeds), strict=True)
    return answer | {"random": any(not np.array_equal(a, b, a.dtype.kind == "f") for a, b in pairs)}


def with_slashes(weights: bytes) -> bytes:
    """Keras 2 on Windows joins the names of groups with backslashes, and reads them only there."""
    buffer = io.BytesIO(weights)
    with h5py.File(buffer, "r+") as file:
        for name in sorted(name for name in file if "\\" in name):
            file.move(name, name.replace("\\", "/"))
    return buffer.getvalue()


def copy_keras_zip(data: bytes, target: Path) -> Path:
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(target, "w") as copy:
        for name in source.namelist():
            content = source.read(name)
            copy.writestr(name, with_slashes(content) if name.endswith(".h5") else content)
    return target


def unwrap(file: Path, scratch: Path) -> Path:
    """Copies a model to a name that its library takes. A pickle is searched for one, and not loaded."""
    data = next(path for path in (file, *file.parents) if path.is_file()).read_bytes()
    if data.startswith(b"\x89HDF"):
        return Path(shutil.copy(file, scratch / "model.h5"))
    if b"PK\x05\x06" in data and b"config.json" in data:
        start, end = data.index(b"PK\x03\x04"), data.rindex(b"PK\x05\x06") + 22
        return copy_keras_zip(data[start:end], scratch / "model.keras")
    if b"ustar" in data:
        with tarfile.open(fileobj=io.BytesIO(data[data.index(b"ustar") - 257 :])) as tar:
            tar.extractall(scratch, filter="data")
        return next(scratch.rglob("saved_model.pb"))
    raise ValueError("no model file was found inside")


def load_keras(name: str, job: Record, scratch: Path) -> Any:
    import tensorflow as tf

    keras = importlib.import_module(name)
    keras.backend.clear_session()
    file = Path(job["file"])
    # The global names that Lambdas usually expect.
    names = {"tf": tf, "K": keras.backend, "np": np}
    # Keras 3 writes the ops of a mask into HDF5, and then does not know them.
    if name == "keras":
        ops = importlib.import_module("keras.src.ops.numpy")
        names |= {"NotEqual": ops.NotEqual, "Any": ops.Any}
    if not job["paired"]:
        return keras.models.load_model(unwrap(file, scratch), names, compile=False, safe_mode=False)
    halves = [path for path in file.parent.iterdir() if path == file or path.name in job["paired"]]
    architecture = next(path for path in halves if not h5py.is_hdf5(path))
    weights = next(path for path in halves if h5py.is_hdf5(path))
    model = keras.models.model_from_json(architecture.read_text(), names)
    model.load_weights(str(weights))
    return model


def run_keras(job: Record, feeds: Arrays, scratch: Path) -> list[Any]:
    import tensorflow as tf

    libraries = ["tf_keras", "keras"]
    if "Keras 3" in (job["producer"] or ""):
        libraries = ["keras"]
    values = [tf.constant(value) for name, value in feeds.items() if f"{name}/updated" not in job["outputs"]]
    errors = []
    for library in libraries:
        try:
            model = load_keras(library, job, scratch)
            inputs = values[0] if len(values) == 1 else tf.nest.pack_sequence_as(model.input, values)
            return list(tf.nest.flatten(model(inputs, training=False)))
        except Exception as error:
            errors.append(error)
    raise errors[0]


def run_session(load: Callable[[Any], dict[str, str]], job: Record, feeds: Arrays) -> list[Any]:
    """Runs a graph of TensorFlow 1. `load` fills the session, and gives the tensor for each key."""
    import tensorflow as tf

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tensors = load(session)
        inputs = {tensors.get(f"in {name}", name): value for name, value in feeds.items()}
        return list(session.run([tensors.get(f"out {name}", name) for name in job["outputs"]], inputs))


def run_graph(job: Record, feeds: Arrays) -> list[Any]:
    import tensorflow as tf

    def load(session: Any) -> dict[str, str]:
        data = Path(job["file"]).read_bytes()
        if job["format"] == "graphdef":
            meta = tf.compat.v1.MetaGraphDef(graph_def=tf.compat.v1.GraphDef.FromString(data))
        else:
            meta = tf.compat.v1.MetaGraphDef.FromString(data)
        # TensorFlow now rejects some of the shapes that early releases noted.
        for node in meta.graph_def.node:
            node.attr.pop("_output_shapes", None)
        if saver := tf.compat.v1.train.import_meta_graph(meta, clear_devices=True):
            saver.restore(session, job["file"].removesuffix(".meta"))
        return {}

    return run_session(load, job, feeds)


def run_saved_model(job: Record, feeds: Arrays, scratch: Path) -> list[Any]:
    import tensorflow as tf
    from tensorflow.python.saved_model.loader_impl import parse_saved_model

    file = Path(job["file"])
    folder = file.parent if file.is_file() and file.stem == "saved_model" else unwrap(file, scratch).parent
    # TensorFlow does not look for variables beside the graph.
    if flat := list(folder.glob("variables.*")):
        (scratch / "variables").mkdir()
        for path in flat:
            shutil.copy(path, scratch / "variables")
        folder = Path(shutil.copy(folder / "saved_model.pb", scratch)).parent
    meta = parse_saved_model(str(folder)).meta_graphs[0]
    tags = list(meta.meta_info_def.tags)
    keys = [key for key in meta.signature_def if not key.startswith("__")]
    key = "serving_default" if "serving_default" in keys else next(iter(keys), None)

    def load(session: Any) -> dict[str, str]:
        tf.compat.v1.saved_model.load(session, tags, str(folder), clear_devices=True)
        if key is None:
            return {}
        inputs = {f"in {name}": info.name for name, info in meta.signature_def[key].inputs.items()}
        return inputs | {f"out {name}": info.name for name, info in meta.signature_def[key].outputs.items()}

    try:
        return run_session(load, job, feeds)
    except Exception:
        if not meta.HasField("object_graph_def"):
            raise
    loaded = tf.saved_model.load(str(folder), tags)
    tensors = {name: tf.constant(value) for name, value in feeds.items()}
    if key is None:
        return list(tf.nest.flatten(loaded(*tensors.values())))
    outputs = loaded.signatures[key](**tensors)
    return [outputs[name] for name in job["outputs"]]


def run_lite(job: Record, feeds: Arrays, kernels: str) -> list[Any]:
    from ai_edge_litert import interpreter as litert

    resolver = litert.OpResolverType[kernels]
    interpreter = litert.Interpreter(model_path=job["file"], experimental_op_resolver_type=resolver)
    inputs = list(zip(interpreter.get_input_details(), feeds.values(), strict=False))
    for tensor, value in inputs:
        interpreter.resize_tensor_input(tensor["index"], value.shape)
    interpreter.allocate_tensors()
    for tensor, value in inputs:
        interpreter.set_tensor(tensor["index"], value)
    interpreter.invoke()
    return [interpreter.get_tensor(tensor["index"]) for tensor in interpreter.get_output_details()]


def run_library(job: Record) -> Record:
    scratch = Path(job["onnx"]).parent
    feeds = dict(np.load(scratch / "inputs.npz"))
    if job["format"] in ("h5", "keras", "keras_json"):
        outputs = run_keras(job, feeds, scratch)
    elif job["format"] in ("graphdef", "checkpoint"):
        outputs = run_graph(job, feeds)
    elif job["format"] == "saved_model":
        outputs = run_saved_model(job, feeds, scratch)
    elif job["format"] == "tflite":
        outputs = run_lite(job, feeds, "BUILTIN_REF")
        others = {str(i): value for i, value in enumerate(run_lite(job, feeds, "BUILTIN"))}
        save(Path(job["cache"]) / f"{job['digest']}-others.npz", others)
    else:
        return {"error": f"no library is installed for {job['format']}"}
    save(Path(job["cache"]) / f"{job['digest']}.npz", {str(i): value for i, value in enumerate(outputs)})
    return {}


def compare_quantised(name: str, got: Any, want: Any, other: Any) -> Record:
    """LiteRT's own kernels disagree on a quantised model, so their distance sets the tolerance."""
    want = want.astype(float)
    error, own = np.abs(got - want).max(), np.abs(other - want).max()
    extent = max(np.ptp(want), np.abs(want).max() if want.size == 1 else 0)
    figures = f"{name} is off by {error:.3g}, and LiteRT's other kernels by {own:.3g}, of {extent:.3g}"
    step = 1 if got.dtype.kind in "iu" else 0
    return {"note" if error <= 2 * own + max(step, QUANTISED_SHARE * extent) else "error": figures}


def compare(job: Record) -> Record:
    expected = list(np.load(Path(job["cache"]) / f"{job['digest']}.npz").values())
    outputs = np.load(Path(job["onnx"]).with_name("outputs.npz"))
    names = [name for name in job["outputs"] if not name.endswith("/updated")]
    if len(names) != len(expected):
        return {"error": f"{len(names)} outputs, where the library gives {len(expected)}"}
    note = ""
    others = Path(job["cache"]) / f"{job['digest']}-others.npz"
    for position, (name, want) in enumerate(zip(names, expected, strict=True)):
        got = outputs[name]
        if got.shape != want.shape:
            return {"error": f"{name} has the shape {got.shape}, not {want.shape}"}
        if job["is_quantised"] and others.exists():
            answer = compare_quantised(name, got, want, np.load(others)[str(position)])
            if "error" in answer:
                return answer
            note = answer["note"]
            continue
        if want.dtype.kind != "f":
            if not np.array_equal(got, want):
                return {"error": f"{name} differs in {np.sum(got != want)} of {want.size} values"}
            continue
        scale = float(np.abs(want[np.isfinite(want)]).max(initial=0))
        share = HALF_ATOL if want.dtype == np.float16 else ATOL
        if not np.allclose(got, want, RTOL, share * max(scale, 0.01), equal_nan=True):
            return {"error": f"{name} is off by {np.abs(got - want).max():.3g} in values up to {scale:.3g}"}
        if not np.isfinite(want).all():
            note = f"{name} is not finite in either"
        elif want.size > 1 and want.min() == want.max():
            note = f"{name} holds one value only, which shows little"
    return {"note": note}


def main() -> None:
    # The libraries print, so the answers get a stream of their own.
    answers = os.fdopen(os.dup(1), "w")
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 1)
    os.dup2(null, 2)
    os.environ |= {"KERAS_BACKEND": "tensorflow", "TF_NUM_INTRAOP_THREADS": "1"}
    # Only oneDNN runs channels-first convolutions on a CPU.
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"
    # A model that writes to a relative path does so here.
    os.chdir(tempfile.gettempdir())
    print("ready", file=answers, flush=True)
    steps = {"onnx": run_onnx, "library": run_library, "compare": compare}
    for line in sys.stdin:
        job = json.loads(line)
        try:
            answer = steps[job["step"]](job)
        except Exception as error:
            answer = {"error": brief(error)}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
