weir_library(collective
  SOURCES all_reduce.cc communicator.cc gradient_sum.cc nccl.cc process_group.cc watchdog.cc
  USES weir_device weir_rpc)

weir_library(peer
  SOURCES all_gather_steps.cc all_reduce_steps.cc peer_exchange.cc rank.cc rank_coordinator.cc
          rank_coordinator_saving.cc
  USES weir_collective weir_server weir_worker)

# The state machine links no gRPC, so the simulation can use it.
weir_library(relay
  SOURCES relay/push_aggregator.cc relay/relay.cc relay/shard_copy.cc relay/shard_route.cc
  USES weir_client weir_shard)
weir_library(relay_daemon SOURCES relay/relay_daemon.cc USES weir_metrics weir_relay weir_rpc)

# A wheel is built without MPI, because it cannot include the MPI of the machines that install it.
if(NOT WEIR_MPI OR SKBUILD)
  return()
endif()
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI COMPONENTS CXX)
if(NOT MPI_FOUND)
  message(STATUS "No MPI: building without the exchanges that have no server")
  return()
endif()
add_library(weir_mpi MODULE mpi_communicator.cc)
target_link_libraries(weir_mpi PRIVATE weir_flags absl::statusor fmt::fmt MPI::MPI_CXX)
target_link_options(weir_mpi PRIVATE LINKER:--no-undefined)
