weir_library(server_core
  SOURCES coordinator/coordinator.cc coordinator/coordinator_saving.cc coordinator/coordinator_scripts.cc
          coordinator/coordinator_status.cc coordinator/coordinator_stopping.cc coordinator/worker_registry.cc coordinator/step_scheduler.cc
          control/energy_totals.cc coordinator/shard_registry.cc control/run_bootstrap.cc
          coordinator/checkpoint_fetch.cc coordinator/ratio_controller.cc control/job_stats.cc coordinator/batch_assigner.cc node/node.cc shard/consistency_gate.cc
          shard/publisher.cc shard/recovery.cc shard/shard.cc shard/shard_node.cc
  USES weir_checkpoint weir_device weir_report)

weir_library(server
  SOURCES service/best_model.cc service/job_metrics.cc service/job_watch.cc service/resume.cc service/server.cc
  USES weir_server_core weir_metrics weir_rpc)
