"""The training loop and its configuration, independent of Ray and MLflow."""
