// Catch2, version 2 or 3.
#pragma once

#include <cstdio>

#if __has_include(<catch2/catch_all.hpp>)
#include <catch2/catch_all.hpp>
#else
#include <catch2/catch.hpp>
#endif

namespace weir {

// Runs the test cases that the command line selects, and returns the exit status.
int RunTests(int count, char** words);

}  // namespace weir

// Ends a test case that this machine cannot run. CTest then lists the whole group as skipped, so
// give such cases a group of their own.
#define SKIP_UNLESS(condition, reason)    \
  if (!(condition)) {                     \
    std::printf("SKIPPED: %s\n", reason); \
    SUCCEED();                            \
    return;                               \
  }
