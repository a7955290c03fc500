"""The benchmarks' tools behave as their figures assume. No test here has a speed target."""

import json
import os
import socket
import subprocess
import sys
import time
import wave

import numpy as np
import pytest

from tests.harness.host_runs import run_weir
from tests.harness.namespaces import hosts, shape
from tests.harness.paths import BIN, ROOT
from tests.harness.tcp_relay import Relay

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="network namespaces need root")


@pytest.mark.parametrize("mode", ["sync", "ssp", "async"])
def test_the_load_generator_runs_a_job_to_its_end(project, mode):
    settings = {"cluster.workers": 9, "training.epochs": 20, "consistency.mode": mode}
    cluster = project.cluster(settings, start=False)
    for shard in cluster.shards:
        cluster.start(shard)
    words = [f"{key}={json.dumps(value)}" for key, value in cluster.settings.items()]
    subprocess.run([BIN / "load", "job.yaml", *words], cwd=project.folder, check=True, timeout=60)
    summary = cluster.finish()
    assert (summary["state"], summary["samples"]) == ("finished", 20 * 1001)
    assert len(summary["workers"]) == 9


def test_the_relay_delays_each_way_and_keeps_the_order():
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        Relay(f"127.0.0.1:{server.getsockname()[1]}", delay=0.05) as relay,
        socket.create_connection(relay.address.split(":"), timeout=10) as near,
        server.accept()[0] as far,
    ):
        start = time.monotonic()
        for byte in b"weir":
            near.sendall(bytes([byte]))
        far.sendall(far.recv(4, socket.MSG_WAITALL))
        assert near.recv(4) == b"weir"
        assert time.monotonic() - start >= 0.1


@needs_root
def test_auto_raises_the_ratio_on_a_link_that_is_far_too_slow(project):
    settings = {"compression": {"ratio": "auto", "max_ratio": 4000}, "training.epochs": 12}
    with hosts(2) as made:
        shape(made, 2e5)
        result = run_weir(project.folder / "job.yaml", settings, made[:1], made)
    assert result.history[0]["auto_ratio"] == 1000
    assert result.summary["auto_ratio"] == 4000
    assert result.summary["push_ratio"] > 1200


def write_tone(path, hertz, samples, rate=8000):
    """Writes a WAV file whose first half is silent and whose second half is a tone."""
    tone = 9000 * np.sin(2 * np.pi * hertz / rate * np.arange(samples))
    tone[: samples // 2] = 0
    with wave.open(str(path), "wb") as sound:
        sound.setparams((1, 2, rate, 0, "NONE", ""))
        sound.writeframes(tone.astype("<i2").tobytes())


def prepare_speech(folder):
    words = [sys.executable, ROOT / "examples/speech/prepare.py", folder, f"--output={folder}/data"]
    return subprocess.run(words, capture_output=True, text=True, timeout=60)


def test_speech_frames_are_spliced_mel_bands_that_the_example_job_accepts(project):
    write_tone(project.folder / "3_a_5.wav", 1000, 8000)
    write_tone(project.folder / "7_a_4.wav", 300, 100)
    assert prepare_speech(project.folder).returncode == 0
    frames = np.load(project.folder / "data/train-inputs.npy").reshape(-1, 11, 40)
    assert len(frames) == 98
    # The tone is at 1,000 mel of 2,146, and the bands' centres are at 1/41 to 40/41 of that range.
    assert frames[-1, 5].argmax() == 18
    assert (frames[1:, :-1] == frames[:-1, 1:]).all()
    assert np.load(project.folder / "data/test-labels.npy").tolist() == [7]
    (project.folder / "speech.yaml").write_text((ROOT / "examples/speech/job.yaml").read_text())
    assert project.json("check", "speech.yaml")["inputs"] == 440

    write_tone(project.folder / "1_a_9.wav", 300, 100, rate=16000)
    done = prepare_speech(project.folder)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "1_a_9.wav is not 16-bit mono at 8000 Hz" in done.stderr
