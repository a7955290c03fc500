weir_library(io
  SOURCES io/array.cc io/input_file.cc io/spool.cc
  USES weir_base PkgConfig::zip ZLIB::ZLIB)

weir_library(table
  SOURCES table/cells.cc table/columns.cc table/number.cc table/row_parser.cc table/sample.cc
          table/table_layout.cc table/table_reader.cc table/text_file.cc table/word_counts.cc
  USES weir_io weir_job absl::strings FastFloat::fast_float PkgConfig::xxhash)

weir_library(data
  SOURCES data/array_file.cc data/batch_source.cc data/cache.cc data/cache_entry.cc data/dataset.cc
          data/job_data.cc data/labels.cc data/read_files.cc data/samples.cc data/scaling.cc
          data/split.cc data/text_columns.cc
  USES weir_model weir_table)

weir_library(cpu
  SOURCES cpu/bf16_products.cc cpu/convolution.cc cpu/cpu_layers.cc cpu/dense_products.cc
          cpu/layer_passes.cc cpu/sparse_passes.cc cpu/sparse_products.cc
  USES weir_device ${DNNL_LIBRARY} ${OpenMP_CXX_LIBRARIES})
weir_compile_alone(cpu/layer_passes.cc cpu/sparse_passes.cc)

weir_library(client
  SOURCES client/background_coder.cc
          client/batch_prefetcher.cc client/client.cc client/job_connection.cc
          client/noise_gain.cc client/participation.cc client/phase_timer.cc client/push_writer.cc
          client/replica.cc client/replica_journal.cc client/saved_state.cc
          client/script.cc client/shard_exchange.cc client/state_dir.cc client/stepper.cc
          client/id_numbers.cc client/row_cache.cc client/row_sums.cc
          client/subscription.cc client/table_client.cc
  USES absl::flat_hash_map weir_checkpoint weir_device weir_energy weir_report)

weir_library(train
  SOURCES train/evaluate.cc train/network.cc train/open_device.cc train/trainer.cc
  USES weir_cpu weir_data)

weir_library(runtime
  SOURCES service/session.cc service/worker_runtime.cc
  USES weir_client weir_metrics weir_rpc)

weir_library(worker SOURCES service/worker.cc USES weir_runtime weir_train)
