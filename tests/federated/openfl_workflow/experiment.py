"""What an OpenFL user's notebook does. Arguments: the Director's port, the aggregator's, and the inputs."""

import sys

import keras.saving.pickle_utils
import numpy as np
import tensorflow as tf
from openfl.interface.interactive_api.experiment import (
    DataInterface,
    FLExperiment,
    ModelInterface,
    TaskInterface,
)
from openfl.interface.interactive_api.federation import Federation

# On Windows, TensorFlow's own way to pickle or copy a model is broken. Here it is gone.
del keras.saving.pickle_utils.serialize_model_as_bytecode

director_port, aggregator_port, inputs = int(sys.argv[1]), int(sys.argv[2]), np.load(sys.argv[3])
federation = Federation("analyst", director_node_fqdn="localhost", director_port=director_port, tls=False)
assert len(federation.get_shard_registry()) == 2

model = tf.keras.Sequential(
    [tf.keras.Input((4,)), tf.keras.layers.Dense(8, "tanh"), tf.keras.layers.Dense(2)]
)
model.set_weights([inputs[f"initial_w{at}"] for at in range(4)])
tasks = TaskInterface()


class Data(DataInterface):
    shard_descriptor = None

    def get_train_loader(self):
        x, y = self.shard_descriptor.get_dataset("train")
        return [(x[start : start + 8], y[start : start + 8]) for start in range(0, len(x), 8)]

    def get_train_data_size(self):
        return len(self.shard_descriptor.get_dataset("train")[0])

    get_valid_loader, get_valid_data_size = get_train_loader, get_train_data_size


@tasks.register_fl_task(model="model", data_loader="batches", device="device", optimizer="optimizer")
def train(model, batches, device, optimizer):
    for x, y in batches:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x) - y) ** 2)
        optimizer.minimize(loss, model.trainable_weights, tape=tape)
    return {"loss": float(loss)}


@tasks.register_fl_task(model="model", data_loader="batches", device="device")
def validate(model, batches, device):
    return {"score": -float(np.mean([np.mean((model(x) - y) ** 2) for x, y in batches]))}


experiment = FLExperiment(federation, "trial")
adapter = "openfl.plugins.frameworks_adapters.keras_adapter.FrameworkAdapterPlugin"
experiment.start(
    model_provider=ModelInterface(model, tf.keras.optimizers.SGD(0.02), adapter),
    task_keeper=tasks,
    data_loader=Data(),
    rounds_to_train=2,
    override_config={"network.settings.agg_port": aggregator_port},
)
experiment.stream_metrics(tensorboard_logs=False)
np.savez("best.npz", *experiment.get_best_model().get_weights())
np.savez("last.npz", *experiment.get_last_model().get_weights())
