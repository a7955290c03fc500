"""Imports the build's `weir.torch`, and starts the shards for workers that a benchmark forks."""

import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tests.harness.cluster import Cluster
from tests.harness.namespaces import Host
from tests.harness.paths import BIN

sys.path.append(str(BIN.parent / "python"))
import weir.torch

__all__ = ["serve_script_job", "weir"]


@contextmanager
def serve_script_job(
    folder: Path,
    shards: int,
    workers: int,
    settings: Mapping[str, object],
    hosts: Sequence[Host] = (),
) -> Iterator[Cluster]:
    """Writes `folder`/job.yaml and starts its shards, each on one of `hosts` if there are any."""
    os.environ["WEIR_OPTIONS"] = json.dumps({"log_level": "error"})
    with Cluster(folder / "job.yaml", folder, shards, workers, settings) as cluster:
        del cluster.settings["training.threads"]
        if hosts:
            cluster.settings["cluster.servers"] = [f"{host.address}:7000" for host in hosts]
            cluster.settings["security.mode"] = "none"
        keys: dict[str, Any] = {}
        for name, value in cluster.settings.items():
            section, _, key = name.rpartition(".")
            (keys.setdefault(section, {}) if section else keys)[key] = value
        (folder / "job.yaml").write_text(json.dumps(keys))
        for index, shard in enumerate(cluster.shards):
            cluster.start(shard, prefix=hosts[index].prefix if hosts else ())
        yield cluster
