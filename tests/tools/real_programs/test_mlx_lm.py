"""mlx-lm's `gptq_quantize`, unedited, on the first `down_proj` of a real model.

pip install ".[real-programs]"
pytest -m real_programs tests/tools/real_programs -s
"""

import subprocess
import sys
from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest

pytestmark = pytest.mark.real_programs

HERE = Path(__file__).parent
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Prose that is at hand, is long enough, and does not change.
CALIBRATION_TEXT = HERE.parents[2] / "licenses" / "metal-cpp.txt"
SEQUENCES, LENGTH = 16, 128

RUNNER = ("-m", "mlx_cholesky", "run")


@pytest.fixture(scope="module")
def layer(tmp_path_factory):
    """A file with the layer's weight, and its inputs for 2048 tokens."""
    from mlx_lm import load

    model, tokenizer = load(MODEL, lazy=True)
    tokens = mx.array(tokenizer.encode(CALIBRATION_TEXT.read_text(encoding="utf-8")))
    block = model.layers[0]
    weight = block.mlp.down_proj.weight
    inputs = []

    def record(x):
        inputs.append(x)
        return 0

    block.mlp.down_proj = record
    embedded = model.model.embed_tokens(tokens[: SEQUENCES * LENGTH].reshape(SEQUENCES, LENGTH))
    block(embedded, mask="causal")
    file = tmp_path_factory.mktemp("gptq") / "layer.safetensors"
    mx.save_safetensors(str(file), {"weight": weight, "inputs": inputs[0]})
    return file


def quantize(layer, dtype, *launcher):
    """Return the finished process, and the weight that it wrote, if any."""
    result = layer.with_name("result.npy")
    result.unlink(missing_ok=True)
    command = [sys.executable, *launcher, HERE / "quantize_layer.py", layer, dtype, result]
    done = subprocess.run(command, capture_output=True, text=True)
    return done, np.load(result) if result.exists() else None


def test_a_float32_layer_is_quantized_as_well_as_without_the_patch(layer):
    arrays = {name: array.astype(mx.float32) for name, array in mx.load(str(layer)).items()}
    weight, inputs = np.array(arrays["weight"]), np.array(arrays["inputs"].flatten(0, 1))

    def output_error(quantized):
        return np.linalg.norm(inputs @ (quantized - weight).T) / np.linalg.norm(inputs @ weight.T)

    done, patched = quantize(layer, "float32", *RUNNER)
    assert done.stdout == "factored by mlx_cholesky._patch\n", done.stderr
    done, plain = quantize(layer, "float32")
    assert done.stdout == "factored by mlx.core.linalg\n", done.stderr
    rounded = np.array(mx.dequantize(*mx.quantize(arrays["weight"], 64, 4), 64, 4))

    ours, theirs, rounding = map(output_error, (patched, plain, rounded))
    print(f"output error: patched {ours:.4f}, unpatched {theirs:.4f}, rounding {rounding:.4f}")
    assert ours == pytest.approx(theirs, rel=0.02)
    assert ours < 0.75 * rounding


def test_a_hessian_rounded_to_bfloat16_stops_with_the_cause(layer):
    done, weight = quantize(layer, "bfloat16", *RUNNER)
    cause = done.stderr.splitlines()[-1]
    print(cause)
    assert (done.returncode, weight) == (1, None)
    assert "gptq.py" in done.stderr
    assert "not positive semi-definite" in cause
