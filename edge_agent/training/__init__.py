"""Runs compiled plans on stock ONNX Runtime. Nothing here imports onnx or torch."""
