#pragma once

#include <absl/synchronization/mutex.h>

#include <future>
#include <map>
#include <memory>
#include <vector>

#include "common/base/address.h"
#include "common/telemetry/metrics/metrics.h"

namespace httplib {
class Server;
}

namespace weir {

// Serves /metrics, /healthz, /readyz and other pages from its own threads, out of the last
// published values.
class MetricsServer {
 public:
  struct Page {
    std::string type;
    std::function<std::string()> make;
  };
  using Pages = std::map<std::string, Page>;  // by path

  // Port 0 picks a free one.
  static StatusOr<std::unique_ptr<MetricsServer>> Start(const Address& address);
  ~MetricsServer();

  const Address& address() const { return address_; }
  void Publish(std::vector<Metric> metrics, bool ready, Pages pages = {});

 private:
  explicit MetricsServer(Address address);

  Address address_;
  std::unique_ptr<httplib::Server> http_;
  std::future<bool> serving_;

  absl::Mutex mutex_;
  std::vector<Metric> metrics_ ABSL_GUARDED_BY(mutex_);
  Pages pages_ ABSL_GUARDED_BY(mutex_);
  bool ready_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace weir
