#include "worker/client/stepper.h"

#include <algorithm>
#include <cmath>

#include "common/job/divergence.h"

namespace weir {
namespace {

// A worker leaves the job after this many refusals within this many steps.
constexpr size_t kMostRefusals = 3;
constexpr int64_t kRefusalSteps = 100;

}  // namespace

Status Stepper::SetRatio(float ratio) {
  ratio_ = ratio;
  return replica_.store().SetRatio(ratio);
}

void Stepper::Begin(const Lease& lease, int64_t staleness, double now) {
  lease_ = lease;
  staleness_ = staleness;
  began_ = now;
}

StatusOr<Stepper::Result> Stepper::Finish(const double* loss, double now, const EarlyParts& early) {
  const Lease lease = std::exchange(lease_, std::nullopt).value();
  Result result{.push = {.staleness = staleness_}};
  if (lease.count == 0) {
    replica_.PushNothing();
  } else {
    WEIR_TRY(CompressGradient(lease, loss, early, result));
    result.push.seconds = last_seconds_ = static_cast<float>(now - began_);
  }
  AddRatio(result.push);
  return result;
}

Status Stepper::CompressGradient(const Lease& lease, const double* loss, const EarlyParts& early,
                                 Result& result) {
  Push& push = result.push;
  const double rate = plan_.value().RateAt(lease.begin);
  WEIR_ASSIGN(result.deltas, replica_.OptimizeAndCompress(loss, lease.share, rate, early));
  const StepSums& sums = replica_.stats().sums;
  if (!sums.finite()) {
    NoteSkipped(push, fmt::format("skipped the {} samples from position {}: their {} is not finite",
                                  lease.count, lease.begin,
                                  std::isfinite(sums.loss) ? "gradient" : "loss"));
    return OkStatus();
  }
  if (NoteIfRefused(push)) return OkStatus();
  last_loss_ = sums.loss / static_cast<double>(lease.count);
  push.samples = lease.count;
  push.loss = static_cast<float>(std::clamp(*last_loss_, -1e38, 1e38));
  if (job_.training.optimizer.placement == Placement::kShard) {
    push.share = lease.share;
    push.rate = static_cast<float>(rate);
  }
  NoteTaken(lease.count);
  return OkStatus();
}

StatusOr<Stepper::Result> Stepper::Finish(const ScriptMove& move, bool leads,
                                          const EarlyParts& early) {
  const Lease lease = std::exchange(lease_, std::nullopt).value();
  Result result{.push = {.used = move.used}};
  Push& push = result.push;
  if (!move.notes.empty()) push.notes = move.notes;
  if (const auto loss = move.notes.logged.find("loss"); loss != move.notes.logged.end())
    last_loss_ = loss->second;
  if (move.kind != ScriptMove::Kind::kNone) {
    push.staleness = staleness_ = move.staleness;
    push.seconds = last_seconds_ = move.seconds;
  }
  if (move.kind == ScriptMove::Kind::kTaken) {
    WEIR_ASSIGN(result.deltas, replica_.CompressMove(lease.share, leads, early));
    if (!NoteIfRefused(push)) {
      push.share = last_share_ = lease.share;
      for (const Lease& batch : move.used) push.samples += batch.count;
      NoteTaken(push.samples);
    }
  } else {
    replica_.PushNothing();
  }
  if (move.kind == ScriptMove::Kind::kSkipped)
    NoteSkipped(push, "skipped a step: a gradient or a buffer is not finite");
  AddRatio(push);
  return result;
}

void Stepper::NoteTaken(int64_t samples) {
  skips_in_a_row_ = 0;
  ++report_.steps;
  report_.samples += samples;
}

void Stepper::NoteSkipped(Push& push, const std::string& warning) {
  push.skipped = true;
  ++skipped_steps_;
  if (skips_in_a_row_++ == 0) outbox_.Warn(warning);
}

bool Stepper::NoteIfRefused(Push& push) {
  if (replica_.refusal().empty()) return false;
  push.skipped = true;
  push.refusal = replica_.refusal();
  ++refused_pushes_;
  std::erase_if(refused_at_, [&](int64_t step) { return report_.steps - step > kRefusalSteps; });
  refused_at_.push_back(report_.steps);
  outbox_.Warn(fmt::format(
      "refused a step, because {}; this worker returns to the job's weights, and its optimizer "
      "starts afresh (`guard: false` turns this off)",
      push.refusal));
  return true;
}

Status Stepper::CheckSkips() const {
  if (refused_at_.size() < kMostRefusals) return weir::CheckSkips(skips_in_a_row_, job_.scripted);
  return Diverged(
      fmt::format("{} of {} steps made a change that was far too large", refused_at_.size(),
                  report_.steps - refused_at_.front() + refused_at_.size()),
      job_.scripted);
}

// The coordinator chooses the next ratio from the overhead since the previous push.
void Stepper::AddRatio(Push& push) {
  if (ratio_ == 0) return;
  const TimeSplit& now = report_.seconds;
  const TimeSplit then = std::exchange(seconds_at_push_, now);
  const double own = now.data + now.compute - then.data - then.compute;
  push.ratio = ratio_;
  push.overhead =
      static_cast<float>((now.encode + now.wait - then.encode - then.wait) / std::max(own, 1e-6));
}

TrainingMeasures Stepper::Measures() const {
  return {report_.steps,        report_.samples,  last_loss_, report_.bytes_pushed,
          report_.bytes_pulled, replica_.stats(), staleness_, report_.seconds};
}

}  // namespace weir
