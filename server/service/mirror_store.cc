#include "server/service/mirror_store.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <filesystem>

#include "common/base/files.h"
#include "common/base/json.h"
#include "common/base/program.h"

namespace weir {
namespace {

namespace fs = std::filesystem;

class FolderStore final : public MirrorStore {
 public:
  explicit FolderStore(std::string path) : path_(std::move(path)) {}

  StatusOr<std::map<std::string, int64_t>> List() override {
    std::map<std::string, int64_t> files;
    std::error_code error;
    for (fs::recursive_directory_iterator at(path_, error), end; !error && at != end;
         at.increment(error)) {
      if (at.depth() > 0 || at->path().filename() != "checkpoints") at.disable_recursion_pending();
      std::error_code no_file;
      const auto bytes = static_cast<int64_t>(at->file_size(no_file));
      if (!no_file) files[at->path().lexically_relative(path_)] = bytes;
    }
    if (!error || error == std::errc::no_such_file_or_directory) return files;
    return Failed("cannot read {}: {}", path_, error.message());
  }

  Status Put(int file, int64_t /*bytes*/, const std::string& name) override {
    return CopyToFile(file, path_ + "/" + name);
  }

  Status Get(const std::string& name, int64_t /*bytes*/, const std::string& path) override {
    const Descriptor file(open((path_ + "/" + name).c_str(), O_RDONLY | O_CLOEXEC));
    if (!file.valid()) return Failed("cannot read {}/{}: {}", path_, name, SystemError());
    return CopyToFile(file.get(), path);
  }

  Status Remove(const std::string& name) override {
    std::error_code error;
    fs::remove(path_ + "/" + name, error);
    return error ? Failed("cannot remove {}/{}: {}", path_, name, error.message()) : OkStatus();
  }

 private:
  std::string path_;
};

// rclone does the signing, and the uploads in parts. It gets the credentials as the AWS SDK does.
class S3Store final : public MirrorStore {
 public:
  explicit S3Store(const std::string& url) : remote_(":s3:" + url.substr(url.find("//") + 2)) {}

  StatusOr<std::map<std::string, int64_t>> List() override {
    constexpr size_t kMaxListBytes = 16'000'000;
    const Descriptor list(memfd_create("list", MFD_CLOEXEC));
    WEIR_TRY(Run({"lsjson", "--files-only", "--recursive", "--max-depth=2", "--no-modtime",
                  "--no-mimetype", remote_},
                 -1, list.get(), 0));
    WEIR_ASSIGN(const std::string text,
                ReadFile(fmt::format("/proc/self/fd/{}", list.get()), kMaxListBytes));
    try {
      std::map<std::string, int64_t> files;
      for (const Json& file : Json::parse(text)) files[file.at("Path")] = file.at("Size");
      return files;
    } catch (const Json::exception& error) {
      return Failed("rclone's list of files cannot be read: {}", error.what());
    }
  }

  Status Put(int file, int64_t bytes, const std::string& name) override {
    return Run({"rcat", fmt::format("--size={}", bytes), remote_ + "/" + name}, file, -1, bytes);
  }

  Status Get(const std::string& name, int64_t bytes, const std::string& path) override {
    std::error_code unused;
    fs::create_directories(fs::path(path).parent_path(), unused);
    WEIR_ASSIGN(AtomicFile file, AtomicFile::Create(path));
    WEIR_TRY(Run({"cat", remote_ + "/" + name}, -1, file.descriptor(), bytes));
    if (lseek(file.descriptor(), 0, SEEK_END) != bytes)
      return Failed("{} changed while it was read", name);
    return file.Commit();
  }

  Status Remove(const std::string& name) override {
    return Run({"deletefile", remote_ + "/" + name}, -1, -1, 0);
  }

 private:
  // The first of these variables that is set, or an empty string.
  static std::string Variable(const char* first, const char* second) {
    for (const char* name : {first, second}) {
      if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
    }
    return "";
  }

  // The caller tries again itself, so rclone gives up early. A variable of rclone's own that the
  // user has set takes precedence.
  static Status Run(std::vector<std::string> words, int input, int output, int64_t bytes) {
    words.insert(words.begin(), "rclone");
    Program program{.words = std::move(words), .script = true};
    const std::string endpoint = Variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL");
    const std::map<std::string, std::string> settings = {
        {"RCLONE_CONFIG", "/dev/null"},
        {"RCLONE_CONTIMEOUT", "5s"},
        {"RCLONE_TIMEOUT", "30s"},
        {"RCLONE_RETRIES", "1"},
        {"RCLONE_LOW_LEVEL_RETRIES", "2"},
        {"RCLONE_S3_ENV_AUTH", "true"},
        {"RCLONE_S3_NO_CHECK_BUCKET", "true"},
        {"RCLONE_S3_PROVIDER", endpoint.empty() ? "AWS" : "Other"},
        {"RCLONE_S3_ENDPOINT", endpoint},
        {"RCLONE_S3_REGION", Variable("AWS_REGION", "AWS_DEFAULT_REGION")}};
    for (const auto& [name, value] : settings) {
      if (std::getenv(name.c_str()) == nullptr) program.environment[name] = value;
    }
    // rclone 1.60 fails if the AWS SDK gets this variable, so it takes the file as its own setting.
    if (const std::string bundle = Variable("RCLONE_CA_CERT", "AWS_CA_BUNDLE"); !bundle.empty())
      program.environment.insert({{"RCLONE_CA_CERT", bundle}, {"AWS_CA_BUNDLE", ""}});
    return RunToEnd(program, input, output, MostTransferSeconds(bytes));
  }

  std::string remote_;
};

}  // namespace

StatusOr<std::unique_ptr<MirrorStore>> MirrorStore::Open(const CheckpointSpec& spec) {
  if (!spec.mirrors_to_s3()) return std::make_unique<FolderStore>(spec.mirror);
  if (!FindProgram("rclone").ok())
    return Invalid("checkpoint.mirror: an s3:// store needs the program rclone; install it");
  return std::make_unique<S3Store>(spec.mirror);
}

}  // namespace weir
