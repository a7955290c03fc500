// Usage: record_frames FOLDER
//
// Writes the frames of each recorded job to FOLDER/NAME.txt, one line for each: the sender and the
// link, then the frame in base64. Also writes the wire contract to FOLDER/weir.descriptor.
#include <absl/strings/escaping.h>
#include <google/protobuf/descriptor.pb.h>

#include <fstream>

#include "tests/release/recorded_jobs.h"

int main(int count, char** words) try {
  if (count != 2) return 2;
  const std::string folder = words[1];
  for (const weir::recorded::RecordedJob& job : weir::recorded::RecordedJobs()) {
    std::ofstream file(folder + "/" + job.name + ".txt");
    file.exceptions(std::ios::failbit);
    weir::recorded::Run(job, [&](const std::string& route, const weir::Message& message) {
      file << route << ' '
           << absl::Base64Escape(weir::recorded::ToFrame(message).SerializeAsString()) << '\n';
    });
  }
  google::protobuf::FileDescriptorProto contract;
  weir::v1::Frame::descriptor()->file()->CopyTo(&contract);
  std::ofstream file(folder + "/weir.descriptor", std::ios::binary);
  return contract.SerializeToOstream(&file) ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "record_frames: %s\n", error.what());
  return 1;
}
