"""Environment variables for every process that tests or records. TensorFlow reads them on import."""

QUIET_AND_OFFLINE = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    # oneDNN's kernels round differently from TensorFlow's own.
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "CUDA_VISIBLE_DEVICES": "",
    "NO_GCE_CHECK": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
}
