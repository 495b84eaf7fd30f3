"""Writes the agents of this folder, each with what Stable Baselines computes for it.

Run it here on Python 3.7 with tensorflow==1.15.5, gym==0.15.7 and mpi4py: once with stable-baselines==2.10.2,
which writes zips, and once with 2.5.0, which writes pickles whose parameters have no names.
"""

import gzip
import sys
from collections import OrderedDict
from pathlib import Path

import gym
import numpy as np
import stable_baselines as sb
import tensorflow as tf
from gym.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from stable_baselines.common.policies import FeedForwardPolicy
from stable_baselines.common.vec_env import DummyVecEnv, VecNormalize

IS_OLD = sb.__version__ == "2.5.0"
BATCH = 4
VECTOR, IMAGE, CHOICE = Box(-3, 3, (5,)), Box(0, 255, (36, 44, 3), np.uint8), Discrete(3)
TORQUE = Box(-2, 2, (2,)) if IS_OLD else Box(np.float32([-1, 0]), np.float32([3, 10]))


class Toy(gym.GoalEnv):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space


class OwnPolicy(FeedForwardPolicy):
    def __init__(self, *args, **kwargs):
        net_arch = [7, {"pi": [6], "vf": [9, 4]}]
        super().__init__(*args, net_arch=net_arch, act_fun=tf.nn.elu, feature_extraction="mlp", **kwargs)


class EvenPolicy(FeedForwardPolicy):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, layers=[6, 6], feature_extraction="mlp", **kwargs)


def randomise(model, rng):
    """Large weights repeat with a prime period, so that the file compresses."""
    for variable in model.graph.get_collection(tf.GraphKeys.GLOBAL_VARIABLES):
        shape = variable.shape.as_list()
        if "_rms" in variable.name:
            variable.load(rng.uniform(1, 2, shape) * (9 if "sumsq" in variable.name else 1), model.sess)
        elif variable.trainable and shape:
            scale = 1 / np.sqrt(np.prod(shape[:-1])) if len(shape) > 1 else 0.3
            variable.load(np.resize(scale * rng.randn(53).astype(np.float16), shape), model.sess)


def observations(space, rng):
    shape = (BATCH, *space.shape)
    if isinstance(space, MultiDiscrete):
        return rng.randint(0, 1000, shape) % space.nvec
    if isinstance(space, (Discrete, MultiBinary)):
        return rng.randint(0, getattr(space, "n", 2) if not space.shape else 2, shape).astype(space.dtype)
    if space.dtype == np.uint8:
        return np.resize(rng.randint(0, 256, 211), shape).astype(np.uint8)
    return np.resize(3 * rng.randn(211), shape).astype(space.dtype)


def outputs(model, obs, state):
    found = {"action": model.predict(obs, *state, deterministic=True)[0]}
    if isinstance(model, sb.DQN):
        found["q_values"] = model.step_model.step(obs)[1]
    elif isinstance(model, sb.common.ActorCriticRLModel):
        odds = model.proba_step(obs, *state)
        if isinstance(model.action_space, Box):
            found["action_mean"], found["action_std"] = odds
        else:
            found["action_proba"] = np.concatenate(odds, 1) if isinstance(odds, list) else odds
        _, value, new_state, _ = model.step(obs, *state, deterministic=True)
        if not isinstance(model, sb.ACER):
            found["value"] = value
        if state:
            found["new_state"] = new_state
    return found


def make(name, algorithm, policy, observation_space, action_space, policy_kwargs=None, old=True, **kwargs):
    if (IS_OLD and not old) or (sys.argv[1:] and name not in sys.argv[1:]):
        return
    rng, env = np.random.RandomState(0), Toy(observation_space, action_space)
    observation_space.np_random = action_space.np_random = None
    if algorithm in ("PPO2", "A2C", "ACER", "ACKTR"):
        env = DummyVecEnv([lambda env=env: env] * BATCH)
        kwargs["n_steps"] = 1
    model = getattr(sb, algorithm)(policy, env, policy_kwargs=policy_kwargs, **kwargs)
    inner = model.model if algorithm == "HER" else model
    randomise(inner, rng)
    inputs = {"obs": observations(inner.observation_space, rng)}
    if "Lstm" in str(policy):
        inputs["state"] = rng.randn(*model.initial_state.shape).astype(np.float32)
        inputs["mask"] = np.float32([0, 1, 0, 1])
    obs, *state = inputs.values()
    if name == "normalised":
        wrapper = VecNormalize(env, **({} if IS_OLD else {"clip_obs": 1.5, "epsilon": 0.01}))
        wrapper.obs_rms.update(rng.randn(20, 5) * [1, 2, 0.1, 3, 0] + inputs["obs"][0])
        if IS_OLD:
            Path("running_average").mkdir(exist_ok=True)
            wrapper.save_running_average("running_average")
            wrapper.training = False
            obs = wrapper._normalize_observation(obs)
        else:
            Path("saved").mkdir(exist_ok=True)
            wrapper.save("saved/vec_normalize.pkl")
            obs = wrapper.normalize_obs(obs)
    path = Path(name + (".pkl" if IS_OLD else ".zip"))
    model.save(str(path))
    Path(f"{path}.gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()
    np.savez_compressed(f"{path}.npz", **inputs, **outputs(inner, obs, state))


SMALL = {"layers": [6, 7]}
AROUND = {"n_lstm": 3, "net_arch": [6, "lstm", 5, {"pi": [4, 4], "vf": [4]}], "act_fun": tf.nn.leaky_relu}
AFTER = {"n_lstm": 5, "net_arch": ["lstm", {"pi": [5]}]}
TOWERS = {"net_arch": [6, {"pi": [6], "vf": [6, 6]}], "act_fun": tf.nn.relu}
GOALS = [(key, Box(-3, 3, (2,))) for key in ("observation", "achieved_goal", "desired_goal")]
BITS = [(key, MultiBinary(2)) for key, _ in GOALS]

make("towers", "PPO2", "MlpPolicy", Box(-3, 3, (2, 3), np.float64), MultiDiscrete([2, 3]), TOWERS)
make("bits", "PPO1", "MlpPolicy", MultiBinary(5), MultiBinary(4), {**SMALL, "act_fun": tf.sigmoid})
make("old_policy", "TRPO", "MlpPolicy", MultiDiscrete([2, 3]), TORQUE, {**SMALL, "act_fun": tf.nn.selu})
make("acer_lstm", "ACER", "MlpLstmPolicy", VECTOR, CHOICE, {**SMALL, "n_lstm": 4})
make("ln_lstm", "A2C", "MlpLnLstmPolicy", Discrete(6), TORQUE, {**SMALL, "n_lstm": 4})
make("lstm_between", "A2C", "MlpLstmPolicy", VECTOR, CHOICE, AROUND)
make("lstm_first", "A2C", "MlpLnLstmPolicy", VECTOR, CHOICE, AFTER)
make("cnn_same", "A2C", "CnnPolicy", Box(-1, 4, (9, 14, 1)), CHOICE, {"pad": "SAME", "one_dim_bias": True})
make("cnn_lstm", "A2C", "CnnLnLstmPolicy", IMAGE, CHOICE, {"n_lstm": 4})
make("dqn_norm", "DQN", "LnMlpPolicy", VECTOR, CHOICE, {"layers": [3, 3]}, param_noise=True)
make("dqn_plain", "DQN", "MlpPolicy", Discrete(6), CHOICE, {**SMALL, "dueling": False, "act_fun": tf.tanh})
make("dqn_cnn", "DQN", "LnCnnPolicy", IMAGE, CHOICE, SMALL)
make("sac_norm", "SAC", "LnMlpPolicy", VECTOR, TORQUE, {"layers": [2, 6, 5]})
make("sac_cnn", "SAC", "CnnPolicy", IMAGE, TORQUE, SMALL)
make("td3_cnn", "TD3", "LnCnnPolicy", Box(-np.inf, np.inf, (36, 36, 1)), TORQUE, SMALL, old=False)
make("ddpg_norm", "DDPG", "LnMlpPolicy", VECTOR, TORQUE, SMALL, normalize_observations=True)
make("ddpg_cnn", "DDPG", "CnnPolicy", IMAGE, TORQUE, SMALL, old=False, observation_range=(0.2, np.inf))
make("her_ddpg", "HER", "MlpPolicy", Dict(OrderedDict(GOALS)), TORQUE, SMALL, old=False, model_class=sb.DDPG)
make("her_dqn", "HER", "MlpPolicy", Dict(OrderedDict(BITS)), CHOICE, SMALL, old=False, model_class=sb.DQN)
make("normalised", "A2C", "MlpPolicy", VECTOR, TORQUE, SMALL)
make("own_policy", "A2C", OwnPolicy, VECTOR, CHOICE)
make("even_policy", "A2C", EvenPolicy, VECTOR, CHOICE)
make("own_activation", "A2C", "MlpPolicy", VECTOR, CHOICE, {**SMALL, "act_fun": lambda x: tf.nn.softsign(x)})
make("own_extractor", "A2C", "CnnPolicy", VECTOR, CHOICE, {"cnn_extractor": lambda x: 2 * x}, old=False)
