"""End-to-end workflows: training, sweeps, ablations and extraction."""
