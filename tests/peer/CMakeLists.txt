# Every rank runs the same suite under mpirun, once on the CPU and once on the CUDA back end in the
# host harness.
if(NOT TARGET weir_mpi)
  add_test(NAME all_reduce COMMAND sh -c "echo 'no MPI'; exit 77")
  set_tests_properties(all_reduce PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()

add_library(weir_peer_suite OBJECT all_reduce_test.cc)
target_link_libraries(weir_peer_suite PUBLIC weir_collective weir_catch)
target_compile_options(weir_peer_suite PRIVATE -O2)
add_dependencies(weir_peer_suite weir_mpi)

function(peer_tests name program)
  foreach(ranks IN LISTS ARGN)
    add_test(NAME ${name}_${ranks} COMMAND ${MPIEXEC_EXECUTABLE} --allow-run-as-root --oversubscribe
      --bind-to none --mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo
      --mca mpi_yield_when_idle 1 -n ${ranks} $<TARGET_FILE:${program}> --abort)
    set_tests_properties(${name}_${ranks} PROPERTIES
      TIMEOUT 900 PROCESSORS 2 ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)  # Open MPI leaks
  endforeach()
endfunction()

add_executable(weir_peer_tests on_cpu.cc)
target_link_libraries(weir_peer_tests PRIVATE weir_peer_suite)
peer_tests(all_reduce weir_peer_tests 1 2 3 4 7)

if(TARGET weir_cuda_host)
  add_library(fake_nccl SHARED fake_nccl.cc)
  target_link_libraries(fake_nccl PRIVATE weir_flags)
  set_target_properties(fake_nccl PROPERTIES
    OUTPUT_NAME nccl SOVERSION 2 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/fake_nccl)
  add_executable(weir_peer_host_tests on_host.cc)
  target_link_libraries(weir_peer_host_tests PRIVATE weir_peer_suite fake_nccl ${host_backend})
  peer_tests(all_reduce_on_host weir_peer_host_tests 2 3 4 7)
endif()
