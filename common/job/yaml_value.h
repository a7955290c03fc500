// Typed reading of a YAML document, with messages that name the file, line and key.
#pragma once

#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/names.h"
#include "common/base/status.h"

namespace YAML {  // NOLINT(readability-identifier-naming)
class Node;
}

namespace weir {

// The inclusive range of numbers that a key accepts, and its description for error messages.
struct Range {
  double least;
  double most;
  const char* wording;
};

// The value at one key path of a document. The value may be absent. A method that fails records the
// failure in the document, which keeps only the first, and returns a harmless value. Callers
// therefore read all their keys without checks and call status() once at the end.
class YamlValue {
 public:
  // Returns the document's root. `overrides` are "key.path=VALUE" and are applied in order. `file`
  // names the document in messages.
  static StatusOr<YamlValue> Parse(const std::string& text, const std::string& file,
                                   const std::vector<std::string>& overrides);

  // Returns the first failure that any value of this document has recorded.
  Status status() const;
  // Records a bad-input failure with this value's file, line and key.
  void Fail(const std::string& cause) const;
  const std::string& path() const { return path_; }

  bool present() const;     // null counts as absent
  bool overridden() const;  // true if the value was set on the command line
  bool is_mapping() const;
  bool is_list() const;
  bool is_flag() const;
  // Returns the value as YAML text, without the comments.
  std::string Dump() const;
  bool Is(std::string_view word) const;

  // Fails unless the value is absent or is a mapping that has only these keys, each at most once.
  void AllowKeys(std::initializer_list<std::string_view> keys) const;
  std::vector<std::string> Keys() const;
  YamlValue operator[](const std::string& key) const;
  std::vector<YamlValue> Items() const;

  // Returns this value, and fails if it is absent.
  YamlValue Required() const;

  // These methods and Choice return `fallback` if the value is absent. They fail if it has the
  // wrong type or is out of range.
  std::string Text(const std::string& fallback = "") const;
  bool Flag(bool fallback) const;
  int64_t Integer(int64_t fallback, int64_t least, int64_t most) const;
  double Number(double fallback, const Range& range) const;
  double Seconds(double fallback) const;
  int64_t Bytes(int64_t fallback) const;

  template <typename E>
  E Choice(E fallback) const {
    const std::optional<size_t> index = IndexIn(Names(E{}));
    return index ? static_cast<E>(*index) : fallback;
  }
  // Returns the value's index in `names`, or nothing if it is absent. Fails for any other word.
  std::optional<size_t> IndexIn(std::span<const std::string_view> names) const;

 private:
  struct Document;
  YamlValue(std::shared_ptr<Document> document, const YAML::Node& node, std::string path, int line);
  std::string PathTo(const std::string& key) const;
  void Expected(const std::string& what) const;

  std::shared_ptr<Document> document_;
  std::shared_ptr<const YAML::Node> node_;
  std::string path_;
  int line_;  // counted from 1, or 0 if unknown; an absent value has its parent's line
};

}  // namespace weir
