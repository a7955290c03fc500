"""Runs a job with this build and with the last release in turns, and compares their speeds."""

import argparse
import hashlib
import json
import subprocess
import tempfile
from pathlib import Path

from bench.support.results_page import median_and_range
from tests.harness.paths import BIN, ROOT, released_bin


def train(bin: Path, job: Path) -> tuple[float, str]:
    """Returns the samples per second, and a digest of the model file."""
    with tempfile.TemporaryDirectory() as folder:
        words = [str(bin / "weir"), "run", str(job.resolve()), "--json", "--set=output=out"]
        done = subprocess.run(words, cwd=folder, check=True, capture_output=True, timeout=3600)
        model = (Path(folder) / "out" / "model.safetensors").read_bytes()
    return json.loads(done.stdout)["samples_per_second"], hashlib.sha256(model).hexdigest()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", type=Path, nargs="?", default=ROOT / "bench" / "wide.yaml")
    parser.add_argument("--turns", type=int, default=11)
    arguments = parser.parse_args()
    builds = {"release": released_bin(), "this build": BIN}
    speeds: dict[str, list[float]] = {name: [] for name in builds}
    models = set()
    for turn in range(arguments.turns):
        for name in sorted(builds, reverse=turn % 2 == 1):  # they take turns to go first
            speed, model = train(builds[name], arguments.job)
            speeds[name].append(speed)
            models.add(model)
    for name in builds:
        print(f"{name}: {median_and_range(speeds[name], ',.0f')} samples/s")
    ratios = [new / old for new, old in zip(speeds["this build"], speeds["release"], strict=True)]
    print(f"this build over the release, by turn: {median_and_range(ratios, '.3f')}")
    print("the model files are", "identical" if len(models) == 1 else "not identical")


if __name__ == "__main__":
    main()
