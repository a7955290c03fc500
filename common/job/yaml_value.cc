#include "common/job/yaml_value.h"

#include <absl/strings/ascii.h>
#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>

#include "common/base/text.h"

namespace weir {
namespace {

// Parses all of `text` as one number.
template <typename T>
std::optional<T> ParseWhole(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  T value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return value;
}

// Returns a copy of `node` that has `value` at `path`. The nodes along the path are rebuilt instead
// of changed, because a YAML alias elsewhere in the document may share them.
StatusOr<YAML::Node> WithValue(const YAML::Node& node, std::string_view path,
                               const YAML::Node& value) {
  const size_t dot = path.find('.');
  const std::string key(path.substr(0, dot));
  const auto replace = [&](const YAML::Node& old) -> StatusOr<YAML::Node> {
    if (dot == std::string_view::npos) return value;
    return WithValue(old, path.substr(dot + 1), value);
  };
  if (key.empty()) return Invalid("the key path has an empty part");
  if (node.IsScalar())
    return Invalid("'{}' is a single value, with no key '{}'", node.Scalar(), key);

  if (node.IsSequence()) {
    const std::optional<size_t> index = ParseWhole<size_t>(key);
    if (!index || *index >= node.size()) {
      return Invalid("'{}' is no position in a list of {}, counted from 0", key, node.size());
    }
    WEIR_ASSIGN(const YAML::Node item, replace(node[*index]));
    YAML::Node list(YAML::NodeType::Sequence);
    for (size_t i = 0; i < node.size(); ++i) list.push_back(i == *index ? item : node[i]);
    return list;
  }
  YAML::Node mapping(YAML::NodeType::Map);
  YAML::Node old;
  for (const auto& entry : node) {
    if (entry.first.Scalar() == key) {
      old.reset(entry.second);
    } else {
      mapping.force_insert(entry.first, entry.second);
    }
  }
  WEIR_ASSIGN(const YAML::Node item, replace(old));
  mapping.force_insert(key, item);
  return mapping;
}

// A key without a value means the same as no key, except in a list, where it may name a layer. A
// section at the top stays even if it is empty.
YAML::Node WithoutNulls(const YAML::Node& node, int depth) {
  if (!node.IsMap()) return node;
  YAML::Node kept(YAML::NodeType::Map);
  kept.SetStyle(node.Style());
  for (const auto& entry : node) {
    const YAML::Node value = WithoutNulls(entry.second, depth + 1);
    if (!value.IsNull() && (depth == 0 || !value.IsMap() || value.size() > 0))
      kept.force_insert(entry.first, value);
  }
  return kept;
}

// Returns a hint for common mistakes that the parser's own message does not explain.
const char* Hint(const std::string& text) {
  if (text.find("\n\t") != std::string::npos) return " (YAML is indented with spaces, not tabs)";
  if (text.find("\xc2\xa0") != std::string::npos)
    return " (the file has a no-break space; retype it)";
  return text.find("```") != std::string::npos ? " (remove the ``` lines)" : "";
}

StatusOr<YAML::Node> LoadOne(std::string text, const std::string& file) {
  // YAML allows lines that end in a lone CR, but yaml-cpp does not accept them.
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  try {
    std::vector<YAML::Node> documents = YAML::LoadAll(text);
    std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
    if (documents.size() > 1) {
      return Invalid("{}:{}: a second YAML document begins; a job is one", file,
                     documents[1].Mark().line + 1);
    }
    return documents.empty() ? YAML::Node() : documents[0];
  } catch (const YAML::DeepRecursion& error) {
    return Invalid("{}:{}: the YAML is nested too deeply, at least {} levels", file,
                   error.mark.line + 1, error.depth());
  } catch (const YAML::Exception& error) {
    return Invalid("{}:{}: not valid YAML: {}{}", file, error.mark.line + 1, error.msg, Hint(text));
  }
}

}  // namespace

struct YamlValue::Document {
  std::string file;
  std::vector<std::string> overridden;
  Status status;
};

StatusOr<YamlValue> YamlValue::Parse(const std::string& text, const std::string& file,
                                     const std::vector<std::string>& overrides) {
  auto document = std::make_shared<Document>();
  document->file = file;
  WEIR_ASSIGN(YAML::Node root, LoadOne(text, file));
  if (root.IsNull()) return Invalid("{}: the file is empty", file);
  for (const std::string& assignment : overrides) {
    const size_t equals = assignment.find('=');
    if (equals == std::string::npos) return Invalid("--set {}: expected KEY=VALUE", assignment);
    const std::string path = assignment.substr(0, equals);
    WEIR_ASSIGN(const YAML::Node value, LoadOne(assignment.substr(equals + 1), "--set " + path));
    const StatusOr<YAML::Node> changed = WithValue(root, path, value);
    WEIR_TRY(Within("--set " + path, changed.status()));
    root.reset(*changed);
    document->overridden.push_back(path);
  }
  return YamlValue(std::move(document), root, "", 0);
}

YamlValue::YamlValue(std::shared_ptr<Document> document, const YAML::Node& node, std::string path,
                     int line)
    : document_(std::move(document)),
      node_(std::make_shared<YAML::Node>(node)),
      path_(std::move(path)),
      line_(line) {}

Status YamlValue::status() const { return document_->status; }

void YamlValue::Fail(const std::string& cause) const {
  std::string place = document_->file;
  if (line_ > 0) place += fmt::format(":{}", line_);
  if (!path_.empty()) place += ": " + path_;
  // A key that exists only as a middle part of an override's path has no line in the file, so the
  // message names the override.
  const bool made_by_override =
      line_ == 0 && std::ranges::any_of(document_->overridden, [&](const std::string& path) {
        return path.starts_with(path_ + ".");
      });
  if (overridden() || made_by_override) place = "--set " + path_;
  document_->status.Update(Invalid("{}: {}", place, cause));
}

void YamlValue::Expected(const std::string& what) const {
  std::string found = is_list() ? "a list" : "a mapping";
  if (node_->IsScalar()) found = fmt::format("'{}'", node_->Scalar().substr(0, 60));
  Fail(fmt::format("expected {}, found {}", what, found));
}

bool YamlValue::present() const { return !node_->IsNull(); }
bool YamlValue::is_mapping() const { return node_->IsMap(); }
bool YamlValue::is_list() const { return node_->IsSequence(); }

bool YamlValue::is_flag() const {
  bool unused = false;
  return YAML::convert<bool>::decode(*node_, unused);
}

std::string YamlValue::Dump() const { return YAML::Dump(WithoutNulls(*node_, 0)) + "\n"; }

bool YamlValue::overridden() const {
  return std::ranges::any_of(document_->overridden, [&](const std::string& path) {
    return path_ == path || path_.starts_with(path + ".");
  });
}

std::string YamlValue::PathTo(const std::string& key) const {
  return path_.empty() ? key : path_ + "." + key;
}

void YamlValue::AllowKeys(std::initializer_list<std::string_view> keys) const {
  if (!present()) return;
  if (!is_mapping()) return Expected(fmt::format("a mapping such as {{{}: ...}}", *keys.begin()));
  std::set<std::string> seen;
  for (const auto& entry : *node_) {
    const std::string& key = entry.first.Scalar();
    const YamlValue value(document_, entry.second, PathTo(key), entry.first.Mark().line + 1);
    if (std::ranges::find(keys, key) == keys.end()) {
      const bool has_colon = key.find(':') != std::string::npos;
      value.Fail("unknown key" + (has_colon ? "; YAML needs a space after a colon"
                                            : Suggest(key, {keys.begin(), keys.end()})));
    }
    if (!seen.insert(key).second) value.Fail("the key appears twice");
  }
}

std::vector<std::string> YamlValue::Keys() const {
  std::vector<std::string> keys;
  if (!is_mapping()) return keys;
  for (const auto& entry : *node_) keys.push_back(entry.first.Scalar());
  return keys;
}

YamlValue YamlValue::operator[](const std::string& key) const {
  if (is_mapping()) {
    for (const auto& entry : *node_) {
      if (entry.first.Scalar() != key) continue;
      return {document_, entry.second, PathTo(key), entry.first.Mark().line + 1};
    }
  }
  return {document_, YAML::Node(), PathTo(key), line_};
}

std::vector<YamlValue> YamlValue::Items() const {
  std::vector<YamlValue> items;
  if (present() && !is_list()) Expected("a list");
  if (!is_list()) return items;
  for (const auto& item : *node_) {
    items.push_back({document_, item, PathTo(std::to_string(items.size())), item.Mark().line + 1});
  }
  return items;
}

YamlValue YamlValue::Required() const {
  if (!present()) Fail("missing; it has no default");
  return *this;
}

std::string YamlValue::Text(const std::string& fallback) const {
  if (node_->IsScalar() && !node_->Scalar().empty()) return node_->Scalar();
  if (present()) Expected("some text");
  return fallback;
}

bool YamlValue::Flag(bool fallback) const {
  if (present() && !YAML::convert<bool>::decode(*node_, fallback)) Expected("true or false");
  return fallback;
}

int64_t YamlValue::Integer(int64_t fallback, int64_t least, int64_t most) const {
  if (!present()) return fallback;
  std::optional<int64_t> value = ParseWhole<int64_t>(node_->Scalar());
  if (const std::optional<double> real = ParseWhole<double>(node_->Scalar());
      !value && real && *real == std::floor(*real) && std::abs(*real) < 0x1p53) {
    value = static_cast<int64_t>(*real);
  }
  if (value && *value >= least && *value <= most) return *value;
  Expected(fmt::format("a whole number from {} to {}", least, most));
  return least;
}

bool YamlValue::Is(std::string_view word) const { return present() && node_->Scalar() == word; }

double YamlValue::Number(double fallback, const Range& range) const {
  if (!present()) return fallback;
  const std::optional<double> value = ParseWhole<double>(node_->Scalar());
  if (value && *value >= range.least && *value <= range.most) return *value;
  Expected(range.wording);
  return fallback;
}

double YamlValue::Seconds(double fallback) const {
  if (!present()) return fallback;
  absl::Duration duration;
  if (absl::ParseDuration(node_->Scalar(), &duration) && duration >= absl::Seconds(1) &&
      duration != absl::InfiniteDuration()) {
    return absl::ToDoubleSeconds(duration);
  }
  Expected("a duration of at least a second, with its unit, such as 30s, 5m or 1h");
  return fallback;
}

int64_t YamlValue::Bytes(int64_t fallback) const {
  if (!present()) return fallback;
  const std::map<std::string, double> units = {{"mb", 1e6},     {"gb", 1e9},     {"tb", 1e12},
                                               {"m", 1e6},      {"g", 1e9},      {"t", 1e12},
                                               {"mi", 0x1p20},  {"gi", 0x1p30},  {"ti", 0x1p40},
                                               {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}};
  const std::string text = absl::AsciiStrToLower(node_->Scalar());
  const size_t end = std::min(text.find_first_not_of("0123456789."), text.size());
  const auto unit = units.find(std::string(absl::StripAsciiWhitespace(text.substr(end))));
  const double bytes =
      unit == units.end() ? 0 : unit->second * ParseWhole<double>(text.substr(0, end)).value_or(0);
  if (bytes >= 1e6 && bytes <= 1e18) return static_cast<int64_t>(bytes);
  Expected("a size of at least 1MB, with its unit, such as 500MB, 16GB or 8GiB");
  return fallback;
}

std::optional<size_t> YamlValue::IndexIn(std::span<const std::string_view> names) const {
  if (!present()) return std::nullopt;
  const std::string word = Text();
  const auto found = std::ranges::find(names, word);
  if (found != names.end()) return found - names.begin();
  Fail(fmt::format("unknown value '{}'{}", word, ListChoices(names)));
  return std::nullopt;
}

}  // namespace weir
