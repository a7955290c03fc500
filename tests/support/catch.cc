// Catch2's implementation takes long to compile, so all test programs share this one copy.
#define CATCH_CONFIG_RUNNER

#include "tests/support/catch.h"

namespace weir {

int RunTests(int count, char** words) { return Catch::Session().run(count, words); }

}  // namespace weir
