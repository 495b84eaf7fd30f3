"""OpenFL's own Director and Envoys, with the lines that docs/openfl.md says to add."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from doc_blocks import runs_blocks
from federation import CLIENTS, GOLDEN, INITIAL, assert_weights, build
from services import Services, free_port
from support import convert, python_of, with_package

WORKFLOW = Path(__file__).parent / "openfl_workflow"


@pytest.mark.environment("openfl")
@runs_blocks("openfl.md", "import unmoor")
def test_the_interactive_workflow_trains_a_model_that_our_pickle_carried(blocks, tmp_path):
    python, port, inputs = python_of("openfl"), free_port(), str(GOLDEN / "inputs.npz")
    for name in ("director", "envoy1", "envoy2", "analyst"):
        (tmp_path / name).mkdir()
    settings = {"listen_host": "127.0.0.1", "listen_port": port, "install_requirements": False}
    settings |= {"sample_shape": ["4"], "target_shape": ["2"]}
    (tmp_path / "director/director.yaml").write_text(json.dumps({"settings": settings}))
    lines = blocks[0].text
    (tmp_path / "notebook.py").write_text(lines + (WORKFLOW / "experiment.py").read_text())

    env = with_package(
        HOME=str(tmp_path), FQDN="localhost", GRPC_DNS_RESOLVER="native", no_grpc_proxy="localhost"
    )
    with Services(tmp_path, env) as openfl:
        start = ("start", "--disable-tls")
        openfl.start(
            "director", python, WORKFLOW / "fx_on_loopback.py", "director", *start, cwd=tmp_path / "director"
        )
        openfl.wait_for_port("director", port)
        for client in (1, 2):
            folder = tmp_path / f"envoy{client}"
            shutil.copy(WORKFLOW / "shard.py", folder)
            shard = {"template": "shard.Shard", "params": {"path": inputs, "client": client}}
            config = {"params": {"install_requirements": False}, "shard_descriptor": shard}
            (folder / "envoy_config.yaml").write_text(json.dumps(config))
            address = ("-n", folder.name, "-dh", "localhost", "-dp", port)
            openfl.start(folder.name, python.with_name("fx"), "envoy", *start, *address, cwd=folder)
        # The Director fails to list its Envoys while one has registered but not yet asked for work.
        asked = [f"WaitExperiment has got from envoy envoy{client}" for client in (1, 2)]
        openfl.wait_until(lambda: all(line in openfl.log("director") for line in asked))
        analyst = tmp_path / "analyst"
        notebook = openfl.start(
            "notebook", python, tmp_path / "notebook.py", port, free_port(), inputs, cwd=analyst
        )
        assert notebook.wait(400) == 0

        # When an Envoy fails, OpenFL hands back the initial model in silence.
        best, last = (list(np.load(analyst / f"{name}.npz").values()) for name in ("best", "last"))
        process = build(keras)
        first = process.next(process.initialize(), CLIENTS[1:3]).state
        assert_weights(last, process.next(first, CLIENTS[1:3]).state, atol=1e-5)
        # OpenFL validates a model at the start of the next round, so its best is never the last.
        assert_weights(best, first, atol=1e-5)
        assert not np.allclose(best[0], INITIAL[0], atol=1e-2)

    sent = (analyst / "model_obj.pkl").read_bytes()
    assert b"unmoor._pickling" in sent and b"deserialize_model_from_bytecode" not in sent
    x = CLIENTS[0][0]
    expected = process.get_model(process.initialize())(x)
    np.testing.assert_allclose(
        convert(analyst / "model_obj.pkl", tmp_path / "sent.onnx")(x)[0], expected, atol=1e-5
    )
