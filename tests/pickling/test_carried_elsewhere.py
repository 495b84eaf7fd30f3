"""Models go to other processes, with other backends and other versions."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from carrying import X, Y, array
from support import python_of, with_package

import unmoor

HERE = Path(__file__).parent
# The extra environment, if any, and the variables.
PLACES = {
    "keras": (None, {}),
    "jax": (None, {"KERAS_BACKEND": "jax"}),
    "tf27": ("tf27", {}),
    "tf28": ("openfl", {}),
}


def run(place, *arguments, **more):
    environment, variables = PLACES[place]
    python = python_of(environment) if environment else sys.executable
    # Ray stays on the loopback interface.
    env = with_package(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_worker_niceness="0", **variables, **more)
    result = subprocess.run(
        [python, *arguments], cwd=HERE, env=env, capture_output=True, text=True, timeout=1800
    )
    assert result.returncode == 0, result.stdout[-5000:] + result.stderr[-5000:]


@pytest.mark.parametrize("way", ["to_spawned_process", pytest.param("to_joblib", marks=pytest.mark.slow)])
def test_to_another_process_and_back(way):
    run("jax", "traveller.py", way)


@pytest.mark.servers
@pytest.mark.parametrize(
    "place",
    [
        pytest.param("keras", marks=pytest.mark.exhaustive),
        pytest.param("tf27", marks=pytest.mark.environment("tf27")),
    ],
)
def test_to_a_ray_worker_and_back(place):
    run(place, "traveller.py", "to_ray")


@pytest.mark.servers
@pytest.mark.environment("tf27")
@pytest.mark.exhaustive
def test_a_model_built_in_a_ray_worker_comes_back():
    run("tf27", "traveller.py", "to_ray", "unmoor.install")


@pytest.mark.slow
def test_the_loading_side_needs_only_unmoor(tmp_path):
    paths = [tmp_path / "mod èle.pkl", tmp_path / "again.pkl"]
    for seed, path in enumerate(paths):
        run("jax", "traveller.py", "to_file", path, PYTHONHASHSEED=str(seed))
    assert paths[0].read_bytes() == paths[1].read_bytes()
    script = """if True:
        import pickle, sys, tempfile, warnings
        from carrying import X, Y, array, np
        warnings.filterwarnings("error", ".*rebuilt-model")
        sys.modules.update(cloudpickle=None, dill=None)
        tempfile.mkdtemp = tempfile.mkstemp = tempfile.NamedTemporaryFile = None
        model = pickle.loads(pickle.dumps(pickle.load(open(sys.argv[1], "rb"))))
        model.train_on_batch(X, Y)
        np.testing.assert_array_equal(array(model(X)), np.load(sys.argv[1] + ".npy"))
    """
    run("jax", "-c", script, paths[0])

    with pytest.warns(unmoor.ModelWarning, match="pickled on the jax backend"):
        model = pickle.loads(paths[0].read_bytes())
    model.train_on_batch(X, Y)
    np.testing.assert_allclose(array(model(X)), np.load(f"{paths[0]}.npy"), atol=1e-5)


@pytest.mark.environment("openfl")
def test_custom_code_of_another_python_and_keras(tmp_path):
    path = tmp_path / "model.pkl"
    run("tf28", "traveller.py", "to_file", path)
    with pytest.raises(unmoor.Error, match=r"custom-code.*Amplify.*bytecode of cpython 3\.10"):
        pickle.loads(path.read_bytes())
    run("keras", "traveller.py", "from_file", path)
