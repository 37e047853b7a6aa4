"""Read access to the MLflow model registry."""
