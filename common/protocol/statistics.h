// The counts, times and scores that workers and the coordinator tell each other.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "common/protocol/fields.h"

namespace weir {

// Where a worker's time has gone, in seconds.
struct TimeSplit {
  double data = 0;     // waiting for a batch
  double compute = 0;  // running the layers, evaluation included
  double encode = 0;   // running the optimizer, compressing pushes and applying updates
  double wait = 0;     // waiting for updates
};

// Joules or seconds, by what the worker was doing.
struct PhaseSplit {
  double loading = 0;
  double computing = 0;
  double waiting = 0;

  double total() const { return loading + computing + waiting; }
};
void Fields(Is<PhaseSplit> auto& m, auto f) {
  f("loading", m.loading);
  f("computing", m.computing);
  f("waiting", m.waiting);
}
using Phase = double PhaseSplit::*;
inline constexpr std::array<std::pair<const char*, Phase>, 3> kPhases = {
    {{"loading", &PhaseSplit::loading},
     {"computing", &PhaseSplit::computing},
     {"waiting", &PhaseSplit::waiting}}};

// One hardware energy counter, as a worker has read it since its start.
struct Meter {
  uint64_t id = 0;  // the same for all workers that read this counter
  bool gpu = false;
  PhaseSplit joules;
};
void Fields(Is<Meter> auto& m, auto f) {
  f("id", m.id);
  f("gpu", m.gpu);
  f("joules", m.joules);
}

// The job's energy, with each counter counted once. The seconds are one worker's.
struct Energy {
  PhaseSplit joules;
  PhaseSplit seconds;
};
void Fields(Is<Energy> auto& m, auto f) {
  f("joules", m.joules);
  f("seconds", m.seconds);
}

// One worker's totals so far. It sends them to the coordinator a few times a second.
struct Report {
  int64_t steps = 0;
  int64_t samples = 0;
  int64_t bytes_pushed = 0;
  int64_t bytes_pulled = 0;
  TimeSplit seconds;
  uint64_t done = 0;  // the final barrier at which it has all weights and has saved its state
  std::vector<Meter> meters;
  PhaseSplit metered_seconds;
  // The look-ups in tables that had to wait for a shard, and their part of `seconds.wait`.
  int64_t row_waits = 0;
  double row_wait_seconds = 0;
};
void Fields(Is<Report> auto& m, auto f) {
  f("steps", m.steps);
  f("samples", m.samples);
  f("bytes_pushed", m.bytes_pushed);
  f("bytes_pulled", m.bytes_pulled);
  f("data_seconds", m.seconds.data);
  f("compute_seconds", m.seconds.compute);
  f("encode_seconds", m.seconds.encode);
  f("wait_seconds", m.seconds.wait);
  f("done", m.done);
  f("meters", m.meters);
  f("metered_seconds", m.metered_seconds);
  f("row_waits", m.row_waits);
  f("row_wait_seconds", m.row_wait_seconds);
}

// What the training loss is compared with, to find out whether the job diverges.
struct LossLevels {
  double first = 0;
  double best = 0;
};

void Fields(Is<LossLevels> auto& m, auto f) {
  f("first", m.first);
  f("best", m.best);
}

// The job's totals so far, over all workers.
struct Totals {
  double train_seconds = 0;
  int64_t steps = 0;
  int64_t skipped_steps = 0;
  int64_t bytes_pushed = 0;
  int64_t bytes_pulled = 0;
  int64_t max_staleness = 0;
  std::optional<Energy> energy;
  int64_t refused_pushes = 0;
  std::optional<LossLevels> loss_levels;
};
void Fields(Is<Totals> auto& m, auto f) {
  f("train_seconds", m.train_seconds);
  f("steps", m.steps);
  f("skipped_steps", m.skipped_steps);
  f("bytes_pushed", m.bytes_pushed);
  f("bytes_pulled", m.bytes_pulled);
  f("max_staleness", m.max_staleness);
  f("energy", m.energy);
  f("refused_pushes", m.refused_pushes);
  f("loss_levels", m.loss_levels);
}

// How far a job of scripts has come.
struct Progress {
  int64_t samples = 0;  // in the sampler's dataset, or 0 without a sampler
  int64_t end = 0;      // the furthest position that a sampler has asked for
  int64_t done = 0;     // samples that pushes have used
  double steps = 0;     // rounds in sync mode, otherwise pushes divided by participants

  // `steps` is a sum of fractions, which may fall just short of a whole number.
  int64_t whole_steps() const { return static_cast<int64_t>(std::clamp(steps + 1e-6, 0.0, 1e18)); }
};
void Fields(Is<Progress> auto& m, auto f) {
  f("samples", m.samples);
  f("end", m.end);
  f("done", m.done);
  f("steps", m.steps);
}

struct Scores {
  std::optional<double> test_loss;
  std::optional<double> test_accuracy;
  std::optional<double> validation_loss;
  std::optional<double> validation_accuracy;
};
void Fields(Is<Scores> auto& m, auto f) {
  f("loss", m.test_loss);
  f("accuracy", m.test_accuracy);
  f("validation_loss", m.validation_loss);
  f("validation_accuracy", m.validation_accuracy);
}

// The scores of a worker's replica after `position` samples.
struct Evaluation {
  int64_t position = 0;
  Scores scores;
  uint64_t barrier = 0;  // the final barrier at which it was taken, or 0
};
void Fields(Is<Evaluation> auto& m, auto f) {
  f("position", m.position);
  Fields(m.scores, f);
  f("mark", m.barrier);
}

}  // namespace weir
