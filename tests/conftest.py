import os

# Set before TensorFlow is imported. oneDNN's kernels round differently from TensorFlow's own.
os.environ |= {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "CUDA_VISIBLE_DEVICES": "",
    "KERAS_BACKEND": "tensorflow",
    "NO_GCE_CHECK": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
}

import pytest

pytest.register_assert_rewrite("support", "cases_control", "cases_optimiser", "cases_recurrent", "tf_models")
