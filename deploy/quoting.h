// Quotes arbitrary text so that each file format reads it back unchanged.
#pragma once

#include <string>
#include <vector>

namespace weir {

std::string ShellWord(std::string_view word);
std::string ShellWords(const std::vector<std::string>& words);
// Quotes a command line for systemd's ExecStart.
std::string SystemdWords(const std::vector<std::string>& words);
// Escapes the value of a systemd setting that is not split into words. The value must have no
// control characters.
std::string SystemdValue(std::string_view value);
std::string YamlText(const std::string& text);
// Writes a container's command as a YAML list. It escapes $, because Kubernetes expands $(NAME).
std::string ContainerWords(const std::vector<std::string>& words);

// Turns a name into a DNS label, which every format accepts. If the name has to change, a 24-bit
// hash of it is appended, so different names almost always give different labels.
std::string Slug(std::string_view name);

}  // namespace weir
