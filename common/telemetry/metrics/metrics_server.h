#pragma once

#include <absl/synchronization/mutex.h>

#include <future>
#include <map>
#include <memory>
#include <vector>

#include "common/base/address.h"
#include "common/job/job.h"
#include "common/telemetry/metrics/metrics.h"

namespace httplib {
class Server;
}

namespace weir {

// An HTTP server for /metrics, /healthz, /readyz and extra pages. Its own threads answer requests
// from the values that were last given to Publish.
class MetricsServer {
 public:
  // An extra page with the content type `type`. `make` runs on one of the server's threads for each
  // request, and may still be running after the next Publish.
  struct Page {
    std::string type;
    std::function<std::string()> make;
  };
  using Pages = std::map<std::string, Page>;  // by path

  // Starts listening at `address`. Port 0 picks a free port, which address() then returns.
  static StatusOr<std::unique_ptr<MetricsServer>> Start(const Address& address,
                                                        const SecuritySpec& security);
  ~MetricsServer();

  const Address& address() const { return address_; }
  // Replaces all served values. `ready` decides whether /readyz answers 200 or 503.
  void Publish(std::vector<Metric> metrics, bool ready, Pages pages = {});

 private:
  MetricsServer(Address address, std::unique_ptr<httplib::Server> http);

  Address address_;
  std::unique_ptr<httplib::Server> http_;
  std::future<bool> serving_;

  absl::Mutex mutex_;
  std::vector<Metric> metrics_ ABSL_GUARDED_BY(mutex_);
  Pages pages_ ABSL_GUARDED_BY(mutex_);
  bool ready_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace weir
