#include "worker/table/columns.h"

#include <algorithm>
#include <charconv>
#include <unordered_map>

#include "common/base/text.h"

namespace weir {
namespace {

using Use = Columns::Use;

constexpr size_t kMostShown = 8;

std::optional<int64_t> ParseIndex(std::string_view text) {
  int64_t index = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), index);
  return error == std::errc() && end == text.end() ? std::optional(index) : std::nullopt;
}

class Assigner {
 public:
  Assigner(const TableLayout& layout, const Selection& selection)
      : layout_(layout), selection_(selection), taken_(layout.added) {
    columns_.roles.resize(layout.width);
    for (size_t at = 0; at < layout.width; ++at) {
      if (!layout.added[at]) counted_.push_back(at);
    }
  }

  StatusOr<Columns> Assign() {
    const bool by_name = has_header() && !selection_.known_inputs.empty();
    // The job's column keys are written for the training file. In other files, an ignored column or
    // an id column need not exist.
    const bool first = selection_.known_inputs.empty() && !selection_.labels_only;
    for (const std::string& reference : selection_.label_columns) {
      WEIR_ASSIGN(const size_t at, FindLabel(reference));
      if (columns_.roles[at].use == Use::kLabel)
        return Invalid("label_column has {} twice", Quote(reference));
      AssignColumn(at, Use::kLabel);
    }
    for (const std::string& reference : selection_.ignore_columns) {
      if (!first && ParseIndex(reference) && (by_name || selection_.labels_only)) continue;
      const StatusOr<size_t> at = Find("ignore_columns", reference);
      if (at.ok()) taken_[*at] = true;
      if (first) WEIR_TRY(at.status());
    }
    if (!selection_.id_column.empty()) WEIR_TRY(AssignId(first || selection_.needs_id, by_name));

    // Row names are compared between a file of inputs and one of labels.
    if (selection_.id_column.empty() && selection_.keep_ids && !selection_.needs_id)
      columns_.roles[0].id = layout_.indexed;

    if (selection_.labels_only) {
      WEIR_TRY(AssignOwnLabels());
    } else if (by_name) {
      WEIR_TRY(Match(selection_.known_inputs, Use::kInput));
      ListUnknown();
    } else {
      AssignRemaining(Use::kInput);
      if (columns_.inputs == 0) return NoInputs();
    }
    WEIR_TRY(AssignContents(first));
    return std::move(columns_);
  }

 private:
  bool has_header() const { return !layout_.names.empty(); }

  std::vector<size_t> Named(std::string_view name) const {
    std::vector<size_t> exact;
    std::vector<size_t> folded;
    const std::string wanted = FoldName(name);
    for (size_t at = 0; at < layout_.names.size(); ++at) {
      if (layout_.names[at] == name) exact.push_back(at);
      if (exact.empty() && FoldName(layout_.names[at]) == wanted) folded.push_back(at);
    }
    if (exact.empty() && folded.empty() && layout_.indexed && wanted == "index") return {0};
    return exact.empty() ? folded : exact;
  }

  StatusOr<size_t> Find(const char* key, std::string_view reference) const {
    const std::string what = selection_.format.Key(key);
    const bool as_name = reference.starts_with("name:");
    const bool as_index = reference.starts_with("index:");
    if (as_name || as_index) reference.remove_prefix(reference.find(':') + 1);
    const std::vector<size_t> named = as_index ? std::vector<size_t>() : Named(Trim(reference));
    const std::optional<int64_t> index = as_name ? std::nullopt : ParseIndex(reference);
    const int64_t count = std::ssize(counted_);
    if (index && *index >= -count && *index < count) {
      const size_t at = counted_[(*index + count) % count];
      if (named.empty() || named == std::vector{at}) return at;
      return Invalid(
          "{0}: {1} is the name of one column and the index of another; write name:{1} "
          "or index:{1}",
          what, reference);
    }
    if (named.size() == 1) return named[0];
    if (!named.empty())
      return Invalid("{}: {} columns are called {}; give an index", what, named.size(),
                     Quote(reference));
    if (index)
      return Invalid("{}: it has {} columns, counted from 0, so no {}", what, count, *index);
    if (!has_header())
      return Invalid("{}: it has no header, so give an index in place of {}", what,
                     Quote(reference));
    return Invalid("{}: it has no column {}{}", what, Quote(reference), Nearest(reference));
  }

  // An index refers to the first file. If the label has a name there, later files are searched for
  // that name.
  StatusOr<size_t> FindLabel(const std::string& reference) const {
    const std::vector<std::string>& known = selection_.known_labels;
    const bool index = ParseIndex(reference) || reference.starts_with("index:");
    if (index && !selection_.format.from_flags && known.size() == selection_.label_columns.size()) {
      if (const std::vector<size_t> named = Named(known[columns_.labels]); named.size() == 1)
        return named[0];
    }
    return Find("label_column", reference);
  }

  // The end of an error message, for the case that the wrong line was taken as the header.
  std::string HeaderHint() const {
    return fmt::format(" on line {}; if that is not its header, give `{}` or `{}`",
                       layout_.first_line, selection_.format.Key("skip_rows"),
                       selection_.format.Key("delimiter"));
  }

  std::string Nearest(std::string_view name) const {
    std::vector<std::string_view> names;
    for (const std::string& each : layout_.names) {
      if (!each.empty() && each.size() < 100) names.push_back(each);
    }
    name = name.substr(0, 100);
    return NearestWord(name, names) ? Suggest(name, names)
                                    : "; it has " + SomeOf(layout_.names) + HeaderHint();
  }

  Status AssignId(bool required, bool by_name) {
    if (selection_.labels_only && counted_.size() == 1 && ParseIndex(selection_.id_column))
      return OkStatus();
    const StatusOr<size_t> at = Find("id_column", selection_.id_column);
    if (!at.ok()) return required ? at.status() : OkStatus();
    if (!by_name) taken_[*at] = true;  // with names, the model may also have it as an input
    columns_.roles[*at].id = selection_.keep_ids;
    const bool named = has_header() && !layout_.added[*at] && !layout_.names[*at].empty();
    columns_.id_name = named ? layout_.names[*at] : "id";
    id_ = *at;
    return OkStatus();
  }

  Status AssignContents(bool first) {
    const std::vector<uint8_t>& known = selection_.known_text;
    std::vector<uint8_t>& chosen = columns_.chosen_text = known;
    chosen.resize(columns_.inputs);
    for (size_t i = 0; first && known.empty() && i < selection_.text_columns.size(); ++i) {
      WEIR_ASSIGN(const size_t at, Find("text_columns", selection_.text_columns[i]));
      if (columns_.roles[at].use != Use::kInput)
        return Invalid("text_columns has {}, which is no input", Quote(selection_.text_columns[i]));
      chosen[columns_.roles[at].place] = 1;
    }
    for (size_t at = 0; at < layout_.width; ++at) {
      Columns::Role& role = columns_.roles[at];
      if (role.use != Use::kInput) continue;
      if (known.empty()) role.content = layout_.contents[at];
      if (chosen[role.place] != 0) role.content = Content::kText;
    }
    return OkStatus();
  }

  Status AssignOwnLabels() {
    if (columns_.labels > 0) return OkStatus();
    if (has_header() && selection_.known_labels.size() > 1)
      return Match(selection_.known_labels, Use::kLabel);
    AssignRemaining(Use::kLabel);
    return OkStatus();
  }

  void AssignColumn(size_t at, Use use) {
    const bool input = use == Use::kInput;
    taken_[at] = true;
    columns_.roles[at].use = use;
    columns_.roles[at].place = static_cast<uint32_t>((input ? columns_.inputs : columns_.labels)++);
    if (has_header())
      (input ? columns_.input_names : columns_.label_names).push_back(layout_.names[at]);
  }

  void AssignRemaining(Use use) {
    for (size_t at = 0; at < layout_.width; ++at) {
      if (!taken_[at]) AssignColumn(at, use);
    }
  }

  // Finds each of the `known` names among the unassigned columns. Exact matches are made before
  // those of FoldName. Columns that have the same name are taken from left to right.
  Status Match(const std::vector<std::string>& known, Use use) {
    std::vector<size_t> found(known.size(), SIZE_MAX);
    for (const bool fold : {false, true}) {
      if (std::ranges::count(found, SIZE_MAX) == 0) break;
      const auto key = [&](const std::string& name) { return fold ? FoldName(name) : name; };
      std::unordered_map<std::string, std::vector<size_t>> free;
      for (size_t at = layout_.width; at-- > 0;) {
        if (!taken_[at]) free[key(layout_.names[at])].push_back(at);
      }
      for (size_t i = 0; i < known.size(); ++i) {
        const auto entry = found[i] == SIZE_MAX ? free.find(key(known[i])) : free.end();
        if (entry == free.end() || entry->second.empty()) continue;
        taken_[found[i] = entry->second.back()] = true;
        entry->second.pop_back();
      }
      for (const std::string& name : known) {
        const auto entry = free.find(key(name));
        if (!fold && entry != free.end() && !entry->second.empty())
          return Invalid("it has the column {} more often than the model", Quote(name));
      }
    }
    std::vector<std::string> lacking;
    for (size_t i = 0; i < known.size(); ++i) {
      found[i] == SIZE_MAX ? lacking.push_back(known[i]) : AssignColumn(found[i], use);
    }
    if (lacking.empty()) return OkStatus();
    if (lacking.size() == known.size())
      return Invalid("it has none of the model's columns, but {}{}", SomeOf(layout_.names),
                     HeaderHint());
    return Invalid("it lacks {} of the model's {} columns: {}", lacking.size(), known.size(),
                   SomeOf(lacking));
  }

  void ListUnknown() {
    for (const std::string& label : selection_.known_labels) {
      for (const size_t at : Named(label)) taken_[at] = true;
    }
    for (size_t at = 0; at < layout_.width; ++at) {
      if (!taken_[at] && at != id_) columns_.unknown.push_back(layout_.names[at]);
    }
  }

  Status NoInputs() const {
    if (layout_.width > 1) return Invalid("no column is left for the inputs");
    return Invalid("it has one column, so none for the inputs; if it has more, give `{}`",
                   selection_.format.Key("delimiter"));
  }

  const TableLayout& layout_;
  const Selection& selection_;
  std::vector<size_t> counted_;  // the columns that an index can refer to
  std::vector<bool> taken_;
  size_t id_ = SIZE_MAX;
  Columns columns_;
};

}  // namespace

StatusOr<Columns> AssignColumns(const TableLayout& layout, const Selection& selection) {
  return Assigner(layout, selection).Assign();
}

std::string SomeOf(const std::vector<std::string>& names) {
  std::vector<std::string> shown;
  for (size_t i = 0; i < std::min(names.size(), kMostShown); ++i) shown.push_back(Quote(names[i]));
  if (names.size() == shown.size()) return Join(shown);
  return fmt::format("{} and {} more", Join(shown),
                     HumanCount(static_cast<double>(names.size() - shown.size())));
}

}  // namespace weir
