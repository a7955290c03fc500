// Checks that two daemons can run one job together, and finds the features that they may use.
//
// A message, enum value or payload form that belongs to a feature may be sent on a link only if
// that feature is among the link's CommonFeatures. One that all workers must understand, such as a
// form of the updates or a field of Membership, needs a feature that the job requires.
#pragma once

#include "common/protocol/session_messages.h"

namespace weir {

// A Hello with this protocol version, and the settings and features of `job`.
Hello HelloFor(const Job& job);

// The called daemon refuses a caller that fails either of these two checks. `own` is the Hello that
// it would send itself, and `owner` is its name in the reason.
//
// Fails if the protocol versions differ, or if one side lacks a feature that the other requires.
Status CheckSupport(const Hello& caller, const Hello& own, const char* owner = "the server");
// Describes the first setting or required feature in which the two jobs differ.
std::optional<std::string> FirstDifference(const Hello& caller, const Hello& own,
                                           const char* owner = "the server");

// For the caller. A released server ignores features and accepts the call, so the caller must check
// that its answer lists the required ones.
Status CheckAnswer(const FeatureSpec& own, const Features& answered, const std::string& server);

Features CommonFeatures(const Features& one, const Features& other);

}  // namespace weir
