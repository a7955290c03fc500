"""Times the self-test's model as an eager PyTorch step without compression, beside Weir's step.

Usage: pytorch_step.py SELFTEST_JSON
"""

import json
import statistics
import sys
import time
from itertools import pairwise
from pathlib import Path

import torch

WIDTHS = [784, 1808, 1808, 1808, 1808, 1808, 10]
SECONDS = 2


def step_seconds(device: str, batch: int, precision: str, parameters: int) -> float:
    """Returns the median step time, from a batch in pinned memory until the device is done."""
    gpu = device != "cpu"
    torch.set_float32_matmul_precision("high" if precision == "tf32" else "highest")
    layers = [
        part for shape in pairwise(WIDTHS) for part in (torch.nn.Linear(*shape), torch.nn.ReLU())
    ]
    model = torch.nn.Sequential(*layers[:-1]).to(device)
    if sum(tensor.numel() for tensor in model.parameters()) != parameters:
        sys.exit("this is not the model that the self-test timed")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
    inputs = torch.randn(batch, WIDTHS[0], pin_memory=gpu)
    labels = torch.randint(WIDTHS[-1], (batch,), pin_memory=gpu)

    def step() -> float:
        start = time.perf_counter()
        optimizer.zero_grad()
        with torch.autocast(device.split(":")[0], torch.bfloat16, enabled=precision == "bf16"):
            outputs = model(inputs.to(device, non_blocking=True))
            loss = torch.nn.functional.cross_entropy(outputs, labels.to(device, non_blocking=True))
        loss.backward()
        optimizer.step()
        if gpu:
            torch.cuda.synchronize(device)
        return time.perf_counter() - start

    for _ in range(3):
        step()
    runs = [step() for _ in range(3)]
    while sum(runs) < SECONDS:
        runs.append(step())
    return statistics.median(runs)


def product_speed(device: str, batch: int) -> float:
    """Returns the GFLOP/s of one layer's matrix product, in the precision that was set last."""
    x = torch.randn(batch, WIDTHS[1], device=device)
    weights = torch.randn(WIDTHS[1], WIDTHS[1], device=device)

    def time_eight_products() -> float:
        start = time.perf_counter()
        for _ in range(8):
            y = x @ weights
        y[0, 0].item()
        return time.perf_counter() - start

    return (
        16e-9 * batch * WIDTHS[1] ** 2 / statistics.median(time_eight_products() for _ in range(9))
    )


def main() -> None:
    report = json.loads(Path(sys.argv[1]).read_text())
    device = report["device"].split()[0]
    print(f"PyTorch {torch.__version__}\nprecision  Weir ms  PyTorch ms  Weir / PyTorch")
    for step in report["steps"]:
        precision, ours = step["precision"], step["seconds"]
        if precision == "bf16" and not torch.cuda.is_bf16_supported(including_emulation=False):
            print(f"{precision:9}  skipped: this GPU has no bfloat16")
            continue
        theirs = step_seconds(device, step["batch_size"], precision, step["parameters"])
        print(f"{precision:9}  {1e3 * ours:7.2f}  {1e3 * theirs:10.2f}  {ours / theirs:14.2f}")
        if precision == "float32":
            bare = step["product_gflop_per_second"], product_speed(device, step["batch_size"])
            print("           bare products: {:,.0f} and {:,.0f} GFLOP/s".format(*bare))


if __name__ == "__main__":
    main()
