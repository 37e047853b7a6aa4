"""Reports of a command's MLflow runs, as terminal tables and as one HTML page."""
