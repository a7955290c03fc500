#include "worker/client/phase_timer.h"

namespace weir {

void PhaseTimer::Spend(Activity activity, double seconds, Report& report, double ago) {
  constexpr std::array<std::pair<const char*, double TimeSplit::*>, 6> kFields = {
      {{"data", &TimeSplit::data},
       {"compute", &TimeSplit::compute},
       {"evaluate", &TimeSplit::compute},
       {"release", &TimeSplit::encode},
       {"apply", &TimeSplit::encode},
       {"wait", &TimeSplit::wait}}};
  const auto& [name, field] = kFields.at(static_cast<size_t>(activity));
  if (has_stepped_) report.seconds.*field += seconds;
  if (trace_ != nullptr) trace_->Span(name, seconds, ago);
  const Phase phase = activity == Activity::kData   ? &PhaseSplit::loading
                      : activity == Activity::kWait ? &PhaseSplit::waiting
                                                    : &PhaseSplit::computing;
  if (energy_ == nullptr || !energy_->Spend(phase, seconds)) return;
  report.meters = energy_->meters();
  report.metered_seconds = energy_->seconds();
}

}  // namespace weir
