#pragma once

#include "common/base/time.h"
#include "common/job/load.h"
#include "selftest/servers.h"
#include "tests/support/fixtures.h"
#include "worker/client/script.h"

namespace weir {

// Runs a job of one script with one tensor on `device`. Returns the tensor after each step, and
// then the job's final weights. Each step adds random numbers to the tensor, on the device's
// stream.
inline std::vector<std::vector<float>> RunLoneScript(Device& device, const std::string& settings) {
  constexpr int64_t kSize = 9001;
  const Job job = Must(ParseJob("cluster: {servers: 2}", "lone.yaml", {settings}));
  const Manifest manifest{.tensors = {{"w", {kSize}}}, .metadata = {{"format", "pt"}}};
  OnDevice tensor(device, RandomFloats(kSize, 1));
  const auto client =
      Must(Client::Create(job, manifest, 1, {"lone"}, device, nullptr, std::array{tensor.get()}));
  Servers servers(job);
  Script script(*client);
  double now = 0;
  const auto await = [&] {
    for (const double end = now + 10; !Must(script.Advance(now)); now += 0.01) {
      if (now > end) throw std::runtime_error("the script hangs");
      std::vector<Servers::Reply> replies = servers.Tick(now);
      for (const Envelope& envelope : client->TakeOutbox())
        std::ranges::move(servers.Deliver(0, envelope, now), std::back_inserter(replies));
      for (const Servers::Reply& reply : replies) Must(client->Handle(reply.envelope, now));
    }
  };
  std::vector<std::vector<float>> seen;
  await();
  for (uint64_t step = 0; step < 6; ++step) {
    const Delta move{.values = RandomFloats(kSize, 2 + step)};
    const Addition addition{tensor.get(), &move, 1};
    device.delta_kernels().Apply({&addition, 1}, device.stream());
    script.Step({ScriptMove::Kind::kTaken});
    await();
    seen.push_back(tensor.Read());
  }
  script.Close();
  await();
  Must(client->replica().ResetLocalWeights());
  seen.push_back(tensor.Read());
  if (seen.back() != servers.Weights()) throw std::runtime_error("the replica is not the model");
  return seen;
}

}  // namespace weir
