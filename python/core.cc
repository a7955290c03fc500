// The extension module weir._core, which exposes Session to Python. weir/_core.pyi declares its
// interface.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <unistd.h>

#include <mutex>

#include "common/base/log.h"
#include "common/base/shuffle.h"
#include "common/job/load.h"
#include "common/params/device/cpu_device.h"
#include "common/params/device/cuda_plugin.h"
#include "common/protocol/ending.h"
#include "worker/service/session.h"

namespace py = pybind11;

namespace weir {
namespace {

using Range = std::pair<int64_t, int64_t>;  // a batch's begin and count

// Raises a failure as weir.JobError if it is bad input, and otherwise as weir.Error.
void Raise(const Status& status) {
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

Lease ToLease(const Range& range) { return {.begin = range.first, .count = range.second}; }

Job ReadJob(const py::handle& options) {
  return Take(LoadDaemonJob(Field<std::string>(options, "job"),
                            Field<std::string>(options, "snapshot"),
                            Field<std::vector<std::string>>(options, "overrides")));
}

std::unique_ptr<Device> OpenExchangeDevice(std::optional<int> gpu, int threads,
                                           const std::string& libraries) {
  if (!gpu) return std::make_unique<CpuDevice>(threads);
  const CudaPlugin* plugin = Take(LoadCudaPlugin(libraries + "/" + kCudaDeltaPluginFile));
  return Take(plugin->open(*gpu)).device;
}

class Binding {
 public:
  Binding(const py::handle& options, const py::list& tensors, std::optional<int> gpu,
          uintptr_t stream, int threads, const std::string& libraries) {
    static std::once_flag logging;
    std::call_once(logging, [&] {
      StartLog(
          FromName<LogLevel>(Field<std::string>(options, "log_level")).value_or(LogLevel::kInfo),
          FromName<LogFormat>(Field<std::string>(options, "log_format"))
              .value_or(LogFormat::kText));
    });
    Job job = ReadJob(options);
    if (!job.scripted)
      Raise(Invalid("{}: {}", Field<std::string>(options, "job"), kScriptBringsItsOwn));
    Manifest manifest{.metadata = {{"format", "pt"}}};
    std::vector<float*> addresses;
    for (const py::handle& tensor : tensors) {
      manifest.tensors.push_back({.name = Field<std::string>(tensor, "name"),
                                  .shape = Field<std::vector<int64_t>>(tensor, "shape"),
                                  .type = Field<std::string>(tensor, "type"),
                                  .thresholded = Field<bool>(tensor, "thresholded"),
                                  .exact = Field<bool>(tensor, "exact"),
                                  .aliases = Field<std::vector<std::string>>(tensor, "aliases")});
      addresses.push_back(AtAddress<float>(Field<uintptr_t>(tensor, "address")));
      if (!gpu) UseLargePages(addresses.back(), manifest.tensors.back().size() * sizeof(float));
    }
    std::unique_ptr<Device> device = OpenExchangeDevice(gpu, threads, libraries);
    device->set_stream(AtAddress<void>(stream));
    const WorkerOptions worker_options{
        Field<std::string>(options, "name"),
        {Field<std::string>(options, "metrics_host"), Field<int>(options, "metrics_port")},
        Field<std::string>(options, "state_dir"),
        Field<std::string>(options, "trace")};
    session_ = Take(Session::Open(std::move(job), worker_options, manifest, std::move(device),
                                  addresses, [this] { return Interrupted(); }));
  }

  Binding(const Binding&) = delete;
  // A forked child has none of the session's threads, so destroying the session there would wait
  // for ever.
  ~Binding() {
    if (getpid() != process_) std::ignore = session_.release();
  }

  Session& session() {
    if (getpid() != process_) Raise(Failed("a forked process cannot use its parent's optimizer"));
    return *session_;
  }

  // Runs a request without the GIL. If a Python signal handler raises an exception meanwhile, the
  // worker leaves the job and the exception is raised again here.
  template <typename Request>
  void Wait(Request request) {
    Session& own = session();
    Status outcome;
    {
      const py::gil_scoped_release release;
      outcome = request(own);
    }
    if (interruption_) throw std::exchange(interruption_, std::nullopt).value();
    Raise(outcome);
  }

 private:
  bool Interrupted() {
    const py::gil_scoped_acquire acquire;
    if (!interruption_ && PyErr_CheckSignals() != 0) interruption_.emplace();
    return interruption_.has_value();
  }

  const pid_t process_ = getpid();
  std::optional<py::error_already_set> interruption_;
  std::unique_ptr<Session> session_;
};

void DefineRequests(py::class_<Binding>& type) {
  type.def("join", [](Binding& self) { self.Wait(std::mem_fn(&Session::Join)); });
  type.def("step", [](Binding& self, bool taken, const std::vector<Range>& used) {
    ScriptMove move{taken ? ScriptMove::Kind::kTaken : ScriptMove::Kind::kSkipped};
    std::ranges::transform(used, std::back_inserter(move.used), ToLease);
    self.Wait([&](Session& session) { return session.Step(move); });
  });
  type.def("show_replica", [](Binding& self, bool keep_move) {
    self.Wait([=](Session& session) { return session.ShowReplica(keep_move); });
  });
  type.def("hide_replica", [](Binding& self) { self.Wait(std::mem_fn(&Session::HideReplica)); });
  type.def("close", [](Binding& self) { self.Wait(std::mem_fn(&Session::Close)); });
  type.def("leave", [](Binding& self, const std::string& reason) {
    self.Wait([&](Session& session) {
      session.Leave(absl::CancelledError(reason));
      return OkStatus();
    });
  });
  type.def("use_stream", [](Binding& self, uintptr_t stream) {
    self.session().UseStream(AtAddress<void>(stream));
  });
}

void DefineBatches(py::class_<Binding>& type) {
  type.def("begin_pass", [](Binding& self, int64_t samples, int64_t batch_size, int64_t end) {
    self.session().client().prefetcher().BeginPass(samples, batch_size, end);
  });
  type.def("try_fetch", [](Binding& self, bool holds_batches) {
    return Take(self.session().TryFetch(holds_batches));
  });
  type.def("fetch", [](Binding& self) { self.Wait(std::mem_fn(&Session::Fetch)); });
  type.def("batch", [](Binding& self) -> std::optional<Range> {
    const std::optional<Lease>& batch = self.session().batch();
    return batch ? std::optional(Range(batch->begin, batch->count)) : std::nullopt;
  });
  type.def("put_back", [](Binding& self, const Range& batch) {
    self.session().client().prefetcher().PutBack(ToLease(batch));
  });
  type.def("spend", [](Binding& self, const Range& batch) {
    self.session().client().prefetcher().Spend(ToLease(batch));
  });
  type.def("rows", [](Binding& self, int64_t samples, const Range& batch) {
    const uint64_t seed = self.session().job().seed;
    std::vector<int64_t> rows(batch.second);
    for (int64_t i = 0; i < batch.second; ++i)
      rows[i] = ShuffledRow(seed, samples, batch.first + i);
    return rows;
  });
}

void DefineState(py::class_<Binding>& type) {
  const auto of_client = [&](const char* name, auto get) {
    type.def_property_readonly(name, [get](Binding& self) { return get(self.session().client()); });
  };
  of_client("rank", [](const Client& client) {
    const std::vector<uint64_t>& workers = client.membership().workers;
    return std::ranges::find(workers, client.id()) - workers.begin();
  });
  of_client("world_size", [](const Client& client) { return client.membership().workers.size(); });
  of_client("is_leader",
            [](const Client& client) { return client.membership().leader == client.id(); });
  of_client("share", [](const Client& client) { return client.NextShare(); });
  of_client("steps", [](const Client& client) { return client.progress().whole_steps(); });
  of_client("samples_done", [](const Client& client) { return client.progress().done; });
  of_client("samples_wanted", [](const Client& client) { return client.progress().end; });
  of_client("loaded_checkpoint", [](const Client& client) { return client.loaded_checkpoint(); });
  of_client("final_checkpoint", [](const Client& client) { return client.final_checkpoint(); });
  type.def_property_readonly("over", [](Binding& self) { return self.session().over(); });
  type.def_property_readonly("momentum_cap", [](Binding& self) {
    return self.session().job().compression.caps_momentum() ? std::optional(kMomentumCap)
                                                            : std::nullopt;
  });
}

}  // namespace
}  // namespace weir

PYBIND11_MODULE(_core, module) {
  module.attr("MAX_PREFETCHED") = weir::kMostPrefetched;
  module.def("log", [](bool warning, const std::string& text) {
    weir::LogLine(warning ? weir::LogLevel::kWarning : weir::LogLevel::kInfo, text);
  });
  module.def(
      "sum_squares",
      [](uintptr_t address, size_t count) {
        return weir::SumSquares({weir::AtAddress<float>(address), count});
      },
      py::call_guard<py::gil_scoped_release>());
  py::class_<weir::Binding> type(module, "Session");
  type.def(py::init<const py::handle&, const py::list&, std::optional<int>, uintptr_t, int,
                    const std::string&>());
  weir::DefineRequests(type);
  weir::DefineBatches(type);
  weir::DefineState(type);
}
