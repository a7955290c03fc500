#include "common/protocol/bundles.h"

#include <utility>

namespace weir {
namespace {

// The parts travel in one frame. This many stay within its limit, even with a script's state in
// each.
constexpr size_t kMostParts = 128;

bool IsSameMembership(const Message& one, const Message& other) {
  const auto* first = std::get_if<Membership>(&one);
  const auto* second = std::get_if<Membership>(&other);
  return first != nullptr && second != nullptr && first->version == second->version;
}

}  // namespace

void BundleWriter::Add(uint64_t link, Message message) {
  if (const auto* test = std::get_if<LinkTest>(&message); test != nullptr && !test->passed) {
    if (open_links_.contains(link)) Close();
    if (tests_.parts.empty()) tests_.parts.push_back({{}, LinkTest()});
    return tests_.parts[0].links.push_back(link);
  }
  Payload* const member = PayloadOf(message);
  const Payload payload = member != nullptr ? std::exchange(*member, nullptr) : nullptr;
  const bool has_payload = !Bytes(payload).empty();
  const bool is_new = has_payload && payload != last_payload_;
  if ((is_new && open_has_payload_) || open_.parts.size() == kMostParts) Close();
  if (is_new) open_.payload = last_payload_ = payload;
  open_has_payload_ = open_has_payload_ || has_payload;
  open_links_.insert(link);
  if (!open_.parts.empty() && IsSameMembership(open_.parts.back().message, message))
    return open_.parts.back().links.push_back(link);
  open_.parts.push_back({{link}, std::move(message), has_payload});
}

void BundleWriter::Close() {
  for (Bundle* bundle : {&tests_, &open_}) {
    if (!bundle->parts.empty()) closed_.push_back(std::exchange(*bundle, {}));
  }
  open_links_.clear();
  open_has_payload_ = false;
}

std::vector<Bundle> BundleWriter::Take() {
  Close();
  return std::exchange(closed_, {});
}

std::vector<Envelope> BundleReader::Unpack(const Bundle& bundle) {
  if (!bundle.summed && !Bytes(bundle.payload).empty()) last_payload_ = bundle.payload;
  std::vector<Envelope> envelopes;
  envelopes.reserve(bundle.parts.size());
  for (const BundlePart& part : bundle.parts) {
    for (const uint64_t link : part.links) {
      Envelope& envelope = envelopes.emplace_back(Envelope{link, part.message});
      if (Payload* payload = part.has_payload ? PayloadOf(envelope.message) : nullptr)
        *payload = last_payload_;
    }
  }
  return envelopes;
}

}  // namespace weir
