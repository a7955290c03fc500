#pragma once

#include "common/telemetry/energy/meter.h"
#include "common/telemetry/report/trace.h"
#include "worker/client/exchange.h"

namespace weir {

// Adds the time of each activity to the worker's report, its trace and its energy meter.
class PhaseTimer {
 public:
  // Both may be null, and must otherwise outlive it.
  PhaseTimer(Trace* trace, EnergyMeter* energy) : trace_(trace), energy_(energy) {}

  // Call at the first step. Earlier time is left out of the report.
  void BeginSteps() { has_stepped_ = true; }

  // Records an activity that ended `ago` seconds before now.
  void Spend(Activity activity, double seconds, Report& report, double ago = 0);

 private:
  Trace* trace_;
  EnergyMeter* energy_;
  bool has_stepped_ = false;
};

}  // namespace weir
