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

// The numbers that a key accepts, and how a message says so.
struct Range {
  double least;
  double most;
  const char* wording;
};

// One place in a document, which may hold nothing. A reader that fails records the document's
// first error and returns a harmless value, so callers read straight through and ask status() once.
class YamlValue {
 public:
  // `overrides` are "key.path=VALUE", applied in order.
  static StatusOr<YamlValue> Parse(const std::string& text, const std::string& file,
                                   const std::vector<std::string>& overrides);

  Status status() const;
  void Fail(const std::string& cause) const;
  const std::string& path() const { return path_; }

  bool present() const;     // null counts as absent
  bool overridden() const;  // set on the command line
  bool is_mapping() const;
  bool is_list() const;
  bool is_flag() const;
  // As YAML, without the comments.
  std::string Dump() const;
  bool Is(std::string_view word) const;

  // Fails unless this is absent, or a mapping with no other keys and none twice.
  void AllowKeys(std::initializer_list<std::string_view> keys) const;
  std::vector<std::string> Keys() const;
  YamlValue operator[](const std::string& key) const;
  std::vector<YamlValue> Items() const;

  // Fails if this is absent.
  YamlValue Required() const;

  // Each returns `fallback` if this is absent.
  std::string Text(const std::string& fallback = "") const;
  bool Flag(bool fallback) const;
  int64_t Integer(int64_t fallback, int64_t least, int64_t most) const;
  double Number(double fallback, const Range& range) const;
  double Seconds(double fallback) const;

  template <typename E>
  E Choice(E fallback) const {
    const std::optional<size_t> index = IndexIn(Names(E{}));
    return index ? static_cast<E>(*index) : fallback;
  }
  std::optional<size_t> IndexIn(std::span<const std::string_view> names) const;

 private:
  struct Document;
  YamlValue(std::shared_ptr<Document> document, const YAML::Node& node, std::string path, int line);
  std::string PathTo(const std::string& key) const;
  void Expected(const std::string& what) const;

  std::shared_ptr<Document> document_;
  std::shared_ptr<const YAML::Node> node_;
  std::string path_;
  int line_;  // from 1; an absent value has its parent's; 0 is unknown
};

}  // namespace weir
