// The class weir._core.Follower, which exposes ReplicaFollower to Python.
#pragma once

#include "python/arguments.h"
#include "worker/client/replica_journal.h"

namespace weir {

// A ReplicaChange as Python sends it between processes. The numbers in its list are indices into
// the journal's list of payloads, so that a payload which several changes use is sent once.
using PortableChange = std::tuple<int, float, std::vector<size_t>>;

// Returns the changes and their payloads, or None if there is no journal.
inline py::object JournalToPython(const std::optional<std::vector<ReplicaChange>>& journal) {
  if (!journal) return py::none();
  std::vector<PortableChange> changes;
  std::map<Payload, size_t> indices;
  py::list payloads;
  for (const ReplicaChange& change : *journal) {
    std::vector<size_t> used;
    for (const Payload& payload : change.payloads) {
      const auto [entry, added] = indices.emplace(payload, indices.size());
      if (added) payloads.append(py::bytes(Bytes(payload)));
      used.push_back(entry->second);
    }
    changes.emplace_back(static_cast<int>(change.kind), change.factor, std::move(used));
  }
  return py::make_tuple(changes, payloads);
}

class FollowerBinding {
 public:
  FollowerBinding(const py::handle& options, const py::handle& description)
      : job_(ReadJob(options)),
        model_(ReadScriptModel(description)),
        follower_(Take(
            ReplicaFollower::Create(job_, model_.manifest, *model_.device, model_.addresses))) {}

  void Repeat(const std::vector<PortableChange>& changes, std::vector<std::string> bytes) {
    std::vector<Payload> payloads;
    payloads.reserve(bytes.size());
    for (std::string& each : bytes) payloads.push_back(MakePayload(std::move(each)));
    for (const auto& [kind, factor, used] : changes) {
      ReplicaChange change{static_cast<ReplicaChange::Kind>(kind), factor};
      for (const size_t index : used) change.payloads.push_back(payloads.at(index));
      Raise(follower_.Repeat(change));
    }
  }

  ReplicaFollower& follower() { return follower_; }
  Device& device() const { return *model_.device; }

 private:
  Job job_;
  ScriptModel model_;
  ReplicaFollower follower_;
};

inline void DefineFollower(py::module_& module) {
  py::class_<FollowerBinding> type(module, "Follower");
  type.def(py::init<const py::handle&, const py::handle&>());
  type.def("repeat", &FollowerBinding::Repeat);
  type.def("write_block", [](FollowerBinding& self, size_t id, const std::string& bytes) {
    Raise(self.follower().WriteBlock(id, bytes));
  });
  type.def("copy_replica",
           [](FollowerBinding& self) { self.follower().store().ResetLocalWeights(); });
  type.def("use_stream", [](FollowerBinding& self, uintptr_t stream) {
    self.device().set_stream(AtAddress<void>(stream));
  });
}

}  // namespace weir
