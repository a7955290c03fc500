#pragma once

#include <string>
#include <vector>

#include "common/protocol/messages.h"

namespace weir {

// The output of a state machine that does no I/O itself. Its owner takes the contents, and sends,
// logs and writes them in order. An End or a Lost is the last message to its peer.
struct Outbox {
  // A line for the log.
  struct Note {
    bool warning;
    std::string text;
    Cause cause = Cause::kOther;
  };
  // A line for history.jsonl.
  struct Event {
    std::string name;  // one of those in docs/outputs.md
    std::string line;
  };

  void Send(PeerId peer, Message message) { messages.push_back({peer, std::move(message)}); }
  void Cut(PeerId peer, std::string reason) { Send(peer, Lost{std::move(reason)}); }
  void Tell(std::string text) { notes.push_back({false, std::move(text)}); }
  void Warn(std::string text, Cause cause = Cause::kOther) {
    notes.push_back({true, std::move(text), cause});
  }

  std::vector<Envelope> messages;
  std::vector<Note> notes;
  std::vector<Event> history;
};

}  // namespace weir
