"""Loads the model file that a job writes."""

import os

import torch

from weir import _core
from weir._errors import JobError
from weir.torch._frozen import digest


def load_weights(model: torch.nn.Module, path: str | os.PathLike[str]) -> None:
    """Loads a job's `model.safetensors` into `model`, and checks that nothing is missing.

    If the job left frozen tensors out, `model` must already hold the same ones. Otherwise this
    raises JobError and leaves the model as it was. It needs the safetensors package.
    """
    from safetensors import safe_open

    with safe_open(path, "pt") as file:
        names, metadata = file.keys(), file.metadata() or {}
        saved = {name: file.get_tensor(name) for name in names}
    prefix = _core.FROZEN_PREFIX
    frozen = {key[len(prefix) :]: text for key, text in metadata.items() if key.startswith(prefix)}
    own = model.state_dict(keep_vars=True)
    for name in [*saved, *frozen]:
        if name not in own:
            raise JobError(f"{path} has {name}, which the model lacks")
    for name, expected in frozen.items():
        if (found := digest(own[name])) != expected:
            raise JobError(
                f"{path} was trained on another base model: its frozen tensor {name} was "
                f"{expected}, and the model's is {found}"
            )
    covered = {id(own[name]) for name in [*saved, *frozen]}
    for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
        if name in own and id(tensor) not in covered:
            raise JobError(f"{path} lacks {name}")
        if name in saved and saved[name].shape != tensor.shape:
            shapes = f"{list(saved[name].shape)}, and the model's is {list(tensor.shape)}"
            raise JobError(f"{path} has {name} with the shape {shapes}")
    model.load_state_dict(saved, strict=False)
