"""What docs/stable-baselines.md asks of Stable Baselines, run in it."""

import os
import subprocess

import numpy as np
import pytest
from doc_blocks import runs_blocks
from support import assert_same, convert, python_of

TRAIN = """
import gym, numpy as np, tensorflow as tf
from stable_baselines import PPO2
from stable_baselines.common.vec_env import DummyVecEnv, VecNormalize

env = VecNormalize(DummyVecEnv([lambda: gym.make("CartPole-v1")]))
model = PPO2("MlpPolicy", env, seed=0, n_cpu_tf_sess=1).learn(256)
raw = np.random.RandomState(0).randn(64, 4).astype("float32")
seen = env.normalize_obs(raw).astype("float32")
np.savez("io.npz", raw=raw, seen=seen, action=model.predict(seen, deterministic=True)[0])
"""


@pytest.mark.environment("tf1")
@runs_blocks("stable-baselines.md", "model.save(", "with model.graph")
def test_the_saved_agent_and_its_checkpoint_act_as_the_live_one(blocks, tmp_path):
    steps = [block.text for block in blocks]
    command = [python_of("tf1"), "-c", "".join([TRAIN, *steps])]
    # Importing TensorFlow 2 here has switched that on for child processes.
    env = os.environ | {"TF2_BEHAVIOR": "0"}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    arrays, output = np.load(tmp_path / "io.npz"), tmp_path / "agent.onnx"
    assert set(arrays["action"]) == {0, 1}

    agent = convert(tmp_path / "agent.zip", output, "--vec-normalize", tmp_path / "vec_normalize.pkl")
    assert_same(agent(arrays["raw"])[0], arrays["action"])
    observation, action = done.stdout.split()[-2:]
    checkpoint = convert(tmp_path / "checkpoint", output, "--inputs", observation, "--outputs", action)
    assert_same(*checkpoint(arrays["seen"]), arrays["action"])
