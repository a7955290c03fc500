find_package(Catch2 REQUIRED)
find_package(rapidcheck REQUIRED)

# The tests that every device must pass, and what they stand on.
add_library(weir_device_suite OBJECT
  support/main.cc support/fixtures.cc
  common/delta_kernels_test.cc worker/layer_kernels_test.cc common/mixed_devices_test.cc)
target_link_libraries(weir_device_suite PUBLIC
  weir_selftest Catch2::Catch2 rapidcheck)
target_compile_options(weir_device_suite PUBLIC -O1)  # the tests' own code; it compiles much faster

add_executable(weir_tests
  sim/audit.cc sim/chaos.cc sim/network.cc sim/simulation.cc support/memory_disk.cc support/test_device.cc
  common/blocks_test.cc sim/chaos_test.cc common/checkpoint_test.cc common/codec_test.cc worker/data_test.cc
  server/early_stopping_test.cc common/energy_test.cc server/ratio_controller_test.cc common/instruction_sets_test.cc common/job_test.cc
  server/membership_test.cc worker/number_test.cc planner/planner_test.cc worker/products_test.cc server/protocol_test.cc
  server/script_test.cc planner/search_test.cc worker/training_test.cc)
target_link_libraries(weir_tests PRIVATE weir_device_suite weir_planner)

# Stands in for the driver's library, under its name.
add_library(fake_nvml MODULE support/fake_nvml.cc)
target_link_libraries(fake_nvml PRIVATE weir_flags)
set_target_properties(fake_nvml PROPERTIES
  OUTPUT_NAME nvidia-ml SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/fake_nvml)
add_dependencies(weir_tests fake_nvml)
set_source_files_properties(common/energy_test.cc PROPERTIES
  COMPILE_DEFINITIONS FAKE_NVML="${CMAKE_CURRENT_BINARY_DIR}/fake_nvml/libnvidia-ml.so.1")

foreach(tag blocks chaos checkpoint codec data device early_stopping energy ratio_controller instruction_sets job membership planner products protocol script search training)
  add_test(NAME ${tag} COMMAND weir_tests "[${tag}]" --warn NoAssertions)
  set_tests_properties(${tag} PROPERTIES TIMEOUT 600)
endforeach()

# The same suite on a GPU. CTest lists it as skipped where there is none.
add_test(NAME device_on_gpu COMMAND weir_tests "[device]")
set_tests_properties(device_on_gpu PROPERTIES
  ENVIRONMENT WEIR_TEST_DEVICE=cuda SKIP_RETURN_CODE 77 TIMEOUT 600)

# Apart, because the others must run where there is no gRPC.
add_executable(weir_wire_tests common/wire_test.cc)
target_link_libraries(weir_wire_tests PRIVATE weir_rpc weir_proto Catch2::Catch2)
target_compile_options(weir_wire_tests PRIVATE -O0)
add_test(NAME wire COMMAND weir_wire_tests)

add_subdirectory(fuzz)
if(WEIR_TSAN)
  # Protocol Buffers' headers would add members that the distribution's library does not have.
  target_compile_options(weir_proto PUBLIC -U__SANITIZE_THREAD__)
  foreach(program weir weir_tests)
    target_sources(${program} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/support/tsan_abseil.cc)
  endforeach()
else()
  add_subdirectory(cuda_host)  # it has AddressSanitizer, which excludes ThreadSanitizer
endif()
add_subdirectory(peer)
