"""The commands of `python -m mlx_cholesky`, and the table of operations that they read."""
