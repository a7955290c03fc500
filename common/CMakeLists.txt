weir_library(base
  SOURCES base/address.cc base/disk.cc base/encoding.cc base/errands.cc base/files.cc
          base/log.cc base/process.cc base/text.cc base/thread_pool.cc
  USES absl::statusor absl::synchronization fmt::fmt spdlog::spdlog Threads::Threads
       PkgConfig::utf8proc absl::time nlohmann_json::nlohmann_json)

weir_library(job
  SOURCES job/job.cc job/load.cc job/plan.cc job/read_data.cc job/read_model.cc
          job/read_training.cc job/yaml_value.cc model/description.cc model/extent.cc
  USES weir_base PkgConfig::yaml)

weir_library(codec SOURCES codec/codec.cc USES weir_base)

weir_library(blocks
  SOURCES blocks/budget.cc blocks/element.cc blocks/layout.cc blocks/manifest.cc
  USES weir_codec weir_job)

weir_library(model SOURCES model/model_file.cc USES weir_blocks nlohmann_json::nlohmann_json)

weir_library(device
  SOURCES device/block_store.cc device/cpu_device.cc device/cpu_lane.cc device/cpu_passes.cc
          device/cpu_select.cc
          device/cuda_plugin.cc device/optimizer_step.cc
  USES weir_blocks PkgConfig::hwy PkgConfig::xxhash ${CMAKE_DL_LIBS})

weir_library(checkpoint
  SOURCES checkpoint/format.cc checkpoint/shelf.cc
  USES weir_blocks nlohmann_json::nlohmann_json PkgConfig::xxhash)

weir_library(report
  SOURCES report/job_status.cc report/output_folder.cc report/run_report.cc report/status_text.cc
          report/trace.cc
  USES weir_base nlohmann_json::nlohmann_json)
weir_embed(weir_report ReportFile report report/page.css report/page.html report/page.js)

weir_library(energy
  SOURCES energy/counters.cc energy/meter.cc
  USES weir_base PkgConfig::xxhash ${CMAKE_DL_LIBS})

weir_library(metrics
  SOURCES metrics/metrics.cc metrics/metrics_server.cc
  USES weir_device PkgConfig::prometheus)
target_link_libraries(weir_metrics PRIVATE PkgConfig::httplib)

weir_library(tls
  SOURCES tls/authority.cc tls/context.cc tls/credentials.cc tls/diagnosis.cc tls/pem.cc
  USES weir_job OpenSSL::SSL)

# The generated headers are private, so nothing else can include them.
weir_library(rpc
  SOURCES rpc/channel.cc rpc/control.cc rpc/hub.cc rpc/link.cc rpc/listener.cc rpc/parcel.cc
          rpc/wire.cc
  USES weir_model weir_report weir_tls)
target_link_libraries(weir_rpc PRIVATE weir_proto)
