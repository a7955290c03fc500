#pragma once

#include "common/telemetry/energy/meter.h"
#include "common/telemetry/report/trace.h"
#include "worker/client/exchange.h"

namespace weir {

// Books a worker's time in its report, its trace and its energy meter.
class PhaseTimer {
 public:
  // Both may be null, and must otherwise outlive it.
  PhaseTimer(Trace* trace, EnergyMeter* energy) : trace_(trace), energy_(energy) {}

  // The report's seconds count from here.
  void BeginSteps() { has_stepped_ = true; }

  // For something that ended `ago` seconds before now.
  void Spend(Activity activity, double seconds, Report& report, double ago = 0);

 private:
  Trace* trace_;
  EnergyMeter* energy_;
  bool has_stepped_ = false;
};

}  // namespace weir
