#pragma once

#include <absl/synchronization/mutex.h>

#include <memory>
#include <vector>

#include "common/base/address.h"
#include "common/metrics/metrics.h"

struct mg_connection;
struct mg_context;

namespace weir {

// Serves /metrics, /healthz and /readyz from its own threads, out of the last published values.
class MetricsServer {
 public:
  // Port 0 picks a free one.
  static StatusOr<std::unique_ptr<MetricsServer>> Start(const Address& address);
  ~MetricsServer();

  const Address& address() const { return address_; }
  void Publish(std::vector<Metric> metrics, bool ready);

 private:
  MetricsServer() = default;
  int Answer(mg_connection* connection);

  Address address_;
  mg_context* context_ = nullptr;

  absl::Mutex mutex_;
  std::vector<Metric> metrics_ ABSL_GUARDED_BY(mutex_);
  bool ready_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace weir
