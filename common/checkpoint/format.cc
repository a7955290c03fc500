#include "common/checkpoint/format.h"

#include <xxhash.h>

#include <cstring>

#include "common/base/json.h"

namespace weir {
namespace {

constexpr std::string_view kMagic = "WEIRCKPT";
constexpr uint32_t kFormatVersion = 1;

// A record's kind is a value of ArrayKind or one of these two.
constexpr uint32_t kConstant = 100;
constexpr uint32_t kDescription = 101;
constexpr uint64_t kMaxRecordBytes = uint64_t{128} << 20;
constexpr int64_t kMaxCount = int64_t{1} << 61;
constexpr const char* kValidationSamples = "validation_samples";  // written only if it is not 0
constexpr const char* kScriptState = "script_state";              // written only if there is any
constexpr const char* kTurnStep = "turn_step";
constexpr const char* kNoiseGain = "noise_gain";

struct Head {
  uint32_t kind;
  uint32_t index;
  uint64_t bytes;
  uint64_t checksum;
};

uint64_t ChecksumOfRecord(uint32_t kind, uint32_t index, std::string_view bytes) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), uint64_t{kind} << 32 | index);
}

template <typename T>
std::string BytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

std::string HeadOf(uint32_t kind, size_t index, std::string_view bytes) {
  const auto at = static_cast<uint32_t>(index);
  return BytesOf(Head{kind, at, bytes.size(), ChecksumOfRecord(kind, at, bytes)});
}

// These keys are part of the file format. They must not change when a C++ name does.
template <typename Info, typename Visit>
void InfoFields(Info& info, Visit visit) {
  visit("id", info.id);
  visit("run_id", info.run_id);
  visit("era", info.generation);
  visit("numbers", info.numbers);

  visit("position", info.position);
  visit("slot", info.slot);
  visit("optimizer", info.optimizer);
  visit("optimizer_steps", info.optimizer_steps);
  visit("train_seconds", info.totals.train_seconds);
  visit("worker_steps", info.totals.steps);
  visit("skipped_steps", info.totals.skipped_steps);
  visit("bytes_pushed", info.totals.bytes_pushed);
  visit("bytes_pulled", info.totals.bytes_pulled);
  visit("max_staleness", info.totals.max_staleness);
  visit("arrays", info.arrays);
  visit("metadata", info.manifest.metadata);
  visit("samples", info.manifest.samples);
  visit("test_samples", info.manifest.test_samples);
  visit("data_digest", info.manifest.data_digest);
}

template <typename Tensor, typename Visit>
void TensorFields(Tensor& tensor, Visit visit) {
  visit("name", tensor.name);
  visit("shape", tensor.shape);
  visit("type", tensor.type);
  visit("thresholded", tensor.thresholded);
  visit("init_bound", tensor.init_bound);
}

// The next two sets of fields are only in the checkpoints of script jobs.
template <typename Info, typename Visit>
void ScriptFields(Info& info, Visit visit) {
  visit("sampler_samples", info.progress.samples);
  visit("sampler_end", info.progress.end);
  visit("steps", info.progress.steps);
}

template <typename Tensor, typename Visit>
void ScriptTensorFields(Tensor& tensor, Visit visit) {
  visit("exact", tensor.exact);
  visit("aliases", tensor.aliases);
}

// These fields are written only if some worker has had an energy counter.
template <typename Totals, typename Visit>
void EnergyFields(Totals& energy, Visit visit) {
  for (const auto& [name, phase] : kPhases) {
    visit(fmt::format("{}_joules", name).c_str(), energy.joules.*phase);
    visit(fmt::format("{}_seconds", name).c_str(), energy.seconds.*phase);
  }
}

// These fields are in the object "health", which Weir 0.1 neither writes nor reads.
template <typename Info, typename Visit>
void HealthFields(Info& info, Visit visit) {
  visit("suspect", info.suspect);
  visit("healthy", info.healthy);
  visit("refused_pushes", info.totals.refused_pushes);
}

auto WriteTo(Json& json) {
  return [&json](const char* key, const auto& value) { json[key] = value; };
}

auto ReadFrom(const Json& json) {
  return [&json]<typename T>(const char* key, T& value) {
    const Json& found = json.at(key);
    // Real numbers are refused, because converting one that is out of range is undefined behaviour.
    if (!std::is_floating_point_v<T> && found.is_number_float()) throw std::range_error(key);
    for (const Json& item : found.is_array() ? found : Json::array()) {
      if (item.is_number_float()) throw std::range_error(key);
    }
    found.get_to(value);
  };
}

}  // namespace

// Checkpoints hold this text and released readers compare it, so its wording is frozen.
std::string OptimizerKind(const Job& job) {
  if (job.scripted) return "a script's optimizer";
  const OptimizerSpec& spec = job.training.optimizer;
  return fmt::format("{}{} on the {}", NameOf(spec.type),
                     spec.keeps_momentum() ? " with momentum" : "", NameOf(spec.placement));
}

std::string CheckpointOpening() {
  return std::string(kMagic) + BytesOf(kFormatVersion) + BytesOf(~kFormatVersion);
}

std::string RecordHead(const BlockData& data) {
  return HeadOf(static_cast<uint32_t>(data.array), data.block, Bytes(data.payload));
}

std::string CheckpointClosing(const CheckpointInfo& info) {
  Json json = {{"tensors", Json::array()}, {"constants", Json::array()}};
  InfoFields(info, WriteTo(json));
  if (info.manifest.validation_samples > 0)
    json[kValidationSamples] = info.manifest.validation_samples;
  if (!info.script_state.empty()) json[kScriptState] = info.script_state;
  if (info.turn_step) json[kTurnStep] = *info.turn_step;
  if (!info.noise_gain.empty()) json[kNoiseGain] = info.noise_gain;
  if (info.totals.energy) EnergyFields(*info.totals.energy, WriteTo(json["energy"]));
  HealthFields(info, WriteTo(json["health"]));
  if (info.totals.loss_levels) Fields(*info.totals.loss_levels, WriteTo(json["loss_levels"]));
  if (info.manifest.scripted()) ScriptFields(info, WriteTo(json));
  for (const TensorInfo& tensor : info.manifest.tensors) {
    Json& entry = json["tensors"].emplace_back();
    TensorFields(tensor, WriteTo(entry));
    if (info.manifest.scripted()) ScriptTensorFields(tensor, WriteTo(entry));
  }
  std::string closing;
  for (const auto& [name, values] : info.manifest.constants) {
    const std::string_view bytes(reinterpret_cast<const char*>(values.data()),
                                 values.size() * sizeof(float));
    closing.append(HeadOf(kConstant, json["constants"].size(), bytes)).append(bytes);
    json["constants"].push_back(name);
  }
  const std::string text = Dump(json, /*indent=*/-1);
  return closing + HeadOf(kDescription, 0, text) + text;
}

StatusOr<CheckpointReader> CheckpointReader::Open(std::shared_ptr<Disk> disk, std::string name) {
  CheckpointReader reader;
  reader.disk_ = std::move(disk);
  reader.name_ = std::move(name);
  WEIR_TRY(reader.Scan());
  try {
    WEIR_TRY(reader.ReadInfo());
  } catch (const Json::exception&) {
    return Failed("its description is malformed");
  } catch (const std::range_error& key) {
    return Failed("its {} is not a whole number", key.what());
  }
  WEIR_TRY(reader.CheckComplete());
  return reader;
}

Status CheckpointReader::Scan() {
  const std::string expected = CheckpointOpening();
  WEIR_ASSIGN(const std::string opening, disk_->Read(name_, 0, expected.size()));
  if (opening != expected) {
    std::array<uint32_t, 2> version{};
    if (opening.size() == expected.size() && opening.starts_with(kMagic))
      std::memcpy(version.data(), &opening[kMagic.size()], sizeof(version));
    if (version[0] != ~version[1] || version[0] < kFormatVersion)
      return Failed("it does not begin like a checkpoint");
    return Invalid("its format, {}, is from a later version of Weir", version[0]);
  }
  for (uint64_t offset = opening.size(); !records_.contains({kDescription, 0});) {
    WEIR_ASSIGN(const std::string bytes, disk_->Read(name_, offset, sizeof(Head)));
    if (bytes.size() < sizeof(Head)) return Failed("it is cut short");
    Head head{};
    std::memcpy(&head, bytes.data(), sizeof(head));
    offset += sizeof(head);
    if (head.bytes > kMaxRecordBytes ||
        !records_.try_emplace({head.kind, head.index}, Record{offset, head.bytes, head.checksum})
             .second) {
      return Failed("the record at byte {} is malformed", offset - sizeof(head));
    }
    offset += head.bytes;
  }
  return OkStatus();
}

Status CheckpointReader::ReadInfo() {
  WEIR_ASSIGN(const std::string text, ReadRecord({kDescription, 0}));
  // Deeply nested values are dropped, so that a damaged file cannot exhaust the stack.
  const auto shallow = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    return depth < 8;
  };
  const Json json = Json::parse(text, shallow);
  InfoFields(info_, ReadFrom(json));
  if (json.contains(kValidationSamples))
    ReadFrom(json)(kValidationSamples, info_.manifest.validation_samples);
  if (json.contains(kScriptState)) ReadFrom(json)(kScriptState, info_.script_state);
  if (json.contains(kTurnStep)) ReadFrom(json)(kTurnStep, info_.turn_step.emplace());
  if (json.contains(kNoiseGain)) ReadFrom(json)(kNoiseGain, info_.noise_gain);
  if (json.contains("energy"))
    EnergyFields(info_.totals.energy.emplace(), ReadFrom(json["energy"]));
  if (json.contains("health")) HealthFields(info_, ReadFrom(json["health"]));
  if (json.contains("loss_levels"))
    Fields(info_.totals.loss_levels.emplace(), ReadFrom(json["loss_levels"]));
  if (info_.manifest.scripted()) ScriptFields(info_, ReadFrom(json));
  for (const Json& entry : json.at("tensors")) {
    TensorInfo& tensor = info_.manifest.tensors.emplace_back();
    TensorFields(tensor, ReadFrom(entry));
    if (info_.manifest.scripted()) ScriptTensorFields(tensor, ReadFrom(entry));
  }
  uint32_t index = 0;
  for (const Json& name : json.at("constants")) {
    WEIR_ASSIGN(const std::string bytes, ReadRecord({kConstant, index++}));
    std::vector<float>& values = info_.manifest.constants[name.get<std::string>()];
    values.resize(bytes.size() / sizeof(float));
    std::copy_n(bytes.data(), values.size() * sizeof(float),
                reinterpret_cast<char*>(values.data()));
  }
  const Totals& totals = info_.totals;
  for (const int64_t count :
       {info_.position, info_.slot, info_.optimizer_steps, totals.steps, totals.skipped_steps,
        totals.refused_pushes, totals.bytes_pushed, totals.bytes_pulled, info_.progress.samples,
        info_.progress.end, info_.turn_step.value_or(0)}) {
    if (count < 0 || count > kMaxCount) return Failed("its description has the count {}", count);
  }
  const Status valid = Validate(info_.manifest);
  return valid.ok() ? valid : Failed("{}", Reason(valid));
}

Status CheckpointReader::CheckComplete() const {
  if (info_.arrays.empty() ||
      std::cmp_greater(info_.manifest.parameters() / kMaxBlockSize, records_.size()))
    return Failed("it lacks most of its blocks");
  const std::vector<Block> blocks = CutIntoBlocks(info_.manifest, 1);
  for (const ArrayKind array : info_.arrays) {
    for (uint32_t id = 0; id < blocks.size(); ++id) {
      const auto found = records_.find({static_cast<uint32_t>(array), id});
      if (found == records_.end() || found->second.bytes != blocks[id].size * sizeof(float))
        return Failed("block {} is missing or has the wrong size", id);
    }
  }
  return OkStatus();
}

StatusOr<std::string> CheckpointReader::ReadRecord(Key key) const {
  const auto found = records_.find(key);
  if (found == records_.end()) return Failed("a record is missing");
  const Record& record = found->second;
  WEIR_ASSIGN(std::string bytes, disk_->Read(name_, record.offset, record.bytes));
  if (bytes.size() < record.bytes) return Failed("it is cut short");
  if (ChecksumOfRecord(key.first, key.second, bytes) != record.checksum)
    return Failed("the data at byte {} does not match its checksum", record.offset);
  return bytes;
}

StatusOr<std::string> CheckpointReader::Read(size_t block, ArrayKind array) const {
  if (std::ranges::count(info_.arrays, array) == 0) return std::string();
  return ReadRecord({static_cast<uint32_t>(array), static_cast<uint32_t>(block)});
}

Status CheckpointReader::Verify() const {
  for (const auto& [key, record] : records_) WEIR_TRY(ReadRecord(key).status());
  return OkStatus();
}

}  // namespace weir
