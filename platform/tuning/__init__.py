"""Search spaces, ablations, and hyperparameter search with Ray Tune and Optuna."""
