"""Stable Baselines agents give what predict() gave. data/agents/make_agents.py wrote both."""

import gzip
import io
import json
import pickle
import shutil
import zipfile

import gymnasium
import numpy as np
import pytest
from support import ROOT, SHARED, assert_same, convert, inspect, refusal

DATA = ROOT / "tests/data/agents"
CARTPOLE = ROOT / "examples/cartpole.zip"
OPTIONS = {
    "own_policy": ["--activation", "elu"],
    "even_policy": ["--activation", "tf.nn.tanh"],
    "own_activation": ["--activation", "Softsign"],
    "normalised.zip": ["--vec-normalize", DATA / "saved/vec_normalize.pkl"],
    "normalised.pkl": ["--vec-normalize", DATA / "running_average"],
}
REFUSED = {"own_extractor.zip", "even_policy.pkl"}
AGENTS = sorted({path.stem for path in DATA.glob("*.gz")} - REFUSED)


@pytest.fixture
def saved(tmp_path):
    """Writes an agent as model.save() did."""

    def unpack(name):
        path = tmp_path / name
        path.write_bytes(gzip.decompress((DATA / f"{name}.gz").read_bytes()))
        return path

    return unpack


@pytest.fixture
def output(tmp_path):
    return tmp_path / "agent.onnx"


def assert_predicts(model, name):
    recorded = dict(np.load(DATA / f"{name}.npz"))
    got = model(*[recorded.pop(name) for name in model.inputs])
    assert model.outputs == list(recorded)
    for value, want in zip(got, recorded.values(), strict=True):
        # Version 2.5 gave MultiDiscrete actions as int32, where 2.10 gives int64 for the same file.
        assert_same(value, want.astype(np.int64) if want.dtype == np.int32 else want, atol=2e-5)


def rewritten(path, **members):
    """The CartPole agent with members changed by a function, or left out for None."""
    with zipfile.ZipFile(CARTPOLE) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            if change := members.get(name, bytes):
                target.writestr(name, change(source.read(name)))
    return path


def with_arrays(change):
    def rewrite(content):
        buffer = io.BytesIO()
        np.savez(buffer, **change(dict(np.load(io.BytesIO(content)))))
        return buffer.getvalue()

    return rewrite


def with_settings(**settings):
    return lambda content: json.dumps(json.loads(content) | settings)


@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_predicts_as_it_did(name, saved, output):
    options = OPTIONS.get(name, OPTIONS.get(name.split(".")[0], []))
    model = convert(saved(name), output, *options)
    assert_predicts(model, name)
    ports = (*model.proto.graph.input, *model.proto.graph.output)
    assert {port.type.tensor_type.shape.dim[0].dim_param for port in ports} == {"batch"}


@pytest.mark.parametrize("name", ["ln_lstm.zip", "sac_norm.zip"])
def test_layer_norm_is_spelt_out_at_opset_13(name, saved, output):
    assert_predicts(convert(saved(name), output, "--opset", 13), name)


def test_the_form_is_told_by_content(saved, tmp_path, output):
    with zipfile.ZipFile(saved("towers.zip")) as archive:
        archive.extractall(tmp_path / "unzipped")
    for path in (
        saved("towers.zip").rename(tmp_path / "a.pkl"),
        tmp_path / "unzipped",
        DATA / "towers.zip.gz",
    ):
        assert_predicts(convert(path, output), "towers.zip")


def test_inspect_names_the_algorithm(saved):
    report = inspect(saved("her_ddpg.zip"))
    assert report["format"] == "stable_baselines"
    assert report["training"] == "trained by HER with DDPG"


def test_outputs_are_chosen_and_the_batch_fixed(output):
    model = convert(CARTPOLE, output, "--outputs", "action", "--inputs", "obs[1,4]")
    assert (model.outputs, model.session.get_inputs()[0].shape) == (["action"], [1, 4])


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("own_policy.zip", [], ["custom-code", "--activation"]),
        ("own_policy.pkl", [], ["custom-code", "--activation"]),
        ("own_activation.zip", [], ["custom-code", "act_fun"]),
        ("own_extractor.zip", ["--activation", "tanh"], ["custom-code", "cnn_extractor"]),
        ("even_policy.pkl", ["--activation", "tanh"], ["custom-code", "several networks"]),
        ("own_policy.zip", ["--activation", "rleu"], ["invalid-option", "Did you mean 'relu'"]),
        ("towers.zip", ["--activation", "tanh"], ["invalid-option", "is relu"]),
        ("towers.zip", ["--outputs", "actoin"], ["unknown-name", "Did you mean 'action'"]),
        ("towers.zip", ["--inputs", "obs[1,6]"], ["invalid-option", "[2, 3]"]),
        ("towers.zip", OPTIONS["normalised.zip"], ["weights-do-not-fit", "vec_normalize.pkl"]),
        ("normalised.zip", ["--vec-normalize", DATA / "running_average/ret_rms.pkl"], ["weights-do-not-fit"]),
        ("normalised.zip", ["--vec-normalize", CARTPOLE], ["invalid-option", "no saved VecNormalize"]),
    ],
)
def test_what_cannot_be_known_is_refused(name, options, expected, saved, output):
    messages = refusal(saved(name), output, *options)
    assert all(words in messages for words in expected), messages


@pytest.mark.parametrize(("source", "folder"), [("saved", "."), ("running_average", "normalised")])
def test_an_unused_normalisation_is_told_of(source, folder, saved, tmp_path, output):
    agent = saved("normalised.zip")
    assert "unused-normalisation" not in convert(agent, output).messages
    shutil.copytree(DATA / source, tmp_path / folder, dirs_exist_ok=True)
    assert "unused-normalisation" in convert(agent, output).messages
    assert "unused-normalisation" not in convert(agent, output, "--vec-normalize", tmp_path / folder).messages


def test_a_normalisation_inside_an_archive_must_be_unpacked(saved, tmp_path, output):
    agent, statistics = saved("normalised.zip"), DATA / "saved/vec_normalize.pkl"
    with zipfile.ZipFile(tmp_path / "run.zip", "w") as archive:
        archive.write(agent, "agent.zip")
        archive.write(statistics, "vec_normalize.pkl")
    assert f"unpack {tmp_path / 'run.zip'} and pass" in convert(tmp_path / "run.zip", output).messages
    with zipfile.ZipFile(tmp_path / "two.zip", "w") as archive:
        archive.write(statistics, "vec_normalize_1.pkl")
        archive.write(statistics, "vec_normalize_2.pkl")
    assert "Unpack the archive" in refusal(agent, output, "--vec-normalize", tmp_path / "two.zip")


@pytest.mark.parametrize(
    ("model", "option", "suffix"),
    [
        ("tiny_cnn", "--vec-normalize", "onnx"),
        ("tiny_cnn", "--activation", "onnx"),
        ("tiny_cnn", "--weights", "onnx"),
        ("tiny_cnn", "--weights", "keras"),
        ("cartpole.zip", "--weights", "onnx"),
    ],
)
def test_an_option_for_another_kind_of_model_is_not_passed_over(model, option, suffix, tmp_path):
    messages = refusal(ROOT / "examples" / model, tmp_path / f"model.{suffix}", option, CARTPOLE)
    assert "unsupported-option" in messages


def test_a_normalisation_is_no_agent(output):
    assert "--vec-normalize" in refusal(DATA / "saved/vec_normalize.pkl", output)


def test_stable_baselines_3_is_sent_to_pytorch(tmp_path, output):
    with zipfile.ZipFile(
        rewritten(tmp_path / "ppo.zip", parameters=None, parameter_list=None), "a"
    ) as archive:
        archive.writestr("policy.pth", pickle.dumps({}))
    messages = refusal(tmp_path / "ppo.zip", output)
    assert "Stable Baselines 3" in messages
    assert "torch.onnx.export" in messages


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ({"parameters": None}, ["missing-weights"]),
        ({"parameters": lambda content: content[:5000]}, ["damaged-file", "agent.zip/parameters"]),
        ({"data": lambda content: content[:500]}, ["damaged-file", "agent.zip/data"]),
        ({"data": with_settings(action_space={":serialized:": "gAR9"})}, ["damaged-file", "action_space"]),
        ({"data": with_settings(policy_kwargs={"dropout": 0.5})}, ["unsupported-option", "dropout"]),
        (
            {"parameters": with_arrays(lambda arrays: arrays | {"model/pi_fc1/w:0": np.ones((63, 64))})},
            ["weights-do-not-fit", "model/pi_fc1/w"],
        ),
        (
            {"parameters": with_arrays(lambda arrays: arrays | {"model/gate/w:0": np.ones(3)})},
            ["weights-do-not-fit", "model/gate/w"],
        ),
    ],
)
def test_damage_is_told_with_its_place(members, expected, tmp_path, output):
    messages = refusal(rewritten(tmp_path / "agent.zip", **members), output)
    assert all(words in messages for words in expected), messages


def test_a_changed_weight_fails_the_checksum(tmp_path, output):
    content = bytearray(CARTPOLE.read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / "agent.zip").write_bytes(content)
    assert "parameters fails its CRC-32" in refusal(tmp_path / "agent.zip", output)


def test_the_example_is_a_cartpole_agent(output):
    action, probabilities, _ = convert(CARTPOLE, output)(np.float32([[0, 0, -0.1, -1], [0, 0, 0.1, 1]]))
    assert action.tolist() == probabilities.argmax(1).tolist() == [0, 1]


@pytest.mark.shared_cases
def test_a_converted_agent_balances_the_pole(output):
    model = convert(SHARED / "cases/public/sb-a2c-cartpole-v1/CartPole-v1.pkl", output)
    env = gymnasium.make("CartPole-v1")
    for seed in range(3):
        (obs, _), fell, timed_out = env.reset(seed=seed), False, False
        while not (fell or timed_out):
            obs, _, fell, timed_out, _ = env.step(model(obs[None])[0][0])
        assert not fell
