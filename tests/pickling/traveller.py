"""A user's script, whose classes are in `__main__`. The first argument says where its model goes."""

import abc
import dataclasses
import enum
import multiprocessing
import pickle
import sys
from pathlib import Path

import unmoor

unmoor.install()
assert not {"keras", "tf_keras", "tensorflow"} & sys.modules.keys()

import numpy as np  # noqa: E402
from carrying import X, Y, array, assert_same_model, keras, layers, small, trained  # noqa: E402

GAIN = 1.5


class Direction(enum.Enum):
    UP = 1.0


@dataclasses.dataclass
class Gain:
    direction: Direction = Direction.UP
    history: list = dataclasses.field(default_factory=list)

    def __call__(self, x):
        return x * self.direction.value * GAIN


class Base(layers.Layer, metaclass=abc.ABCMeta):
    @abc.abstractmethod
    def scale(self, x): ...

    def call(self, x):
        return self.scale(x)


class Amplify(Base):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.gain = Gain()

    @property
    def offset(self):
        return np.float32(0.25)

    def scale(self, x):
        return self.gain(x) + self.offset


def quartic(truth, guess):
    return (truth - guess) ** 4 * GAIN


def make():
    keras.utils.set_random_seed(0)
    return trained(small(Amplify()), loss=quartic)


class Environment:
    def __init__(self, model):
        self.model = model
        self.model.environment = self

    def step(self):
        assert self.model.environment is self
        self.model.train_on_batch(X, Y)
        return self


def check_trip(send):
    environment = Environment(make())
    back = send(environment)
    assert back.model.environment is back
    assert type(back.model.layers[1]) is Amplify
    assert_same_model(back.model, environment.step().model)


def to_spawned_process():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        check_trip(lambda environment: pool.apply_async(Environment.step, [environment]).get(600))


def to_joblib():
    import joblib

    check_trip(lambda environment: joblib.Parallel(2)([joblib.delayed(Environment.step)(environment)])[0])


def to_ray(hook=None):
    import ray

    runtime_env = {"worker_process_setup_hook": hook} if hook else None
    ray.init(
        "local", num_cpus=1, include_dashboard=False, object_store_memory=100 << 20, runtime_env=runtime_env
    )
    try:
        if hook:
            built = ray.get(ray.remote(lambda: Environment(trained(small()))).remote(), timeout=600)
            built.step()
        else:
            step = ray.remote(lambda environment: environment.step())
            check_trip(lambda environment: ray.get(step.remote(environment), timeout=600))
    finally:
        ray.shutdown()


def to_file(path):
    model = make()
    Path(path).write_bytes(pickle.dumps(model))
    model.train_on_batch(X, Y)
    np.save(f"{path}.npy", array(model(X)))


def from_file(path):
    model = pickle.loads(Path(path).read_bytes())
    assert type(model.layers[1]) is Amplify
    model.train_on_batch(X, Y)
    np.testing.assert_allclose(array(model(X)), np.load(f"{path}.npy"), atol=1e-5)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
