weir_library(base
  SOURCES base/address.cc base/cause.cc base/disk.cc base/encoding.cc base/exit_status.cc
          base/files.cc base/log.cc base/process.cc base/program.cc base/serial_executor.cc
          base/status.cc base/text.cc base/thread_pool.cc
  USES absl::cord absl::statusor absl::synchronization absl::time fmt::fmt
       nlohmann_json::nlohmann_json PkgConfig::utf8proc spdlog::spdlog Threads::Threads)

weir_library(job
  SOURCES job/agreed_settings.cc job/description.cc job/extent.cc job/features.cc job/job.cc
          job/load.cc job/plan.cc job/read_data.cc job/read_model.cc job/read_training.cc
          job/yaml_value.cc
  USES weir_base PkgConfig::yaml)

weir_library(codec
  SOURCES params/codec/codec.cc params/codec/interleaved_code.cc params/codec/split_code.cc
  USES weir_base PkgConfig::hwy)
weir_compile_alone(params/codec/split_code.cc)

weir_library(blocks
  SOURCES params/blocks/budget.cc params/blocks/element.cc params/blocks/layout.cc
          params/blocks/manifest.cc params/blocks/pieces.cc params/blocks/turns.cc
          params/tables/new_rows.cc params/tables/table_spec.cc
  USES weir_codec weir_job PkgConfig::hwy)
weir_compile_alone(params/tables/new_rows.cc)

weir_library(model SOURCES params/model_file.cc USES weir_blocks)

weir_library(device
  SOURCES params/block_store.cc params/delta_set.cc params/group_spec.cc
          params/device/cpu_add.cc params/device/cpu_comm_stream.cc params/device/cpu_device.cc
          params/device/cpu_passes.cc params/device/cpu_select.cc
          params/device/cuda_plugin.cc params/device/optimizer_step.cc
  USES weir_blocks PkgConfig::hwy PkgConfig::xxhash ${CMAKE_DL_LIBS})
weir_compile_alone(params/device/cpu_passes.cc)

weir_library(protocol
  SOURCES protocol/bundles.cc protocol/messages.cc protocol/negotiation.cc protocol/row_payloads.cc
  USES weir_blocks)

weir_library(checkpoint
  SOURCES checkpoint/checkpoint_store.cc checkpoint/format.cc checkpoint/records.cc
          checkpoint/row_files.cc checkpoint/table_export.cc
  USES weir_model weir_protocol absl::flat_hash_set PkgConfig::xxhash)

weir_library(report
  SOURCES telemetry/report/bottleneck.cc telemetry/report/history_thinning.cc
          telemetry/report/job_status.cc
          telemetry/report/output_folder.cc telemetry/report/run_report.cc
          telemetry/report/status_text.cc telemetry/report/trace.cc
  USES weir_base)
weir_embed(weir_report ReportFile telemetry/report
  telemetry/report/page.css telemetry/report/page.html telemetry/report/page.js)

weir_library(energy
  SOURCES telemetry/energy/counters.cc telemetry/energy/meter.cc
  USES weir_base PkgConfig::xxhash ${CMAKE_DL_LIBS})

weir_library(metrics
  SOURCES telemetry/metrics/metrics.cc telemetry/metrics/metrics_server.cc
          telemetry/metrics/table_metrics.cc
  USES weir_device PkgConfig::prometheus)
target_link_libraries(weir_metrics PRIVATE PkgConfig::httplib OpenSSL::SSL)

weir_library(tls
  SOURCES rpc/tls/authority.cc rpc/tls/context.cc rpc/tls/credentials.cc rpc/tls/diagnosis.cc
          rpc/tls/pem.cc
  USES weir_job OpenSSL::SSL)
weir_barely_optimise(weir_tls)

# The generated headers are private, so nothing else can include them.
weir_library(rpc
  SOURCES rpc/channel.cc rpc/control.cc rpc/grpc_transport.cc rpc/link.cc rpc/listener.cc
          rpc/message_batch.cc rpc/wire.cc
  USES weir_model weir_protocol weir_report weir_tls)
target_link_libraries(weir_rpc PRIVATE weir_proto)
