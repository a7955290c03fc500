"""Turns the Free Spoken Digit Dataset into the frames that job.yaml trains on.

The recordings are at https://github.com/Jakobovski/free-spoken-digit-dataset (CC BY-SA 4.0).
"""

import argparse
import io
import lzma
import re
import sys
import tarfile
import wave
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

RATE = 8000
WINDOW = 200  # in samples, which is 25 ms
HOP = 80  # in samples, which is 10 ms
FFT = 256
BANDS = 40
CONTEXT = 5  # frames on each side of the central frame
TEST_TAKES = range(5)  # The dataset defines these takes as its test set.
NAME = re.compile(r"(?P<digit>\d)_[^_]+_(?P<take>\d+)\.wav")

Floats = NDArray[np.float32]


def recordings(source: Path) -> Iterator[tuple[str, bytes]]:
    if source.is_dir():
        yield from ((path.name, path.read_bytes()) for path in source.rglob("*.wav"))
        return
    if not tarfile.is_tarfile(source):
        raise ValueError(f"{source} is neither a folder nor a tar archive")
    with tarfile.open(source) as archive:
        for member in archive:
            if member.isfile() and (file := archive.extractfile(member)):
                yield Path(member.name).name, file.read()


def read_samples(name: str, content: bytes) -> Floats:
    try:
        with wave.open(io.BytesIO(content)) as sound:
            form = sound.getframerate(), sound.getnchannels(), sound.getsampwidth()
            data = sound.readframes(sound.getnframes())
    except (wave.Error, EOFError) as error:
        raise ValueError(f"{name} is not a PCM WAV file") from error
    if form != (RATE, 1, 2):
        raise ValueError(f"{name} is not 16-bit mono at {RATE} Hz")
    if len(data) < 2:
        raise ValueError(f"{name} has no sound")
    return np.asarray((np.frombuffer(data, "<i2", len(data) // 2) / 32768).astype(np.float32))


def mel_filters() -> Floats:
    """Returns triangular filters, evenly spaced on the mel scale, as frequencies x bands."""
    mels = np.log1p(np.fft.rfftfreq(FFT, 1 / RATE) / 700)
    centres, width = np.linspace(mels[0], mels[-1], BANDS + 2, retstep=True)
    filters: Floats = 1 - np.minimum(abs(mels[:, None] - centres[1:-1]) / width, 1, dtype="f4")
    return filters


def spliced_frames(samples: Floats, filters: Floats) -> Floats:
    """Returns a row for every 10 ms: 11 frames of log-mel bands, minus the recording's mean."""
    samples = np.pad(samples, (0, max(WINDOW - len(samples), 0)))
    windows = sliding_window_view(samples, WINDOW)[::HOP] * np.hamming(WINDOW)
    bands = np.log(abs(np.fft.rfft(windows, FFT)) ** 2 @ filters + 1e-10)
    padded = np.pad(bands - bands.mean(axis=0), ((CONTEXT, CONTEXT), (0, 0)), mode="edge")
    rows: Floats = np.hstack([padded[i : i + len(bands)] for i in range(2 * CONTEXT + 1)])
    return rows.astype(np.float32)


def prepare(source: Path, output: Path) -> None:
    filters = mel_filters()
    parts: dict[str, list[tuple[Floats, int]]] = {"train": [], "test": []}
    seen = set()
    for name, content in sorted(recordings(source)):
        if found := NAME.fullmatch(name):
            if name in seen:
                raise ValueError(f"{source} has {name} twice")
            seen.add(name)
            part = "test" if int(found["take"]) in TEST_TAKES else "train"
            frames = spliced_frames(read_samples(name, content), filters)
            parts[part].append((frames, int(found["digit"])))
    if not all(parts.values()):
        raise ValueError(f"{source} needs files DIGIT_SPEAKER_TAKE.wav, of takes 0-4 and of others")
    output.mkdir(parents=True, exist_ok=True)
    for part, spoken in parts.items():
        labels = np.concatenate([np.full(len(frames), digit) for frames, digit in spoken])
        np.save(output / f"{part}-inputs.npy", np.concatenate([frames for frames, _ in spoken]))
        np.save(output / f"{part}-labels.npy", labels)
        print(f"{part}: {len(labels):,} frames of {len(spoken):,} recordings")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, help="a folder or tar archive of the WAV files")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "data")
    arguments = parser.parse_args()
    try:
        prepare(arguments.recordings, arguments.output)
    except (ValueError, OSError, EOFError, lzma.LZMAError, tarfile.TarError, zlib.error) as error:
        print(f"prepare.py: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
