#include "peer/communicator.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "common/base/process.h"

namespace weir {

StatusOr<CommunicatorOpener> LoadCommunicator() {
  const std::string path = PluginPath("libweir_mpi.so");
  if (std::error_code unused; !std::filesystem::exists(path, unused))
    return Invalid("cluster.exchange: this Weir was built without MPI, so it can only be server");
  // RTLD_GLOBAL is needed because MPI's own plug-ins look up its symbols. The library is never
  // unloaded.
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
  const void* opener = library != nullptr ? dlsym(library, kCommunicatorSymbol) : nullptr;
  if (opener == nullptr)
    return Invalid("cluster.exchange: cannot load MPI; install Open MPI: {}", dlerror());
  return *static_cast<const CommunicatorOpener*>(opener);
}

bool StartedByLauncher() {
  return std::ranges::any_of(std::array{"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"},
                             [](const char* name) { return std::getenv(name) != nullptr; });
}

}  // namespace weir
