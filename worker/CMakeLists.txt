weir_library(client
  SOURCES client/borrower.cc client/client.cc client/client_steps.cc client/replica.cc
          client/script.cc client/shard_exchange.cc client/state_dir.cc client/subscription.cc
  USES weir_checkpoint weir_device weir_report)

weir_library(data
  SOURCES data/array.cc data/array_file.cc data/batch_source.cc data/dataset.cc data/scaling.cc
  USES weir_model PkgConfig::xxhash ZLIB::ZLIB)

weir_library(cpu
  SOURCES cpu/bf16_products.cc cpu/cpu_layers.cc cpu/dense_products.cc cpu/layer_passes.cc
          cpu/sparse_passes.cc cpu/sparse_products.cc
  USES weir_device ${DNNL_LIBRARY} ${OpenMP_CXX_LIBRARIES})

weir_library(train
  SOURCES train/evaluate.cc train/network.cc train/open_device.cc train/trainer.cc
  USES weir_cpu weir_data)

weir_library(station
  SOURCES service/session.cc service/station.cc
  USES weir_client weir_metrics weir_rpc)

weir_library(worker SOURCES service/worker.cc USES weir_station weir_train)
