"""Keeps a model's tensors in step with the contiguous float32 arrays that the client works on.

A mirror's `gather` copies the script's changes to the array, and its `scatter` copies the client's
changes to the tensor.
"""

from collections.abc import Sequence

import torch

from weir.torch._structure import Place, structure_error

_SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _as_real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


class ValueMirror:
    """Mirrors a floating-point tensor, or a complex one as pairs of reals.

    A contiguous float32 tensor on the client's device is used as the array, and nothing is copied.
    """

    def __init__(self, place: Place, device: torch.device) -> None:
        self._place = place
        self.array = _as_real(place.tensor().detach()).to(device, torch.float32).contiguous()
        self._address = self.array.data_ptr()

    @property
    def freed(self) -> bool:
        """Whether `resize_` has freed the memory whose address the client has."""
        return self.array.data_ptr() != self._address

    def _separate_tensor(self) -> torch.Tensor | None:
        """Returns the tensor, or None if it shares its memory with the array."""
        tensor = self._place.tensor()
        if tensor.is_complex():
            tensor = _as_real(tensor.data)
        if tensor.shape != self.array.shape:
            raise structure_error(f"{self._place.name} has changed its shape")
        if self.freed:
            raise structure_error(f"{self._place.name} has been resized")
        return None if tensor.data_ptr() == self._address else tensor

    def gather(self, exactly: bool = False) -> None:
        if (tensor := self._separate_tensor()) is None:
            return
        if tensor.element_size() >= 4 or exactly:
            self.array.copy_(tensor)
        else:  # add only the change, so that the array keeps its extra precision
            change = tensor.to(self.array.device, torch.float32).sub_(self.array.to(tensor.dtype))
            self.array.add_(change)

    def scatter(self) -> None:
        if (tensor := self._separate_tensor()) is not None:
            # Writing through `data` hides the change from autograd, as the client's direct writes
            # are hidden.
            tensor.data.copy_(self.array)


class BitsMirror:
    """Mirrors tensors of one dtype whose values must stay exact.

    The array holds their bit patterns, with up to 16 bits in each float.
    """

    def __init__(self, places: Sequence[Place], device: torch.device) -> None:
        self._places = places
        self._device = device
        self._dtype = places[0].tensor().dtype
        self._sizes = [place.tensor().numel() for place in places]
        self._bits = self._read()
        self.array = self._limbs(self._bits)
        self._seen = self.array.clone()  # the array when it last matched the tensors
        limbs = self.array.shape[1]
        self._shifts = 16 * torch.arange(limbs, device=device)
        self.arrays = self.array.split(self._sizes)

    def _read(self) -> torch.Tensor:
        parts = [place.tensor().detach().to(self._device).reshape(-1) for place in self._places]
        for place, part, size in zip(self._places, parts, self._sizes, strict=True):
            if part.numel() != size or part.dtype != self._dtype:
                raise structure_error(f"{place.name} has changed its shape or type")
        return torch.cat(parts).view(_SIGNED[self._dtype.itemsize])

    @staticmethod
    def _limbs(bits: torch.Tensor) -> torch.Tensor:
        if bits.element_size() == 1:
            return bits.view(torch.uint8).float().unsqueeze(1)
        limbs = bits.view(torch.int16).view(len(bits), bits.element_size() // 2)
        return limbs.int().bitwise_and_(0xFFFF).float()

    def gather(self) -> None:
        bits = self._read()
        if not torch.equal(bits, self._bits):
            self.array.add_(self._limbs(bits).sub_(self._limbs(self._bits)))
            self._bits = bits
            self._seen.copy_(self.array)

    def scatter(self) -> None:
        if torch.equal(self.array, self._seen):
            return
        self._seen.copy_(self.array)
        whole = (self.array.long() << self._shifts).sum(1)
        self._bits = (whole > 0 if self._dtype == torch.bool else whole).to(self._bits.dtype)
        values = self._bits.view(self._dtype).split(self._sizes)
        for place, value in zip(self._places, values, strict=True):
            tensor = place.tensor()
            tensor.data.copy_(value.view(tensor.shape))
