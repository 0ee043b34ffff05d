"""Reading safetensors checkpoints."""

import io
import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import tensortool as tt

TYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")


@pytest.fixture
def tensors(cli):
    noise = torch.randn(1, 17, 6, generator=torch.Generator().manual_seed(0))
    saved = {name: (noise * 9).to(getattr(torch, name)) for name in (*TYPES, "float8_e4m3fn")}
    saved |= {"pos": noise.bfloat16(), "step": torch.tensor(2.5).bfloat16(), "none": noise[:0]}
    save_file(saved, "model.safetensors", {"format": "pt"})
    return saved


def test_each_type_is_read(tensors):
    for key in (*TYPES, "none"):
        ours = tt.load("model.safetensors", key=key).array
        np.testing.assert_array_equal(ours, tensors[key].numpy(), strict=True)
    for key in ("pos", "step"):
        with pytest.warns(UserWarning, match="bfloat16 is widened"):
            ours = tt.load("model.safetensors", key=key).array
        np.testing.assert_array_equal(ours, tensors[key].float().numpy(), strict=True)


def test_info_lists_the_tensors_of_a_file_or_a_pipe(cli, tensors):
    for path in ("model.safetensors", "-"):
        status, out, said = cli(f"info {path} --json", stdin=Path("model.safetensors").read_bytes())
        assert [row["key"] for row in json.loads(out)] == sorted(tensors.keys() - {"float8_e4m3fn"})
        assert (status, "F8_E4M3 are left out" in said) == (0, True)


def test_position_embeddings_are_resized_in_a_pipe(cli, tensors, band_bytes):
    band_bytes(200)
    grid = cli("unflatten model.safetensors --key pos --slice 1=1: --dim 1 --sizes 4,4").stdout
    large = cli("upsample --axes 1,2 --size 6 --mode bicubic", stdin=grid).stdout
    ours = np.load(io.BytesIO(cli("flatten --start-dim 1 --end-dim 2", stdin=large).stdout))
    x = tensors["pos"][:, 1:].float().unflatten(1, (4, 4)).permute(0, 3, 1, 2)
    expected = torch.nn.functional.interpolate(x, 6, mode="bicubic").flatten(2).transpose(1, 2)
    torch.testing.assert_close(torch.from_numpy(ours), expected)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ("", "pick one with --key: 'bool'"),
        ("--key float8_e4m3fn", "NumPy does not have"),
        ("--key pos -o out.safetensors", "read, but not written"),
    ],
)
def test_refusals(cli, tensors, options, advice):
    status, _, said = cli(f"flatten model.safetensors {options}")
    assert (status > 0, advice in said, os.listdir()) == (True, True, ["model.safetensors"])


def test_a_truncated_file_is_refused(cli, tensors):
    os.truncate("model.safetensors", os.path.getsize("model.safetensors") - 1)
    assert "damaged" in cli("info model.safetensors").stderr


def test_a_checkpoint_in_a_directory_needs_a_key(cli, tensors):
    np.save("x.npy", np.zeros((4, 4)))
    status, _, said = cli("flatten . -o out/")
    assert (status, "--key" in said, os.listdir("out")) == (1, True, ["x.npy"])
