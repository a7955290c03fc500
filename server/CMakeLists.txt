weir_library(server_core
  SOURCES core/dealer.cc core/ledger.cc core/lobby.cc core/node.cc core/pacer.cc core/run.cc
          core/shard.cc
  USES weir_device weir_protocol weir_report)

weir_library(server SOURCES service/server.cc USES weir_server_core weir_metrics weir_rpc)
