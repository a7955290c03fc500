// Reads the `data` section of a job file.
#include <algorithm>
#include <functional>

#include "common/base/encoding.h"
#include "common/job/sections.h"

namespace weir {
namespace {

// Reads a value that is either one column or a list of columns.
std::vector<std::string> ReadColumns(const YamlValue& value) {
  std::vector<std::string> columns;
  for (const YamlValue& item : value.is_list() ? value.Items() : std::vector{value}) {
    if (item.present()) columns.push_back(ToUtf8(item.Text()));
  }
  return columns;
}

char ReadCharacter(const YamlValue& value, StatusOr<char> (*parse)(std::string_view)) {
  if (!value.present()) return 0;
  const StatusOr<char> character = parse(value.Text());
  if (!character.ok()) value.Fail(Reason(character.status()));
  return character.value_or(0);
}

// `key` looks a key up for one data set: first in its own section, and then directly under `data`.
TableFormat ReadFormat(const std::function<YamlValue(const char*)>& key) {
  TableFormat format{.delimiter = ReadCharacter(key("delimiter"), ParseDelimiter),
                     .decimal = ReadCharacter(key("decimal"), ParseDecimal),
                     .encoding = key("encoding").Text()};
  if (key("header").present()) format.header = key("header").Flag(true);
  if (key("skip_rows").present()) format.skip_rows = key("skip_rows").Integer(0, 0, 1'000'000);
  if (const Status known = Recoder::Open(format.encoding).status();
      !format.encoding.empty() && !known.ok())
    key("encoding").Fail(Reason(known));
  return format;
}

// Reads the data set `name`. Label and column settings that it does not give are taken from
// `train`.
DataFiles ReadFiles(const YamlValue& data, const char* name, const DataFiles& train,
                    const std::filesystem::path& job_folder) {
  const YamlValue section = data[name].Required();
  section.AllowKeys({"inputs", "labels", "label_column", "ignore_columns", "text_columns",
                     "id_column", "delimiter", "decimal", "header", "skip_rows", "encoding"});
  const auto key = [&](const char* wanted) {
    return section[wanted].present() ? section[wanted] : data[wanted];
  };
  DataFiles files = train;
  files.inputs = ReadPath(section["inputs"].Required(), job_folder);
  files.format = ReadFormat(key);
  const YamlValue labels = section["labels"];
  if (labels.present() || key("label_column").present() || !train.labels.empty()) {
    files.reconstructs = labels.Is("inputs");
    files.labels = files.reconstructs ? "" : ReadPath(labels, job_folder);
    files.label_columns = ReadColumns(key("label_column"));
  }
  if (key("ignore_columns").present()) files.ignore_columns = ReadColumns(key("ignore_columns"));
  if (train.inputs.empty()) files.text_columns = ReadColumns(key("text_columns"));
  if (key("id_column").present()) files.id_column = ToUtf8(key("id_column").Text());
  if (!files.labelled()) labels.Fail("missing; give a file, `inputs`, or a table's label_column");
  if (files.reconstructs && !files.label_columns.empty())
    key("label_column").Fail("with `labels: inputs`, list it in ignore_columns instead");
  if (!train.inputs.empty() && files.reconstructs != train.reconstructs)
    labels.Fail("`labels: inputs` has to hold for all of the data or for none");
  return files;
}

}  // namespace

// A job file that was saved as Windows-1252 may refer to a file whose name is UTF-8, so the path is
// converted if it does not exist as written.
std::string ReadPath(const YamlValue& value, const std::filesystem::path& job_folder) {
  const std::string written = value.Text();
  if (written.empty()) return "";
  const std::filesystem::path folder = value.overridden() ? "" : job_folder;
  std::error_code unused;
  return folder / (std::filesystem::exists(folder / written, unused) ? written : ToUtf8(written));
}

std::string TableFormat::Key(std::string name, std::string_view value) const {
  if (from_flags) std::ranges::replace(name, '_', '-');
  name.insert(0, from_flags ? "--" : "data.");
  return value.empty() ? name : fmt::format("{}{} {}", name, from_flags ? "" : ":", value);
}

StatusOr<char> ParseDelimiter(std::string_view text) {
  for (const auto& [name, character] :
       {std::pair("comma", ','), std::pair("semicolon", ';'), std::pair("tab", '\t'),
        std::pair("\\t", '\t'), std::pair("space", ' ')}) {
    if (text == name) return character;
  }
  if (text.size() == 1 && std::string_view(",;\t |:").find(text[0]) != std::string_view::npos)
    return text[0];
  return Invalid("expected comma, semicolon, tab, space, '|' or ':', found '{}'", text);
}

StatusOr<char> ParseDecimal(std::string_view text) {
  if (text == "point" || text == ".") return '.';
  if (text == "comma" || text == ",") return ',';
  return Invalid("expected point or comma, found '{}'", text);
}

void ReadData(const YamlValue& section, const std::filesystem::path& job_folder, Job& job) {
  section.Required().AllowKeys({"train", "test", "validation", "validation_split", "normalize",
                                "missing", "cache", "label_column", "ignore_columns",
                                "text_columns", "id_column", "delimiter", "decimal", "header",
                                "skip_rows", "encoding"});
  DataSpec& data = job.data;
  data.train = ReadFiles(section, "train", {}, job_folder);
  if (section["test"].present()) data.test = ReadFiles(section, "test", data.train, job_folder);
  if (section["validation"].present())
    data.validation = ReadFiles(section, "validation", data.train, job_folder);
  const YamlValue split = section["validation_split"];
  data.validation_split = split.Number(0, kFraction);
  if (data.validation && data.validation_split > 0)
    split.Fail("give either validation or validation_split, not both");
  if (data.train.reconstructs && job.model.loss != Loss::kMeanSquaredError)
    section["train"]["labels"].Fail("an autoencoder needs `model.loss: mse`");
  data.normalize = section["normalize"].Choice(data.normalize);
  if (!job.init_from.empty()) NoteIgnored(section, {"normalize"}, "model.init_from", job);
  data.missing = section["missing"].Choice(data.missing);
  if (const YamlValue cache = section["cache"]; cache.is_flag()) {
    data.cache.enabled = cache.Flag(true);
  } else {
    data.cache.folder = ReadPath(cache, job_folder);
  }
}

}  // namespace weir
