// Converts between Python's objects and Weir's, for the classes of weir._core.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <mutex>

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/job/load.h"
#include "common/params/blocks/manifest.h"
#include "common/params/device/cpu_device.h"
#include "common/params/device/cuda_plugin.h"
#include "common/params/tables/table_spec.h"

namespace weir {

namespace py = pybind11;

// Raises a failure as weir.JobError if it is bad input, and otherwise as weir.Error.
inline void Raise(const Status& status) {
  if (status.ok()) return;
  const char* kind = absl::IsInvalidArgument(status) ? "JobError" : "Error";
  const std::string text = OneLine(Reason(status));
  const auto message = py::reinterpret_steal<py::object>(
      PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
  PyErr_SetObject(py::module_::import("weir._errors").attr(kind).ptr(), message.ptr());
  throw py::error_already_set();
}

template <typename T>
T Take(StatusOr<T> result) {
  Raise(result.status());
  return *std::move(result);
}

template <typename T>
T Field(const py::handle& object, const char* name) {
  return object.attr(name).cast<T>();
}

template <typename T>
T* AtAddress(uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// Reads the job that a weir._options.Options names. The first call also starts the log.
inline Job ReadJob(const py::handle& options) {
  static std::once_flag logging;
  std::call_once(logging, [&] {
    StartLog(
        FromName<LogLevel>(Field<std::string>(options, "log_level")).value_or(LogLevel::kInfo),
        FromName<LogFormat>(Field<std::string>(options, "log_format")).value_or(LogFormat::kText));
  });
  const auto path = Field<std::string>(options, "job");
  Job job = Take(LoadDaemonJob(path, Field<std::string>(options, "snapshot"),
                               Field<std::vector<std::string>>(options, "overrides")));
  if (!job.scripted) Raise(Invalid("{}: {}", path, kScriptBringsItsOwn));
  return job;
}

// `libraries` is the folder of the plug-ins.
inline StatusOr<std::unique_ptr<Device>> OpenScriptGpu(const std::string& libraries, int gpu,
                                                       int threads) {
  WEIR_ASSIGN(const CudaPlugin* plugin, LoadCudaPlugin(libraries + "/" + kCudaDeltaPluginFile));
  WEIR_ASSIGN(TrainingDevice opened, plugin->open(gpu, threads));
  return std::move(opened.device);
}

// Reads the weir.torch._tables.TableEntry objects of a weir.torch._member.Model.
inline void AddScriptTables(const py::handle& description, uint64_t seed, Manifest& manifest) {
  for (const py::handle& table : Field<py::list>(description, "tables")) {
    AddTable({Field<std::string>(table, "name"), Field<int64_t>(table, "width"),
              FromName<RowOptimizer>(Field<std::string>(table, "optimizer")).value(),
              Field<double>(table, "init_std"), seed, Field<int64_t>(table, "min_count"),
              Field<int64_t>(table, "max_rows")},
             manifest.metadata);
  }
}

// A script's tensors, and the device that they are on.
struct ScriptModel {
  Manifest manifest{.metadata = {{"format", "pt"}}};
  std::vector<float*> addresses;
  std::unique_ptr<Device> device;
};

// Reads a weir.torch._member.Model.
inline ScriptModel ReadScriptModel(const py::handle& description) {
  ScriptModel model;
  const auto gpu = Field<std::optional<int>>(description, "gpu");
  for (const py::handle& tensor : Field<py::list>(description, "tensors")) {
    const TensorInfo& info = model.manifest.tensors.emplace_back(
        TensorInfo{.name = Field<std::string>(tensor, "name"),
                   .shape = Field<std::vector<int64_t>>(tensor, "shape"),
                   .type = Field<std::string>(tensor, "type"),
                   .thresholded = Field<bool>(tensor, "thresholded"),
                   .exact = Field<bool>(tensor, "exact"),
                   .aliases = Field<std::vector<std::string>>(tensor, "aliases")});
    model.addresses.push_back(AtAddress<float>(Field<uintptr_t>(tensor, "address")));
    if (!gpu) UseLargePages(model.addresses.back(), info.size() * sizeof(float));
  }
  for (const auto& [name, digest] :
       Field<std::map<std::string, std::string>>(description, "frozen"))
    model.manifest.metadata[std::string(kFrozenPrefix) + name] = digest;
  if (gpu) {
    model.device = Take(OpenScriptGpu(Field<std::string>(description, "libraries"), *gpu, 0));
  } else {
    model.device = std::make_unique<CpuDevice>(Field<int>(description, "threads"));
  }
  model.device->set_stream(AtAddress<void>(Field<uintptr_t>(description, "stream")));
  return model;
}

}  // namespace weir
