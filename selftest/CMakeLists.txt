# Nothing here links gRPC, so the self-test also runs on a machine without it.
weir_library(selftest
  SOURCES delta_checks.cc generated_data.cc layer_checks.cc local_cluster.cc selftest.cc servers.cc
          speeds.cc
  USES weir_client weir_node weir_train)
