# Flags for all of Weir's own C++.
add_library(weir_flags INTERFACE)
target_include_directories(weir_flags INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_options(weir_flags INTERFACE $<$<COMPILE_LANGUAGE:CXX>:
  -Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${WEIR_WERROR}>:-Werror>
  # GCC 12 reports overlaps that cannot happen in std::string concatenation (its bug 105329).
  $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>
  # In a unity build, GCC takes every source for a header.
  $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>
  # Stored values must not depend on whether the compiler fuses a multiply and an add.
  -ffp-contract=off -fno-semantic-interposition>)
target_link_options(weir_flags INTERFACE $<HOST_LINK:LINKER:--as-needed>)

# weir_library(NAME SOURCES files... USES targets...) makes the static library weir_NAME.
function(weir_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES" ${ARGN})
  add_library(weir_${name} STATIC ${ARG_SOURCES})
  target_link_libraries(weir_${name} PUBLIC weir_flags ${ARG_USES})
endfunction()

# For targets that only start, configure or describe a job. Their speed does not matter, and with
# little optimisation they compile about 40% sooner.
function(weir_barely_optimise)
  foreach(target IN LISTS ARGN)
    target_compile_options(${target} PRIVATE -Og)
  endforeach()
endfunction()

# Keeps these sources out of the unity build. Sources with flags of their own need that, and so do
# Highway's, which include themselves once for each instruction set.
function(weir_compile_alone)
  set_source_files_properties(${ARGN} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

# weir_embed(TARGET FUNCTION FOLDER files...) defines `std::string_view FUNCTION(std::string_view)`,
# which gives a file's text by its path below FOLDER.
function(weir_embed target function folder)
  set(cases "")
  foreach(file IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH file OUTPUT_VARIABLE path)
    cmake_path(RELATIVE_PATH file BASE_DIRECTORY ${folder} OUTPUT_VARIABLE name)
    file(READ ${path} text)
    string(APPEND cases "  if (name == \"${name}\") return R\"embedded(${text})embedded\";\n")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  endforeach()
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${function}.cc)
  file(WRITE ${source}.new "#include <cstdlib>\n#include <string_view>\nnamespace weir {\n"
    "std::string_view ${function}(std::string_view name) {\n${cases}  std::abort();\n}\n}\n")
  file(COPY_FILE ${source}.new ${source} ONLY_IF_DIFFERENT)
  target_sources(${target} PRIVATE ${source})
endfunction()
