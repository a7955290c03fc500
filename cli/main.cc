#include <unistd.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <csignal>
#include <map>

#include "cli/commands.h"
#include "cli/support.h"
#include "common/base/log.h"
#include "common/base/text.h"

namespace weir {
namespace {

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "weir " WEIR_VERSION);
    app_.require_subcommand(0, 1);

    CLI::App& run =
        AddJobCommand("run", "Run a job's servers and workers on this machine", RunCommand);
    AddDevice(run);
    AddRestart(run);
    AddTrace(run);
    AddScript(run);
    AddJson(run);

    CLI::App& server = AddJobCommand("server", "Run one shard of a job", ServerCommand);
    server.add_option("--shard", arguments_.shard, "Its place in cluster.servers, from 0")
        ->capture_default_str();
    server.add_option("--listen", arguments_.listen, "HOST:PORT to bind, if not that entry");
    AddThreads(server);
    server.add_flag("--cold", arguments_.cold,
                    "Wait for no daemon that may have outlived this shard");
    AddRestart(server);
    AddDaemonOptions(server);

    CLI::App& relay = AddJobCommand("relay", "Stand for the workers of one region", RelayCommand);
    relay.add_option("--listen", arguments_.listen, "HOST:PORT to bind")->required();
    relay.add_option("--name", arguments_.name, "How logs and status name it");
    AddThreads(relay);
    AddDaemonOptions(relay);

    CLI::App& worker = AddJobCommand("worker", "Run a worker of a job", WorkerCommand);
    worker.add_option("--name", arguments_.name, "How logs and status name it");
    worker.add_option("--state-dir", arguments_.state_dir,
                      "Where it keeps its part of checkpoints");
    worker.add_option("--processes", arguments_.processes, "How many workers to run: N, or gpus")
        ->capture_default_str();
    worker.add_option("--relay", arguments_.relay, "HOST:PORT of a relay to go through");
    worker.add_option("--loading-energy", arguments_.loading_energy)->group("");
    AddRestart(worker);
    AddScript(worker);
    AddDevice(worker);
    AddDaemonOptions(worker);

    AddJson(
        AddJobCommand("check", "Validate a job and its data, and show its sizes", CheckCommand));
    AddQuery(AddJobCommand("status", "Show a running job's progress", StatusCommand));
    AddQuery(AddJobCommand("stop", "End a running job at a checkpoint", StopCommand));
    CLI::App& save = AddJobCommand(
        "export", "Write the model of a running job or its last checkpoint", ExportCommand);
    save.add_option("-o,--output", arguments_.output, "The safetensors file to write")->required();
    save.add_option("--checkpoint", arguments_.checkpoint, "A checkpoint file to take it from");
    AddQuery(save);

    CLI::App& eval = AddModelCommand("eval", "Score a model on labelled data", EvalCommand);
    eval.add_option("--labels", arguments_.files.labels, "A file of labels, or a pattern");
    AddColumns(eval, "--label-column", arguments_.files.label_columns,
               "The table's labels; the default is the model's");
    AddJson(eval);
    AddModelCommand("predict", "Write a model's predictions as CSV", PredictCommand);

    AddAnalyze();
    AddProfile();
    AddPlan();

    CLI::App& certs =
        AddJobCommand("certs", "Make a job's authority and credentials for TLS", CertsCommand);
    certs.add_option("-o,--output", arguments_.output, "Their folder; the default is security.dir");
    AddNumber(certs, "--days", arguments_.days, 1, 3650,
              "For which they are valid; the default is 730");
    certs.add_flag("--renew", arguments_.renew, "Replace them, under the same authority");
    AddJson(certs);

    AddDeploy();

    CLI::App& report =
        Add("report", "Write a page about a run, or one that compares several", ReportCommand);
    report.add_option("DIR", arguments_.folders, "The runs' outputs")->required();
    report.add_option("-o,--output", arguments_.output, "The default is report.html");
    AddJson(report);

    CLI::App& selftest = Add("selftest", "Check and time this machine's device", SelfTestCommand);
    AddDevice(selftest);
    AddJson(selftest);
  }

  Status Run(int count, char** words) {
    std::vector<std::string_view> names;
    for (const auto& [name, command] : commands_) names.push_back(name);
    if (count > 1 && words[1][0] != '-' && !commands_.contains(words[1])) {
      return Invalid("unknown command '{}'{}", words[1], Suggest(words[1], names));
    }
    const bool takes_script =
        count > 1 &&
        std::ranges::count(NameList("run", "worker", "profile", "deploy"), words[1]) > 0;
    if (takes_script) {
      char** dashes = std::find(words, words + count, std::string_view("--"));
      arguments_.command.assign(std::min(dashes + 1, words + count), words + count);
      count = static_cast<int>(dashes - words);
    }
    try {
      app_.parse(count, words);
    } catch (const CLI::Success& help_or_version) {
      app_.exit(help_or_version);
      return OkStatus();
    } catch (const CLI::ParseError& error) {
      return Invalid("{} (see --help)", error.what());
    }
    if (app_.get_subcommands().empty())
      return Invalid("no command given{} (see --help)", Suggest("", names));
    if (takes_script && arguments_.job.empty()) {
      if (arguments_.command.size() != 1) return Invalid("JOB is required (see --help)");
      // A single word after -- is a job file whose name looks like a flag.
      arguments_.job = std::exchange(arguments_.command, {})[0];
    }
    const std::optional<LogLevel> level = FromName<LogLevel>(arguments_.log_level);
    if (!level)
      return Invalid("--log-level: unknown value '{}'{}", arguments_.log_level,
                     ListChoices(Names(LogLevel{})));
    const std::optional<LogFormat> format = FromName<LogFormat>(arguments_.log_format);
    if (!format)
      return Invalid("--log-format: unknown value '{}'{}", arguments_.log_format,
                     ListChoices(Names(LogFormat{})));
    StartLog(*level, *format);
    return commands_.at(app_.get_subcommands().front()->get_name())(arguments_);
  }

 private:
  using Command = Status (*)(const Arguments&);

  CLI::App& Add(const char* name, const char* purpose, Command command) {
    commands_[name] = command;
    return *app_.add_subcommand(name, purpose);
  }

  CLI::App& AddJobCommand(const char* name, const char* purpose, Command command) {
    CLI::App& app = Add(name, purpose, command);
    app.add_option("JOB", arguments_.job, "The job's YAML file")->required();
    // Each value is taken as plain text, because CLI11 would split a value in brackets at its
    // commas.
    app.add_option_function<std::string>(
           "--set", [](const std::string&) {}, "Override a job key, as key.path=VALUE; repeatable")
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast)
        ->each(
            [this](const std::string& assignment) { arguments_.overrides.push_back(assignment); });
    return app;
  }

  CLI::App& AddModelCommand(const char* name, const char* purpose, Command command) {
    CLI::App& app = Add(name, purpose, command);
    app.add_option("MODEL", arguments_.model, "A model.safetensors file")->required();
    DataFiles& files = arguments_.files;
    app.add_option("--inputs", files.inputs, "A CSV, TSV, IDX or .npy file, or a pattern")
        ->required();
    app.add_option("--id-column", files.id_column, "The column that names the rows");
    AddColumns(app, "--ignore-columns", files.ignore_columns, "Columns that are no inputs");
    app.add_option("--missing", arguments_.missing,
                   "error, mean, zero or drop; the default is the model's");
    app.add_option("--delimiter", arguments_.delimiter, "comma, semicolon, tab, space, | or :");
    app.add_option("--decimal", arguments_.decimal, "point or comma");
    app.add_option("--header", files.format.header, "true or false");
    app.add_option("--skip-rows", files.format.skip_rows, "Lines above the table")
        ->check(CLI::Range(0, 1'000'000));
    app.add_option("--encoding", files.format.encoding, "As iconv names it");
    app.add_option("--cache", arguments_.cache, "A folder for the data's cache, or false");
    AddDevice(app);
    return app;
  }

  static void AddColumns(CLI::App& app, const char* flag, std::vector<std::string>& columns,
                         const std::string& purpose) {
    app.add_option(flag, columns, purpose + "; names or indices, with commas between")
        ->delimiter(',')
        ->allow_extra_args(false);
  }

  // Adds an option with a range check. CLI11's own Range check accepts NaN.
  template <typename T>
  static CLI::Option* AddNumber(CLI::App& app, const char* flag, T& value, double least,
                                double most, const char* purpose) {
    const auto check = [=](const std::string& text) {
      const double number = std::strtod(text.c_str(), nullptr);
      return number >= least && number <= most
                 ? ""
                 : fmt::format("expected a number from {:g} to {:g}, found '{}'", least, most,
                               text);
    };
    CLI::Option* option = app.add_option(flag, value, purpose)->check(check);
    return std::is_arithmetic_v<T> ? option->capture_default_str() : option;
  }

  void AddAnalyze() {
    CLI::App& app = AddJobCommand(
        "analyze", "Count a step's FLOPs, bytes and memory, without training", AnalyzeCommand);
    AnalyzeArguments& options = arguments_.analyze;
    app.get_option("JOB")->required(false);
    app.add_option("--description", options.model.description,
                   "A script's model, from weir.torch.describe");
    AddNumber(app, "--parameters", options.model.parameters, 1, 1e15,
              "Only a number of weights, to size servers and traffic");
    app.add_option("--device", options.gpu, "A GPU's name, such as t4, l4 or a100-80gb");
    AddNumber(app, "--tflops", options.tflops, 1e-6, 1e9, "A device's peak TFLOP/s");
    AddNumber(app, "--gb-per-second", options.gb_per_second, 1e-6, 1e9, "Its memory's bandwidth");
    AddNumber(app, "--memory-gb", options.memory_gb, 1e-6, 1e9, "Its memory");
    app.add_option("--runs", options.runs,
                   "Outputs of runs on different amounts of data, or a table of them");
    AddNumber(app, "--target-error", options.target_error, 1e-12, 1e12,
              "The error to project those to, such as 0.05");
    AddJson(app);
  }

  void AddProfile() {
    CLI::App& app = AddJobCommand("profile", "Measure what a step, a push and a publish cost here",
                                  ProfileCommand);
    app.add_option("-o,--output", arguments_.output,
                   "The default is profile.json in the job's output");
    AddNumber(app, "--seconds", arguments_.profile_seconds, 0.1, 3600,
              "Of training, for each setting");
    AddDevice(app);
    AddScript(app);
    AddJson(app);
  }

  void AddPlan() {
    CLI::App& app = AddJobCommand(
        "plan", "Find the cheapest machines and settings that meet a goal", PlanCommand);
    PlannerOptions& options = arguments_.planner;
    app.add_option("--catalog", options.catalog,
                   "A table of machines and prices; without one, the job is timed as written");
    app.add_option("--deadline", arguments_.deadline, "Such as 2h");
    AddNumber(app, "--budget", arguments_.budget, 0, 1e12,
              "In USD; alone, it asks for the quickest plan");
    AddNumber(app, "--target-loss", options.target_loss, 1e-12, 1e12,
              "Train until this loss, as short runs predict");
    app.add_option("--history", options.histories, "Those runs' outputs; the default is the job's");
    app.add_option("--loss", options.loss, "Which loss is meant")
        ->check(CLI::IsMember({"train", "validation", "test"}));
    AddNumber(app, "--steps", options.steps, 1, 1e9,
              "Or train this many steps of the job's whole batch");
    app.add_option("--profile", options.profile,
                   "From `weir profile`; the default is in the job's output");
    app.add_option("--description", options.description, "A script's model, to price other GPUs");
    app.add_option("--write-job", options.write_job, "A file for the job as planned");
    app.add_option("--modes", options.modes, "To choose from")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->capture_default_str();
    app.add_option("--exchanges", options.exchanges, "To choose from")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->capture_default_str();
    AddNumber(app, "--max-workers", options.max_workers, 1, 1024, "The most workers");
    AddNumber(app, "--max-ratio", options.max_ratio, 1, 1e5, "The most compression; 1 is none");
    app.add_flag("--no-spot", options.no_spot, "Only machines on demand");
    AddNumber(app, "--link-mbit", options.link_mbit, 1e-3, 1e9,
              "Of each machine, where the catalog is silent");
    AddNumber(app, "--round-trip-ms", options.round_trip_ms, 0, 1e5, "Between machines");
    AddNumber(app, "--zones", options.zones, 1, 1000, "Over which the machines are spread");
    AddNumber(app, "--usd-per-gb", options.usd_per_gb, 0, 1000, "Of traffic between zones");
    AddNumber(app, "--regions", options.regions, 1, 1000, "Over which the workers are spread");
    AddNumber(app, "--region-usd-per-gb", options.region_usd_per_gb, 0, 1000,
              "Of traffic between regions");
    AddNumber(app, "--region-round-trip-ms", options.region_round_trip_ms, 0, 1e5,
              "Between regions");
    AddNumber(app, "--interruptions-per-hour", options.interruptions_per_hour, 0, 100,
              "Of one spot machine");
    AddNumber(app, "--start-seconds", options.start_seconds, 0, 1e6,
              "From renting a machine to its first step");
    AddNumber(app, "--server-link-mbit", options.server_link_mbit, 1e-3, 1e9,
              "Without a catalog: of the shards, if theirs differ");
    AddNumber(app, "--worker-seconds", options.worker_seconds, 1e-9, 1e6,
              "Without a catalog: each worker's computing a step; the last repeats")
        ->delimiter(',')
        ->allow_extra_args(false);
    AddJson(app);
  }

  void AddDeploy() {
    CLI::App& app =
        AddJobCommand("deploy", "Write the files that run a job under a scheduler", DeployCommand);
    DeployOptions& options = arguments_.deploy;
    app.add_option("--target", options.target, "systemd, cloud-init, kubernetes or slurm")
        ->required();
    app.add_option("-o,--output", arguments_.output, "The folder for the files")->required();
    app.add_option("--program", options.program, "Where weir is on the machines");
    app.add_option("--workdir", options.workdir,
                   "What stands for the job file's folder on the workers");
    app.add_option("--metrics-port", options.metrics_port,
                   "systemd, cloud-init: the first shard's; workers' are 300 more")
        ->check(CLI::Range(1024, 65000))
        ->capture_default_str();
    app.add_option("--relay", options.relays,
                   "systemd, cloud-init: HOST:PORT of a region's relay; repeatable")
        ->allow_extra_args(false);
    app.add_flag("--gpu", options.gpu, "Each worker needs a GPU");
    app.add_option("--cpus", options.cpus, "Kubernetes, Slurm: for each worker")
        ->check(CLI::Range(1, 1024));
    app.add_option("--memory", options.memory, "Kubernetes: for each worker; Slurm: for each node");
    app.add_option("--package", options.package, "cloud-init: the URL of Weir's .deb");
    app.add_option("--prepare", options.prepare,
                   "cloud-init: a shell command that fetches a worker's data");
    app.add_option("--image", options.image, "Kubernetes: the default is weir");
    app.add_option("--namespace", options.kubernetes_namespace, "Kubernetes")
        ->capture_default_str();
    app.add_option("--volume-size", options.volume_size, "Kubernetes: for the output; 0 for none")
        ->capture_default_str();
    app.add_option("--data-claim", options.data_claim,
                   "Kubernetes: a volume claim to mount at --workdir");
    app.add_option("--partition", options.partition, "Slurm");
    app.add_option("--account", options.account, "Slurm");
    app.add_option("--time", options.time, "Slurm: the limit, at which the job queues again");
    AddScript(app);
    AddJson(app);
  }

  // Run removes the words after -- before CLI11 parses the rest, and checks that JOB was given.
  static void AddScript(CLI::App& app) {
    app.footer("After --, the command of a PyTorch script that is the worker: -- python train.py");
    app.get_option("JOB")->required(false);
  }

  void AddJson(CLI::App& app) { app.add_flag("--json", arguments_.json, "Report as JSON"); }

  void AddThreads(CLI::App& app) {
    app.add_option("--threads", arguments_.threads, "The default is one for each core")
        ->check(CLI::Range(1, 1024));
  }

  void AddRestart(CLI::App& app) {
    CLI::Option* restart = app.add_flag("--restart", arguments_.start.restart,
                                        "Replace what is in the output, rather than resume it");
    app.add_option("--resume-from", arguments_.start.resume_from,
                   "A checkpoint to resume from, in place of the newest")
        ->excludes(restart);
  }

  void AddDevice(CLI::App& app) {
    app.add_option("--device", arguments_.device, "auto, cpu, cuda, or auto:N or cuda:N for GPU N")
        ->capture_default_str();
  }

  void AddQuery(CLI::App& app) {
    app.add_option("--server", arguments_.server, "HOST:PORT of shard 0");
    AddJson(app);
  }

  void AddTrace(CLI::App& app) {
    app.add_option("--trace", arguments_.trace, "A file for the timeline, which Perfetto opens");
  }

  void AddDaemonOptions(CLI::App& app) {
    AddTrace(app);
    app.add_option("--snapshot", arguments_.snapshot)->group("");
    app.add_option("--metrics-port", arguments_.metrics_port, "0 picks a free one, which is logged")
        ->check(CLI::Range(0, 65535))
        ->capture_default_str();
    app.add_option("--metrics-host", arguments_.metrics_host, "The address that serves metrics")
        ->capture_default_str();
    app.add_option("--log-format", arguments_.log_format, "text, or json for an object a line")
        ->capture_default_str();
    app.add_option("--log-level", arguments_.log_level, "debug, info, warning or error")
        ->capture_default_str();
  }

  CLI::App app_{"Weir trains one neural network on several machines joined by an ordinary network.",
                "weir"};
  std::map<std::string, Command> commands_;
  Arguments arguments_;
};

Status RunProgram(int count, char** words) {
  try {
    return CommandLine().Run(count, words);
  } catch (const std::bad_alloc&) {
    return Failed("out of memory");
  } catch (const std::exception& error) {
    return Failed("{}", error.what());
  }
}

}  // namespace
}  // namespace weir

int main(int count, char** words) {
  std::signal(SIGXFSZ, SIG_IGN);  // a write beyond the limit on a file's size then just fails
  const weir::CauseReporter cause_reporter;
  const weir::Status outcome = weir::RunProgram(count, words);
  cause_reporter.Write(outcome);
  if (!outcome.ok())
    weir::LogExitReason(weir::Reason(outcome), absl::IsCancelled(outcome) ? weir::LogLevel::kWarning
                                                                          : weir::LogLevel::kError);
  return weir::ExitStatusOf(outcome);
}
