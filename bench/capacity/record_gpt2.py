"""Records the pushes of a model with GPT-2 small's shapes, for `load --pushes=FOLDER`.

Run it as the one worker of a job: weir run JOB -- python -m bench.capacity.record_gpt2 FOLDER
"""

import json
import sys
from pathlib import Path

import torch

import weir.torch
from bench.gpu.script_step import VOCABULARY, LanguageModel

WARM_STEPS = 4
RECORDED_STEPS = 67  # a prime, so that every replaying worker cycles through all of them
TOKENS = 64
MOVE = 0  # the kind of change in a replica's journal that has a step's push


def main() -> None:
    folder = Path(sys.argv[1])
    torch.manual_seed(0)
    model = LanguageModel(768, 12)
    optimizer = weir.torch.DistributedOptimizer(
        torch.optim.AdamW(model.parameters(), 3e-4, fused=True), model
    )
    member = optimizer._member
    frequencies = 1 / torch.arange(1, VOCABULARY + 1)
    for step in range(-WARM_STEPS, RECORDED_STEPS):
        member.session.take_journal()
        optimizer.zero_grad()
        model(frequencies.multinomial(TOKENS + 1, replacement=True)[None]).backward()
        optimizer.step()
        journal = member.session.take_journal()
        if journal is None:
            sys.exit("the worker had to join again")
        changes, payloads = journal
        (indices,) = (used for kind, _, used in changes if kind == MOVE)
        for shard, index in enumerate(indices if step >= 0 else []):
            (folder / f"{step}-{shard}").write_bytes(payloads[index])
    shapes = [entry.shape for entry in member.weights.entries]
    optimizer.close()
    (folder / "index.json").write_text(json.dumps({"shapes": shapes, "steps": RECORDED_STEPS}))


if __name__ == "__main__":
    main()
