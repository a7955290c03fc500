// One word of users' text, in each format.
#pragma once

#include <string>
#include <vector>

namespace weir {

std::string ShellWord(std::string_view word);
std::string ShellWords(const std::vector<std::string>& words);
// For ExecStart.
std::string SystemdWords(const std::vector<std::string>& words);
// For a setting that is not split into words, and has no control characters.
std::string SystemdValue(std::string_view value);
std::string YamlText(const std::string& text);
// A container's command, in which Kubernetes would expand $(NAME).
std::string ContainerWords(const std::vector<std::string>& words);

// A DNS label, and so a name that every format takes. Different names give different ones.
std::string Slug(std::string_view name);

}  // namespace weir
