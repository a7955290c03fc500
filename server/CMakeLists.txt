weir_library(server_core
  SOURCES core/coordinator.cc core/coordinator_saving.cc core/coordinator_scripts.cc
          core/coordinator_status.cc core/coordinator_stopping.cc core/crew.cc core/dealer.cc
          core/energy_book.cc core/fleet.cc core/founder.cc
          core/gatherer.cc core/governor.cc core/ledger.cc core/lender.cc core/node.cc core/pacer.cc
          core/publisher.cc core/recovery.cc core/shard.cc core/shard_node.cc
  USES weir_checkpoint weir_device weir_report)

weir_library(server
  SOURCES service/best_model.cc service/job_metrics.cc service/job_watch.cc service/resume.cc service/server.cc
  USES weir_server_core weir_metrics weir_rpc)
