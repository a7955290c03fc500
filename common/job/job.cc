#include "common/job/job.h"

namespace weir {

std::string ClusterSpec::DescribeShard(size_t shard) const {
  const std::string name = fmt::format("shard {}", shard);
  if (relay) return name + " through the relay at " + relay->ToString();
  return shard < servers.size() ? name + " at " + servers[shard].ToString() : name;
}

}  // namespace weir
