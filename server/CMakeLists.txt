weir_library(server_core
  SOURCES coordinator/coordinator.cc coordinator/coordinator_saving.cc coordinator/coordinator_scripts.cc
          coordinator/coordinator_status.cc coordinator/coordinator_stopping.cc coordinator/crew.cc coordinator/dealer.cc
          control/energy_book.cc coordinator/fleet.cc control/founder.cc
          coordinator/gatherer.cc coordinator/governor.cc control/ledger.cc coordinator/lender.cc node/node.cc shard/pacer.cc
          shard/publisher.cc shard/recovery.cc shard/shard.cc shard/shard_node.cc
  USES weir_checkpoint weir_device weir_report)

weir_library(server
  SOURCES service/best_model.cc service/job_metrics.cc service/job_watch.cc service/resume.cc service/server.cc
  USES weir_server_core weir_metrics weir_rpc)
