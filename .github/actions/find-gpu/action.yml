name: Find a GPU
description: See whether the GPU of a hosted runner, which is a virtual machine, runs MLX's kernels

outputs:
  usable:
    description: '"true", or empty'
    value: ${{ steps.product.outputs.usable }}

runs:
  using: composite
  steps:
    # MLX's product needs simdgroup matrices, as our kernels do.
    - id: product
      shell: bash
      run: |
        if python -c '
        import mlx.core as mx
        a = mx.ones((256, 256), stream=mx.gpu)
        assert mx.all(mx.matmul(a, a, stream=mx.gpu) == 256).item()'; then
          echo "usable=true" >> "$GITHUB_OUTPUT"
        else
          echo "::warning::This runner has no usable GPU, so the kernels were not run."
        fi
