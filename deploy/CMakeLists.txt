weir_library(deploy
  SOURCES deployment.cc job_copy.cc kubernetes.cc quoting.cc slurm.cc systemd.cc write_deployment.cc
  USES weir_tls absl::strings PkgConfig::xxhash)
file(GLOB_RECURSE templates RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS templates/*)
weir_embed(weir_deploy DeployTemplate templates ${templates})

weir_library(local
  SOURCES local/children.cc local/daemons.cc local/launch.cc local/progress.cc
          local/run_ranks.cc local/supervisor.cc
  USES weir_server weir_train)

weir_barely_optimise(weir_deploy weir_local)
