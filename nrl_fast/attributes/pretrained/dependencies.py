"""Imports the optional dependencies of sentence encoders with their telemetry disabled."""

import os
from importlib.util import find_spec
from types import ModuleType

from nrl_fast.runtime.errors import InputError

_MAX_TIMEOUT_SECONDS = 86_400  # httpcore2 2.19 raises OverflowError above 2**31 milliseconds


def require_encoder_extra() -> None:
    if not all(map(find_spec, ("onnxruntime", "tokenizers", "huggingface_hub"))):
        raise InputError(
            'A sentence encoder needs the extra nrl-fast[encoder]. In a clone: pip install ".[encoder]". '
            "Where ONNX Runtime has no build for your Python, `uv run nrl-fast` picks a Python that it supports."
        )


def import_onnxruntime() -> ModuleType:
    """Import ONNX Runtime with telemetry disabled.

    `ORT_DISABLE_TELEMETRY` prevents the uploader and the device id, but is only read when ONNX Runtime initialises. The
    API call covers Windows' TraceLogging, and a process that has already imported ONNX Runtime.
    """
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def import_hub_client() -> ModuleType:
    """Import huggingface_hub with telemetry disabled and timeouts capped at `_MAX_TIMEOUT_SECONDS`.

    Its constants are set directly, because it reads the environment on import, which may have happened already.
    """
    import huggingface_hub.constants
    import huggingface_hub.errors
    import huggingface_hub.utils

    constants = huggingface_hub.constants
    constants.HF_HUB_DISABLE_TELEMETRY = True
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    return huggingface_hub
