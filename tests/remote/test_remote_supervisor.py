"""A job that Ray takes and then cannot start."""

import keras
import pytest
from remote_cases import network, pair

import unmoor
from unmoor.remote import fit


@pytest.mark.servers
@pytest.mark.exhaustive
@pytest.mark.xdist_group("remote-ray")
def test_resources_that_ray_refuses_fail_the_job(tmp_path):
    job = fit(network(keras), tmp_path, num_cpus=1e-6, **pair())
    with pytest.raises(unmoor.Error, match=r"ray-failed.*0\.0001"):
        job.result(timeout=600)
    job.cancel()
    assert job.status() == "failed"
