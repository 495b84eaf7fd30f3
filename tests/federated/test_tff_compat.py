"""Scripts for TensorFlow Federated, with only the import changed."""

import numpy as np
import pytest
import tensorflow as tf
from federation import CLIENTS, GOLDEN, INITIAL, assert_weights, datasets, distance_loss, network

import unmoor
import unmoor.federated.compat as tff


@pytest.mark.parametrize("batched", [True, False])
@pytest.mark.parametrize("closed_over", [True, False])
def test_the_script_that_tensorflow_federated_rejects_trains(batched, closed_over):
    existing = network(tf.keras)
    with pytest.warns(unmoor.ModelWarning, match="unneeded-decorator"):

        @tff.tf_computation
        def model_fn():
            return tff.learning.models.from_keras_model(
                existing if closed_over else network(tf.keras),
                loss=distance_loss(tf.keras),
                input_spec=tff.StructType([("x", tf.TensorSpec([4])), ("y", tf.TensorSpec([2]))]),
                metrics=[tf.keras.metrics.MeanAbsoluteError()],
            )

    process = tff.learning.algorithms.build_weighted_fed_avg(
        model_fn,
        client_optimizer_fn=lambda: tf.keras.optimizers.SGD(0.02),
        server_optimizer_fn=lambda: tf.keras.optimizers.SGD(0.02),
    )
    examples = [tf.data.Dataset.from_tensor_slices({"x": x, "y": y}) for x, y in CLIENTS]
    data = [dataset.batch(8) if batched else dataset for dataset in examples]
    state, losses = process.initialize(), []
    for _ in range(5):
        result = process.next(state, data)
        state = result.state
        losses.append(result.metrics["client_work"]["train"]["loss"])

    assert all(np.diff(losses) < 0) and result.metrics["mean_absolute_error"] > 0
    assert_weights(existing.get_weights(), INITIAL, atol=0)
    if batched:
        np.testing.assert_allclose(losses, np.load(GOLDEN / "server_sgd_0.02.npz")["loss"], atol=1e-5)


def test_its_optimisers_weights_and_evaluation():
    def model_fn():
        spec = tff.types.StructType(
            [tff.TensorType(np.float32, [None, 4]), tff.TensorType(tf.float32, [None, 2])]
        )
        model = tf.keras.Sequential([tf.keras.layers.Dense(8, "tanh"), tf.keras.layers.Dense(2)])
        return tff.learning.models.from_keras_model(keras_model=model, loss=loss, input_spec=spec)

    loss, optimizers, algorithms = distance_loss(tf.keras), tff.learning.optimizers, tff.learning.algorithms
    process = algorithms.build_weighted_fed_avg(
        model_fn, optimizers.build_sgdm(0.02), optimizers.build_sgdm(1.0, 0.9)
    )
    state = process.set_model_weights(process.initialize(), tff.learning.models.ModelWeights(INITIAL, []))
    for _ in range(2):
        state, _ = process.next(state, datasets())
    weights, model, golden = (
        process.get_model_weights(state),
        network(tf.keras),
        np.load(GOLDEN / "server_momentum_0.9.npz"),
    )
    weights.assign_weights_to(model)
    assert_weights(model.get_weights(), [golden[f"w{at}"][1] for at in range(4)], atol=1e-5)

    evaluation = algorithms.build_fed_eval(model_fn)
    output = evaluation.next(evaluation.set_model_weights(evaluation.initialize(), weights), datasets()[:1])
    x, y = CLIENTS[0]
    measured = output.metrics["client_work"]["eval"]["current_round_metrics"]
    assert measured["loss"] == pytest.approx(float(loss(y, model(x))))

    # The first step of Adam is its rate, whatever the gradient.
    uniform = algorithms.build_unweighted_fed_avg(
        model_fn, optimizers.build_adagrad(0.1), optimizers.build_adam(0.25)
    )
    stepped = uniform.next(uniform.set_model_weights(uniform.initialize(), weights), datasets()).state
    np.testing.assert_allclose(
        abs(stepped.global_model_weights.trainable[3] - weights.trainable[3]), 0.25, rtol=1e-2
    )


def test_what_is_not_covered_says_so():
    with pytest.raises(AttributeError, match=r"no tff\.learning\.algorithms\.build_fed_sgd.*build_fed_eval"):
        tff.learning.algorithms.build_fed_sgd  # noqa: B018
    with pytest.raises(AttributeError, match=r"no tff\.analytics"):
        tff.analytics  # noqa: B018
    with pytest.raises(unmoor.Error, match="model_distributor"):
        tff.learning.algorithms.build_weighted_fed_avg(lambda: None, "sgd", model_distributor=object())
    with pytest.warns(unmoor.ModelWarning):
        assert tff.tensorflow.computation(np.float32)(abs) is abs


def test_the_older_names_and_client_data_of_the_tutorials():
    def model_fn():
        return tff.learning.from_keras_model(
            network(tf.keras), distance_loss(tf.keras), data.element_type_structure
        )

    examples = tff.simulation.datasets.TestClientData(
        {f"c{at}": {"x": x, "y": y} for at, (x, y) in enumerate(CLIENTS)}
    )
    data = examples.preprocess(lambda dataset: dataset.batch(8))
    process = tff.learning.build_federated_averaging_process(
        model_fn,
        lambda: tf.keras.optimizers.SGD(0.02),
        model_update_aggregation_factory=tff.aggregators.MeanFactory(),
    )
    clients = [data.create_tf_dataset_for_client(client_id) for client_id in data.client_ids]
    state, metrics = process.next(process.initialize(), clients)
    golden = np.load(GOLDEN / "server_sgd_1.0.npz")
    assert metrics["train"]["loss"] == pytest.approx(golden["loss"][0], abs=1e-5)
    assert_weights(state.model.trainable, [golden[f"w{at}"][0] for at in range(4)], atol=1e-5)
