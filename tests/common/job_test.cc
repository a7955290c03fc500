#include "common/job/agreed_settings.h"
#include "common/job/load.h"
#include "common/job/plan.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"

namespace weir {
namespace {

constexpr const char* kLeast =
    "model: {layers: [dense: {units: 2}]}\n"
    "data: {train: {inputs: x.npy, labels: /y.npy}}\n";

StatusOr<Job> Parse(const std::string& more, const std::vector<std::string>& overrides = {}) {
  return ParseJob(kLeast + more, "jobs/a.yaml", overrides);
}

void CheckRefused(const StatusOr<Job>& job, const std::string& message) {
  CHECK(absl::IsInvalidArgument(job.status()));
  CHECK(Reason(job.status()).substr(0, message.size()) == message);
}

TEST_CASE("a mistake in the file is named with its line, key and cause", "[job]") {
  const auto [text, message] = GENERATE(table<std::string, std::string>({
      {"trianing: {}", "3: trianing: unknown key; did you mean 'training'?"},
      {"training:\n  batchsize: 3",
       "4: training.batchsize: unknown key; did you mean 'batch_size'?"},
      {"security: {x: 1}", "3: security.x: unknown key; expected mode, dir, server_name or"},
      {"training: {epochs:3}",
       "3: training.epochs:3: unknown key; YAML needs a space after a colon"},
      {"training: {epochs: many}",
       "3: training.epochs: expected a whole number from 1 to 1000000, found 'many'"},
      {"training: {batch_size: 0}", "3: training.batch_size: expected a whole number from 1"},
      {"training: {batch_size: 1.5}", "3: training.batch_size: expected a whole number"},
      {"training: {epochs: 1, steps: 2}",
       "3: training.steps: give either epochs or steps, not both"},
      {"training: {optimizer: adam}",
       "3: training.optimizer: expected a mapping such as {type: ...}, found 'adam'"},
      {"training: {optimizer: {lr: -1}}",
       "3: training.optimizer.lr: expected a number above 0, found '-1'"},
      {"training: {optimizer: {lr: nan}}", "3: training.optimizer.lr: expected a number above 0"},
      {"training: {optimizer: {momentum: 1}}",
       "3: training.optimizer.momentum: expected a number from 0 to below 1"},
      {"training: {optimizer: {nesterov: true}}",
       "3: training.optimizer.nesterov: needs a momentum"},
      {"training: {schedule: {type: step}}", "3: training.schedule: a step schedule needs one of"},
      {"consistency: {mode: asynch}",
       "3: consistency.mode: unknown value 'asynch'; expected sync, ssp or async"},
      {"consistency: {mode: bsp}",
       "3: consistency.mode: unknown value 'bsp'; expected sync, ssp or async"},
      {"compression: {ratio: [1]}",
       "3: compression.ratio: expected auto or a number from 1 to 1000000, found a list"},
      {"compression: {ratio: auto, max_ratio: 5}",
       "3: compression.max_ratio: expected a number from 100"},
      {"cluster: {servers: [a]}", "3: cluster.servers.0: 'a' is not HOST:PORT"},
      {"cluster: {servers: ['a:1', 'a:1']}", "3: cluster.servers.1: a:1 is listed twice"},
      {"cluster: {servers: 'a:1'}", "3: cluster.servers: expected a count, or a list"},
      {"cluster: {worker_timeout: 10}", "3: cluster.worker_timeout: expected a duration"},
      {"seed: 1\nseed: 2", "4: seed: the key appears twice"},
      {"seed: 1\n---\nseed: 2", "5: a second YAML document begins"},
      {"seed: ]", "3: not valid YAML"},
      {"```", "3: not valid YAML: unknown token (remove the ``` lines)"},
  }));
  CheckRefused(Parse(text), "jobs/a.yaml:" + message);
}

TEST_CASE("an error in an override names the --set flag", "[job]") {
  const auto [assignment, message] = GENERATE(table<std::string, std::string>({
      {"seed", "--set seed: expected KEY=VALUE"},
      {"seed=x", "--set seed: expected a whole number"},
      {"trainin.epochs=1", "--set trainin: unknown key; did you mean 'training'?"},
      {"model.layers.1.dense.units=3",
       "--set model.layers.1.dense.units: '1' is no position in a list of 1"},
      {"model.layers=[relu]", "--set model.layers: needs at least one dense layer"},
      {"model.layers=[dense: {}]", "--set model.layers.0.dense.units: missing"},
      {"model.layers=[rleu]", "--set model.layers.0: unknown value 'rleu'; expected"},
  }));
  CheckRefused(Parse("", {assignment}), message);
}

TEST_CASE("the keys of tables are read, and a wrong one is named", "[job]") {
  const auto parse = [](const std::string& keys) {
    return ParseJob("tables: {" + keys + "}", "a.yaml", {"cluster.servers=1"});
  };
  CHECK(Must(parse("memory: 1.5 GB")).tables.memory_bytes == 1'500'000'000);
  CHECK(Must(parse("memory: 512Mi")).tables.memory_bytes == 512 << 20);
  CHECK(Must(parse("precision: bf16")).tables.bf16);
  for (const std::string size : {"16", "-1GB", "1,5GB", "1kB", "[1GB]"})
    CheckRefused(parse("memory: '" + size + "'"), "a.yaml:1: tables.memory: expected a size");
  CheckRefused(parse("copies: 2"), "a.yaml:1: tables.copies: a second copy needs a second shard");
  CheckRefused(parse("precision: int8"), "a.yaml:1: tables.precision: unknown value 'int8'");
}

TEST_CASE("exponents, CRLF and a byte-order mark are ordinary YAML", "[job]") {
  const Job job =
      Must(ParseJob("\xef\xbb\xbfmodel:\r\n  layers:\r\n    - dense: {units: 1e2}\r\n"
                    "data:\r\n  train:\r\n    inputs: x\r\n    labels: y\r\n"
                    "training:\r\n  optimizer:\r\n    lr: 1e-3\r\n",
                    "a.yaml", {}));
  CHECK(job.training.optimizer.lr == 0.001);
  CHECK(job.model.outputs() == 100);
  CHECK(job.data.train.labels == "y");
}

TEST_CASE("lone CRs end lines, and an empty file is called empty", "[job]") {
  std::string text = std::string("# a comment\n") + kLeast + "seed: 7\n";
  std::ranges::replace(text, '\n', '\r');
  CHECK(Must(ParseJob(text, "a.yaml", {})).seed == 7);
  CheckRefused(ParseJob("# nothing\n", "a.yaml", {}), "a.yaml: the file is empty");
}

TEST_CASE("inputs are relative to the job file, and overrides to the working directory", "[job]") {
  const Job job = Must(Parse("", {"data.test={inputs: t.npy, labels: u.npy}"}));
  CHECK(job.data.train.inputs == "jobs/x.npy");
  CHECK(job.data.train.labels == "/y.npy");
  CHECK(job.data.test->inputs == "t.npy");
  CHECK(job.output == "runs/a");
}

TEST_CASE("an override changes one place, even where an alias shares it", "[job]") {
  const Job job =
      Must(Parse("training: {epochs: 3}", {"model.layers=[&a {dense: {units: 4}}, *a]",
                                           "model.layers.1.dense.units=9", "training.steps=5"}));
  CHECK(job.model.layers[0].units == 4);
  CHECK(job.model.layers[1].units == 9);
  CHECK(job.training.steps == 5);
  CHECK(job.training.epochs == 0);
}

TEST_CASE("optimizers have PyTorch's defaults", "[job]") {
  const auto values = [](const std::string& type) {
    const OptimizerSpec spec =
        Must(Parse("compression: {type: none}", {"training.optimizer.type=" + type}))
            .training.optimizer;
    return std::vector{spec.lr, spec.momentum, spec.square_decay, spec.eps, spec.weight_decay};
  };
  CHECK(values("sgd") == std::vector<double>{1e-3, 0, 0, 0, 0});
  CHECK(values("adagrad") == std::vector<double>{1e-2, 0, 0, 1e-10, 0});
  CHECK(values("rmsprop") == std::vector<double>{1e-2, 0, 0.99, 1e-8, 0});
  CHECK(values("adam") == std::vector<double>{1e-3, 0.9, 0.999, 1e-8, 0});
  CHECK(values("adamw") == std::vector<double>{1e-3, 0.9, 0.999, 1e-8, 1e-2});
}

TEST_CASE("thresholding caps momentum, keeps SGD's effective rate, and says so", "[job]") {
  const Job sgd = SmallJob();
  CHECK(sgd.training.optimizer.momentum == 0.5);
  CHECK(std::abs(sgd.training.optimizer.lr - 0.25) < 1e-12);
  REQUIRE(sgd.notes.size() == 1);
  CHECK(sgd.notes[0].find("compression.adjust_momentum") != std::string::npos);
  const OptimizerSpec adam = SmallJob({"training.optimizer={type: adam}"}).training.optimizer;
  CHECK(adam.momentum == 0.5);
  CHECK(adam.lr == 1e-3);
  CHECK(SmallJob({"compression.adjust_momentum=false"}).training.optimizer.momentum == 0.9);
}

TEST_CASE("without thresholding the optimizer moves to the shard, and `ratio` is only noted",
          "[job]") {
  const Job job = SmallJob({"compression={type: bf16, ratio: 5}"});
  CHECK(job.training.optimizer.placement == Placement::kShard);
  CHECK(job.training.optimizer.momentum == 0.9);
  CHECK(job.notes ==
        std::vector<std::string>{"compression.ratio is ignored with compression type bf16"});
}

TEST_CASE("peers may differ in paths and threads, but not in these training settings", "[job]") {
  const Settings own = AgreedSettings(SmallJob());
  const auto difference = [&](const std::string& assignment) {
    return FirstDifference(AgreedSettings(SmallJob({assignment})), own).value_or("");
  };
  for (const char* same : {"training.threads=3", "data.train.inputs=z", "output=z", "name=z"})
    CHECK(difference(same).empty());
  CHECK(difference("seed=1") == "seed is 1, but the server has 0");
  for (const char* other :
       {"training.optimizer.lr=1", "training.schedule.type=cosine", "training.clip_norm=1",
        "compression.ratio=7", "compression.ratio=auto", "consistency.mode=ssp", "model.loss=mse",
        "cluster.servers=1", "model.layers.0.dense.activation=tanh", "data.normalize=global"}) {
    CHECK_FALSE(difference(other).empty());
  }
}

TEST_CASE("schedules warm up, then follow their curve by position", "[job]") {
  const auto rates = [](const std::string& schedule) {
    const Job job = SmallJob({"training={epochs: 2, batch_size: 5, optimizer: {lr: 2}}",
                              "training.schedule=" + schedule});
    const Plan plan(job.training, 25, 2);  // steps of 10, 10 and 5 samples
    std::vector<double> values;
    for (const int64_t position : {0, 15, 20, 25, 35, 49}) values.push_back(plan.RateAt(position));
    return values;
  };
  CHECK(rates("{warmup_steps: 2}") == std::vector<double>{1, 2, 2, 2, 2, 2});
  CHECK(rates("{type: linear, warmup_steps: 2}") == std::vector<double>{1, 2, 2, 1.5, 1, 0.5});
  CHECK(Difference(rates("{type: cosine, warmup_steps: 2}"),
                   std::vector<double>{1, 2, 2, 1 + M_SQRT1_2, 1, 1 - M_SQRT1_2}) < 1e-12);
  CHECK(rates("{type: step, every_steps: 2, gamma: 0.5}") ==
        std::vector<double>{2, 2, 1, 1, 0.5, 0.5});
  CHECK(rates("{type: step, every_epochs: 1, gamma: 0.5}") ==
        std::vector<double>{2, 2, 2, 1, 1, 1});
}

TEST_CASE("loopback is recognised by its spelling", "[job]") {
  for (const char* text : {"127.0.0.1:1", "127.9.9.9:1", "[::1]:1", "localhost:65535"}) {
    CHECK(Must(Address::Parse(text)).IsLoopback());
    CHECK(Must(Address::Parse(text)).ToString() == text);
  }
  for (const char* text : {"0.0.0.0:1", "[::]:1", "127.example.org:1"})
    CHECK_FALSE(Must(Address::Parse(text)).IsLoopback());
  for (const char* text : {"", ":1", "a:0", "a:65536", "::1:1", "a:1x", "a/b:1"})
    CHECK_FALSE(Address::Parse(text).ok());
}

TEST_CASE("YAML that is nested too deeply is refused with its depth", "[job]") {
  CHECK_THAT(Reason(Parse("name: " + std::string(100'000, '[')).status()),
             Catch::Matches(".*a.yaml:3: the YAML is nested too deeply, at least [0-9]+ levels"));
}

TEST_CASE("a mirror is a folder other than the output, or an S3 address", "[job]") {
  CHECK(Must(Parse("checkpoint: {mirror: 's3://b/p/'}")).checkpoint.mirror == "s3://b/p");
  for (const char* mirror : {"gs://b", "s3://", "./runs/a/"}) {
    CheckRefused(Parse(fmt::format("checkpoint: {{mirror: '{}'}}", mirror)),
                 "jobs/a.yaml:3: checkpoint.mirror: ");
  }
}

}  // namespace
}  // namespace weir
