// The extension module weir._core, which exposes Session to Python. weir/_core.pyi declares its
// interface.
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

#include "common/base/shuffle.h"
#include "common/protocol/ending.h"
#include "python/arguments.h"
#include "python/follower.h"
#include "python/tables.h"
#include "worker/service/session.h"

namespace weir {
namespace {

using Range = std::pair<int64_t, int64_t>;  // a batch's begin and count

Lease ToLease(const Range& range) { return {.begin = range.first, .count = range.second}; }

ScriptNotes ToNotes(const py::handle& notes) {
  return {Field<Logged>(notes, "logged"), Field<std::string>(notes, "state"),
          Field<std::vector<float>>(notes, "signature")};
}

class Binding {
 public:
  Binding(const py::handle& options, const py::handle& description) {
    Job job = ReadJob(options);
    ScriptModel model = ReadScriptModel(description);
    AddScriptTables(description, job.seed, model.manifest);
    const WorkerOptions worker_options{
        Field<std::string>(options, "name"),
        {Field<std::string>(options, "metrics_host"), Field<int>(options, "metrics_port")},
        Field<std::string>(options, "state_dir"),
        Field<std::string>(options, "trace")};
    session_ =
        Take(Session::Open(std::move(job), worker_options, model.manifest, std::move(model.device),
                           model.addresses, [this] { return Interrupted(); }));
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

  std::vector<RowGradients> encoded_rows;  // for the next step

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
  type.def("step",
           [](Binding& self, bool taken, const std::vector<Range>& used, const py::handle& notes) {
             ScriptMove move{taken ? ScriptMove::Kind::kTaken : ScriptMove::Kind::kSkipped};
             move.notes = ToNotes(notes);
             move.rows = std::exchange(self.encoded_rows, {});
             std::ranges::transform(used, std::back_inserter(move.used), ToLease);
             self.Wait([&](Session& session) { return session.Step(move); });
           });
  type.def("show_replica", [](Binding& self, bool keep_move) {
    self.Wait([=](Session& session) { return session.ShowReplica(keep_move); });
  });
  type.def("hide_replica", [](Binding& self) { self.Wait(std::mem_fn(&Session::HideReplica)); });
  type.def("finish",
           [](Binding& self, const std::string& reason) { self.session().Finish(reason); });
  type.def("close", [](Binding& self, const py::handle& notes) {
    self.Wait([read = ToNotes(notes)](Session& session) { return session.Close(read); });
  });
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

void DefineWeights(py::class_<Binding>& type) {
  type.def("keep_move", [](Binding& self) { self.session().KeepMove(); });
  type.def("measure_move",
           [](Binding& self) { return Take(self.session().client().replica().MeasureMove()); });
  type.def("offer", [](Binding& self, const std::vector<bool>& tensors, int64_t steps, bool whole) {
    self.session().Offer(tensors, {steps, whole});
  });
  type.def("copy_replica",
           [](Binding& self) { self.session().client().replica().store().ResetLocalWeights(); });
  type.def("take_journal", [](Binding& self) {
    return JournalToPython(self.session().client().replica().journal().Take());
  });
  type.def("read_block", [](Binding& self, size_t id) {
    return py::bytes(ReadForFollower(self.session().client().replica().store(), id));
  });
}

void DefineBatches(py::class_<Binding>& type) {
  type.def("begin_pass",
           [](Binding& self, int64_t samples, int64_t batch_size, int64_t end, int64_t planned) {
             self.session().client().prefetcher().BeginPass(samples, batch_size, end, planned);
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
}

void DefineTables(py::class_<Binding>& type) {
  type.def("try_look_up", [](Binding& self, const RowArray& rows) {
    StatusOr<bool> found;
    self.Wait(
        [&](Session& session) { return (found = session.TryLookUp(ToIdsAndRows(rows))).status(); });
    return *found;
  });
  type.def("look_up", [](Binding& self, const RowArray& rows) {
    self.Wait([&](Session& session) { return session.LookUp(ToIdsAndRows(rows)); });
  });
  type.def("prefetch", [](Binding& self, const std::vector<IdArray>& arrays, bool next_step) {
    std::vector<TableIds> wanted;
    std::ranges::transform(arrays, std::back_inserter(wanted), ToTableIds);
    self.session().Prefetch(wanted, next_step);
  });
  type.def("add_row_gradients", [](Binding& self, const std::vector<RowArray>& arrays) {
    for (const RowArray& each : arrays)
      self.session().client().tables().AddGradients(ToIdsAndRows(each));
  });
  type.def("drop_row_gradients",
           [](Binding& self) { self.session().client().tables().DropGradients(); });
  type.def("encode_rows", [](Binding& self, const std::vector<float>& rates) {
    StatusOr<std::vector<RowGradients>> rows =
        self.session().client().tables().TakeGradients(rates);
    if (absl::IsOutOfRange(rows.status())) return false;
    self.encoded_rows = Take(std::move(rows));
    return true;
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
  of_client("uncounted_steps", [](const Client& client) { return client.UncountedSteps(); });
  of_client("samples_done", [](const Client& client) { return client.progress().done; });
  of_client("samples_wanted", [](const Client& client) { return client.progress().end; });
  of_client("loaded_checkpoint", [](const Client& client) { return client.loaded_checkpoint(); });
  of_client("final_checkpoint", [](const Client& client) { return client.final_checkpoint(); });
  of_client("periodic_checkpoint",
            [](const Client& client) { return client.periodic_checkpoint(); });
  of_client("run_id", [](const Client& client) { return client.run_id(); });
  of_client("rewound", [](const Client& client) { return client.rewound(); });
  of_client("optimizer_resets", [](const Client& client) { return client.optimizer_resets(); });
  of_client("slot", [](const Client& client) { return client.slot(); });
  of_client("metrics", [](const Client& client) { return client.news().logged; });
  of_client("shared_state", [](const Client& client) { return client.news().state; });
  of_client("finishing", [](const Client& client) { return client.news().finish.has_value(); });
  of_client("blocks", [](Client& client) { return client.replica().store().blocks().size(); });
  type.def_property_readonly("over", [](Binding& self) { return self.session().over(); });
}

void DefineJob(py::module_& module) {
  py::class_<Job> type(module, "Job");
  type.def(py::init(&ReadJob));
  type.def_property_readonly("workers", [](const Job& job) { return job.cluster.workers; });
  type.def_property_readonly("output", [](const Job& job) { return job.output; });
  type.def_property_readonly("sync",
                             [](const Job& job) { return job.consistency.mode == Mode::kSync; });
  type.def_property_readonly("thresholds", [](const Job& job) {
    return job.compression.type == CompressionType::kThreshold;
  });
  type.def_property_readonly("compression_chosen",
                             [](const Job& job) { return job.compression.chosen; });
  type.def_property_readonly("momentum_cap", [](const Job& job) {
    return job.compression.caps_momentum() ? std::optional(kMomentumCap) : std::nullopt;
  });
  type.def("rows", [](const Job& job, int64_t samples, const Range& batch) {
    std::vector<int64_t> rows(batch.second);
    for (int64_t i = 0; i < batch.second; ++i)
      rows[i] = ShuffledRow(job.seed, samples, batch.first + i);
    return rows;
  });
}

}  // namespace
}  // namespace weir

PYBIND11_MODULE(_core, module) {
  namespace py = pybind11;
  module.attr("MAX_LOGGED_NAMES") = weir::kMostLoggedNames;
  module.attr("MAX_LOGGED_NAME_BYTES") = weir::kMaxLoggedNameBytes;
  module.attr("MAX_STATE_BYTES") = weir::kMaxScriptStateBytes;
  module.attr("MAX_SIGNATURE_SIZE") = weir::kMaxSignatureSize;
  module.attr("FROZEN_PREFIX") = weir::kFrozenPrefix;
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
  module.def(
      "checksum",
      [](uintptr_t address, size_t bytes) {
        return weir::ChecksumOf({weir::AtAddress<char>(address), bytes});
      },
      py::call_guard<py::gil_scoped_release>());
  module.def("gpu_problem", [](const std::string& libraries, int gpu) {
    const weir::Status opened = weir::OpenScriptGpu(libraries, gpu, 1).status();
    return opened.ok() ? std::string() : weir::OneLine(weir::Reason(opened));
  });
  module.def("die_with_parent", [] { prctl(PR_SET_PDEATHSIG, SIGKILL); });
  weir::DefineJob(module);
  weir::DefineFollower(module);
  weir::DefineSavedTable(module);
  py::class_<weir::Binding> type(module, "Session");
  type.def(py::init<const py::handle&, const py::handle&>());
  weir::DefineWeights(type);
  weir::DefineRequests(type);
  weir::DefineBatches(type);
  weir::DefineTables(type);
  weir::DefineState(type);
}
