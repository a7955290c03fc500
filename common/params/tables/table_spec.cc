#include "common/params/tables/table_spec.h"

#include <algorithm>

#include "common/base/json.h"

namespace weir {
namespace {

constexpr size_t kMostTableTextBytes = 1024;

std::string TableNameIn(const std::string& key) { return key.substr(kTablePrefix.size()); }

StatusOr<TableSpec> ReadTable(const std::string& name, const std::string& text) {
  TableSpec table{.name = name};
  try {
    const Json json = Json::parse(text.substr(0, kMostTableTextBytes));
    for (const char* key : {"width", "seed", "min_count", "max_rows"}) {
      if (!json.at(key).is_number_integer()) return Invalid("its {} is not a whole number", key);
    }
    json["width"].get_to(table.width);
    json["seed"].get_to(table.seed);
    json["min_count"].get_to(table.min_count);
    json["max_rows"].get_to(table.max_rows);
    json.at("init_std").get_to(table.init_std);
    const auto optimizer = FromName<RowOptimizer>(json.at("optimizer").get<std::string>());
    if (!optimizer) return Invalid("its optimizer is unknown");
    table.optimizer = *optimizer;
  } catch (const Json::exception&) {
    return Invalid("its description is malformed");
  }
  if (table.width < 1 || table.width > kMostRowWidth || table.min_count < 1 ||
      table.min_count > kMostMinCount || table.max_rows < 0 || table.init_std < 0 ||
      table.init_std > 1e30)
    return Invalid("a setting is out of range in {}", text);
  return table;
}

}  // namespace

size_t TableSpec::state_floats() const {
  if (optimizer == RowOptimizer::kSgd) return 0;
  if (optimizer == RowOptimizer::kRowwiseAdagrad) return 1;
  return optimizer == RowOptimizer::kAdam ? 2 * width : width;
}

// Peers and checkpoints compare this text, so its form is frozen.
void AddTable(const TableSpec& table, Metadata& metadata) {
  const Json json = {{"width", table.width},         {"optimizer", NameOf(table.optimizer)},
                     {"init_std", table.init_std},   {"seed", table.seed},
                     {"min_count", table.min_count}, {"max_rows", table.max_rows}};
  metadata[std::string(kTablePrefix) + table.name] = json.dump();
}

bool HasTables(const Metadata& metadata) {
  const auto first = metadata.lower_bound(std::string(kTablePrefix));
  return first != metadata.end() && first->first.starts_with(kTablePrefix);
}

StatusOr<std::vector<TableSpec>> ReadTables(const Metadata& metadata) {
  std::vector<TableSpec> tables;
  for (const auto& [key, text] : metadata) {
    if (!key.starts_with(kTablePrefix)) continue;
    if (tables.size() == kMostTables) return Invalid("it has more than {} tables", kMostTables);
    StatusOr<TableSpec> table = ReadTable(TableNameIn(key), text);
    WEIR_TRY(Within("table " + TableNameIn(key), table.status()));
    tables.push_back(*std::move(table));
  }
  return tables;
}

std::optional<std::string> FirstTableDifference(const Metadata& worker, const Metadata& registered,
                                                const char* source) {
  for (const auto& [key, text] : worker) {
    if (!key.starts_with(kTablePrefix)) continue;
    const auto other = registered.find(key);
    if (other == registered.end())
      return fmt::format("it has table {}, which {} lacks", TableNameIn(key), source);
    if (other->second != text) {
      return fmt::format("its table {} is {}, but {} has {}", TableNameIn(key), text, source,
                         other->second);
    }
  }
  for (const auto& [key, text] : registered) {
    if (key.starts_with(kTablePrefix) && !worker.contains(key))
      return fmt::format("it lacks table {}, which {} has", TableNameIn(key), source);
  }
  return std::nullopt;
}

}  // namespace weir
