"""Pretrained sentence encoders, from a directory or the Hugging Face hub, on ONNX Runtime."""

from nrl_fast.attributes.pretrained.encoder import ChecksumMismatchError, Pretrained

__all__ = ["ChecksumMismatchError", "Pretrained"]
