"""A character transformer on the text of Debian's dict-gcide, which is too long to memorise."""

import gzip
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from tests.harness.paths import CACHE

DICTIONARY = CACHE / "dict-gcide/usr/share/dictd/gcide.dict.dz"
STEPS = 2000
WORKERS = 4
CONTEXT = 64
SYMBOLS = 96
WINDOWS = 4  # in one worker's batch
WARM_UP = 100  # steps
SCORED_WINDOWS = 2048
# Without instructions for bfloat16, its products are many times slower than those of float32.
FAST_BFLOAT16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.attend = nn.Linear(width, 3 * width, bias=False)
        self.mix = nn.Linear(width, width, bias=False)
        self.up = nn.Linear(width, 4 * width, bias=False)
        self.down = nn.Linear(4 * width, width, bias=False)

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        heads = self.attend(self.norms[0](hidden)).unflatten(2, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        queries, keys, values = heads
        attended = functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        hidden = hidden + self.mix(attended.transpose(1, 2).flatten(2))
        result: torch.Tensor = hidden + self.down(self.up(self.norms[1](hidden)).relu())
        return result


class Transformer(nn.Module):
    """Two layers, with 1,094,000 weights at the default width."""

    def __init__(self, width: int = 208) -> None:
        super().__init__()
        self.symbols = nn.Parameter(0.1 * torch.randn(SYMBOLS, width))
        self.places = nn.Parameter(0.1 * torch.randn(CONTEXT, width))
        self.layers = nn.Sequential(Layer(width), Layer(width))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, SYMBOLS))

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        """Returns the loss of predicting each symbol of a window from the symbols before it."""
        hidden = functional.embedding(windows[:, :-1], self.symbols) + self.places
        # On a CPU, the plain attention is the fastest for windows this short.
        with torch.autocast("cpu", torch.bfloat16, FAST_BFLOAT16), sdpa_kernel(SDPBackend.MATH):
            scores = self.head(self.layers(hidden))
        return functional.cross_entropy(scores.float().flatten(0, 1), windows[:, 1:].flatten())


@dataclass
class Text:
    """Windows of symbols. Settings are chosen on `validation`, and results are given on `test`."""

    train: torch.Tensor
    validation: torch.Tensor
    test: torch.Tensor

    def batches(self, seed: int, worker: int) -> Iterator[torch.Tensor]:
        generator = torch.Generator().manual_seed(1000 * seed + worker)
        while True:
            yield self.train[torch.randint(len(self.train), (WINDOWS,), generator=generator)].long()


def load_text() -> Text:
    """Holds out every 25th part of 8 kB, for validation and for the test in turn."""
    if not DICTIONARY.exists():
        raise SystemExit(f"{DICTIONARY} is missing; run ./build.sh tools")
    raw = re.sub(rb"\s+", b" ", gzip.decompress(DICTIONARY.read_bytes()))
    codes = (torch.frombuffer(bytearray(raw), dtype=torch.uint8) - 32).clamp(max=SYMBOLS - 1)
    parts = codes[: len(codes) // 8192 * 8192].view(-1, 8192)
    place = torch.arange(len(parts)) % 50

    def scored(held_out: torch.Tensor) -> torch.Tensor:
        windows = held_out.unfold(1, CONTEXT + 1, CONTEXT).flatten(0, 1)
        return windows[:: len(windows) // SCORED_WINDOWS][:SCORED_WINDOWS].long()

    train = parts[place % 25 != 0].flatten().unfold(0, CONTEXT + 1, 1)
    return Text(train, scored(parts[place == 0]), scored(parts[place == 25]))


class Learner:
    """A model and its Adam, whose learning rate warms up and then falls linearly to zero."""

    def __init__(
        self, seed: int, rate: float, batches: list[Iterator[torch.Tensor]], steps: int = STEPS
    ) -> None:
        torch.manual_seed(seed)
        self.model = Transformer()
        self.optimizer: torch.optim.Optimizer = torch.optim.Adam(
            self.model.parameters(), rate, betas=(0.5, 0.99), fused=True
        )
        self._rate = rate
        self._batches = batches
        self._steps = steps

    def step(self, number: int) -> None:
        factor = min((number + 1) / WARM_UP, 1 - number / self._steps)
        self.optimizer.param_groups[0]["lr"] = self._rate * factor
        self.optimizer.zero_grad()
        self.model(torch.cat([next(each) for each in self._batches])).backward()
        self.optimizer.step()


@torch.no_grad()
def score(model: nn.Module, text: Text) -> dict[str, float]:
    def loss(windows: torch.Tensor) -> float:
        return sum(float(model(part)) * len(part) for part in windows.split(32)) / len(windows)

    return {"validation": loss(text.validation), "test": loss(text.test)}
