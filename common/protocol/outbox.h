#pragma once

#include <string>
#include <vector>

#include "common/protocol/messages.h"

namespace weir {

// What a part of a node wants done. An End or a Lost is the last message to its peer.
struct Outbox {
  struct Note {
    bool warning;
    std::string text;
  };

  void Send(PeerId peer, Message message) { messages.push_back({peer, std::move(message)}); }
  void Cut(PeerId peer, std::string reason) { Send(peer, Lost{std::move(reason)}); }
  void Tell(std::string text) { notes.push_back({false, std::move(text)}); }
  void Warn(std::string text) { notes.push_back({true, std::move(text)}); }

  std::vector<Envelope> messages;
  std::vector<Note> notes;
  std::vector<std::string> history;  // lines of history.jsonl
};

}  // namespace weir
