#include "common/checkpoint/format.h"

#include <cstring>

#include "common/base/json.h"

namespace weir {
namespace {

constexpr std::string_view kMagic = "WEIRCKPT";
// A checkpoint with tables has the second version, because a reader of the first would leave them
// out.
constexpr uint32_t kFormatVersion = 1;
constexpr uint32_t kTablesFormatVersion = 2;

// A record's kind is a value of ArrayKind or one of these two.
constexpr uint32_t kConstant = 100;
constexpr uint32_t kDescription = 101;
constexpr int64_t kMaxCount = int64_t{1} << 61;
constexpr const char* kValidationSamples = "validation_samples";  // written only if it is not 0
constexpr const char* kScriptState = "script_state";              // written only if there is any
constexpr const char* kTurnStep = "turn_step";
constexpr const char* kNoiseGain = "noise_gain";

template <typename T>
std::string BytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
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

Json TablesToJson(const SavedTables& tables) {
  Json json;
  for (const RowFile& file : tables.files)
    json["files"].push_back({{"name", file.name}, {"bytes", file.bytes}});
  for (const std::vector<TableMark>& marks : tables.marks) {
    Json& shard = json["marks"].emplace_back();
    for (const TableMark& mark : marks) Fields(mark, WriteTo(shard.emplace_back()));
  }
  return json;
}

SavedTables ToSavedTables(const Json& json) {
  SavedTables tables;
  for (const Json& entry : json.at("files")) {
    RowFile& file = tables.files.emplace_back();
    ReadFrom(entry)("name", file.name);
    ReadFrom(entry)("bytes", file.bytes);
  }
  for (const Json& shard : json.at("marks")) {
    std::vector<TableMark>& marks = tables.marks.emplace_back();
    for (const Json& entry : shard) Fields(marks.emplace_back(), ReadFrom(entry));
  }
  return tables;
}

}  // namespace

// Checkpoints hold this text and released readers compare it, so its wording is frozen.
std::string OptimizerKind(const Job& job) {
  if (job.scripted) return "a script's optimizer";
  const OptimizerSpec& spec = job.training.optimizer;
  return fmt::format("{}{} on the {}", NameOf(spec.type),
                     spec.keeps_momentum() ? " with momentum" : "", NameOf(spec.placement));
}

std::string CheckpointOpening(bool with_tables) {
  const uint32_t version = with_tables ? kTablesFormatVersion : kFormatVersion;
  return std::string(kMagic) + BytesOf(version) + BytesOf(~version);
}

std::string RecordHead(const BlockData& data) {
  return HeaderFor(static_cast<uint32_t>(data.array), data.block, Bytes(data.payload));
}

std::string CheckpointClosing(const CheckpointInfo& info) {
  Json json = {{"tensors", Json::array()}, {"constants", Json::array()}};
  InfoFields(info, WriteTo(json));
  if (info.manifest.validation_samples > 0)
    json[kValidationSamples] = info.manifest.validation_samples;
  if (!info.script_state.empty()) json[kScriptState] = info.script_state;
  if (!info.tables.files.empty()) json["tables"] = TablesToJson(info.tables);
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
    closing.append(HeaderFor(kConstant, json["constants"].size(), bytes)).append(bytes);
    json["constants"].push_back(name);
  }
  const std::string text = Dump(json, /*indent=*/-1);
  return closing + HeaderFor(kDescription, 0, text) + text;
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
  WEIR_TRY(reader.CheckTables());
  return reader;
}

Status CheckpointReader::Scan() {
  const std::string expected = CheckpointOpening();
  WEIR_ASSIGN(const std::string opening, disk_->Read(name_, 0, expected.size()));
  if (opening != expected && opening != CheckpointOpening(/*with_tables=*/true)) {
    std::array<uint32_t, 2> version{};
    if (opening.size() == expected.size() && opening.starts_with(kMagic))
      std::memcpy(version.data(), &opening[kMagic.size()], sizeof(version));
    if (version[0] != ~version[1] || version[0] < kFormatVersion)
      return Failed("it does not begin like a checkpoint");
    return Invalid("its format, {}, is from a later version of Weir", version[0]);
  }
  for (uint64_t offset = opening.size(); !records_.contains({kDescription, 0});) {
    WEIR_ASSIGN(const Record record, FindRecord(*disk_, name_, offset));
    if (!records_.try_emplace({record.header.kind, record.header.index}, record).second)
      return Failed("the record at byte {} is malformed", offset);
    offset = record.end();
  }
  return OkStatus();
}

Status CheckpointReader::ReadInfo() {
  WEIR_ASSIGN(const std::string text, ReadByKey({kDescription, 0}));
  // Deeply nested values are dropped, so that a damaged file cannot exhaust the stack.
  const auto shallow = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    return depth < 8;
  };
  const Json json = Json::parse(text, shallow);
  InfoFields(info_, ReadFrom(json));
  if (json.contains(kValidationSamples))
    ReadFrom(json)(kValidationSamples, info_.manifest.validation_samples);
  if (json.contains(kScriptState)) ReadFrom(json)(kScriptState, info_.script_state);
  if (json.contains("tables")) info_.tables = ToSavedTables(json["tables"]);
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
    WEIR_ASSIGN(const std::string bytes, ReadByKey({kConstant, index++}));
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
      if (found == records_.end() || found->second.header.bytes != blocks[id].size * sizeof(float))
        return Failed("block {} is missing or has the wrong size", id);
    }
  }
  return OkStatus();
}

// A worker's file has the tables' descriptions and no rows.
Status CheckpointReader::CheckTables() const {
  WEIR_ASSIGN(const std::vector<TableSpec> tables, ReadTables(info_.manifest.metadata));
  const auto& [files, marks] = info_.tables;
  const bool expected = !tables.empty() && info_.run_id != 0;
  const auto fits = [&](const auto& shard) { return shard.size() == tables.size(); };
  if (files.empty() != expected && marks.empty() != expected && std::ranges::all_of(marks, fits) &&
      std::ranges::all_of(files, IsRowFile, &RowFile::name))
    return OkStatus();
  return Failed("its description of the tables is malformed");
}

StatusOr<std::string> CheckpointReader::ReadByKey(Key key) const {
  const auto found = records_.find(key);
  if (found == records_.end()) return Failed("a record is missing");
  return ReadRecord(*disk_, name_, found->second);
}

StatusOr<std::string> CheckpointReader::Read(size_t block, ArrayKind array) const {
  if (std::ranges::count(info_.arrays, array) == 0) return std::string();
  return ReadByKey({static_cast<uint32_t>(array), static_cast<uint32_t>(block)});
}

Status CheckpointReader::Verify() const {
  for (const auto& [key, record] : records_) WEIR_TRY(ReadByKey(key).status());
  WEIR_ASSIGN(const RowReader rows, OpenRows());
  for (size_t record = 0; record < rows.records(); ++record)
    WEIR_TRY(rows.Read(record, [](const RowHead&) {}));
  return OkStatus();
}

}  // namespace weir
