"""PyTorch building blocks for batching, mixed precision, quantization and CUDA graphs."""
