"""Evaluation metrics, error analysis and confidence calibration."""
