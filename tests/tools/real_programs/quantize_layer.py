"""Quantize one linear layer with mlx-lm's GPTQ. This program knows nothing of mlx_cholesky.

Usage: quantize_layer.py LAYER TYPE RESULT
LAYER holds `weight` and `inputs`. RESULT gets the quantized weight, as floats.
"""

import sys

import mlx.core as mx
from mlx import nn
from mlx_lm.quant.gptq import gptq_quantize

layer_file, dtype, result_file = sys.argv[1:]
layer = {name: array.astype(getattr(mx, dtype)) for name, array in mx.load(layer_file).items()}
linear = nn.Linear(*reversed(layer["weight"].shape), bias=False)
linear.weight = layer["weight"]

model, _ = gptq_quantize(
    nn.Sequential(linear),
    layer["inputs"],
    bits=4,
    group_size=64,
    fallback_bits=6,
    fallback_group_size=64,
)

(result,) = model.layers
weight = mx.dequantize(result.weight, result.scales, result.biases, group_size=64, bits=4)
mx.save(result_file, weight.astype(mx.float32))
print("factored by", mx.linalg.cholesky.__module__)
