weir_library(control
  SOURCES control/energy_totals.cc control/job_control.cc control/job_stats.cc
          control/loss_monitor.cc control/run_bootstrap.cc
  USES weir_checkpoint weir_report)

weir_library(tables
  SOURCES tables/copy_holder.cc tables/copy_link.cc tables/row_map.cc tables/slab_memory.cc
          tables/row_optimizer.cc
          tables/row_scan.cc tables/row_store.cc tables/row_table.cc tables/shard_tables.cc
  USES weir_protocol absl::flat_hash_map absl::flat_hash_set)
# A square root that may set errno keeps the compiler from vectorizing a loop.
target_compile_options(weir_tables PRIVATE -fno-math-errno)

weir_library(shard
  SOURCES shard/consistency_gate.cc shard/link_trials.cc shard/publisher.cc shard/recovery.cc
          shard/row_server.cc shard/shard.cc shard/shard_node.cc shard/staged_weights.cc
  USES weir_control weir_device weir_tables)

weir_library(coordinator
  SOURCES coordinator/batch_assigner.cc coordinator/checkpoint_fetch.cc coordinator/checkpointer.cc
          coordinator/coordinator.cc coordinator/final_barrier.cc coordinator/final_weights.cc
          coordinator/generation.cc coordinator/row_checkpoint.cc
          coordinator/membership_tracker.cc coordinator/ratio_controller.cc
          coordinator/sample_policy.cc coordinator/script_board.cc coordinator/shard_registry.cc
          coordinator/speed_balancer.cc coordinator/step_scheduler.cc coordinator/waiting_for.cc
          coordinator/window_controller.cc coordinator/worker_registry.cc
  USES weir_control weir_device)

weir_library(node SOURCES node/node.cc node/relayed_links.cc USES weir_coordinator weir_shard)

weir_library(server
  SOURCES service/best_model.cc service/job_metrics.cc service/job_monitor.cc service/mirror.cc
          service/mirror_store.cc service/mirror_sync.cc service/resume.cc service/server.cc
  USES weir_node weir_metrics weir_rpc)
