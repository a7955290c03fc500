find_package(Catch2 REQUIRED)
find_package(rapidcheck REQUIRED)

add_library(weir_catch STATIC support/catch.cc)
target_link_libraries(weir_catch PUBLIC weir_flags Catch2::Catch2)
target_compile_options(weir_catch PRIVATE -O0)

# weir_suite(NAME SOURCES files... USES targets...) makes weir_NAME_suite, a group of test cases
# that a test program links. They are barely optimised, which compiles several times as fast.
function(weir_suite name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES" ${ARGN})
  add_library(weir_${name}_suite OBJECT ${ARG_SOURCES})
  target_link_libraries(weir_${name}_suite PUBLIC weir_catch rapidcheck ${ARG_USES})
  target_compile_options(weir_${name}_suite PRIVATE -Og)
endfunction()

weir_library(sim
  SOURCES sim/audit.cc sim/chaos.cc sim/network.cc sim/simulation.cc sim/table_audit.cc
          support/fixtures.cc support/memory_disk.cc
  USES weir_relay weir_selftest)

# The tests that every device must pass, and the main function of the programs that run them.
weir_suite(device
  SOURCES common/delta_kernels_test.cc common/mixed_devices_test.cc support/main.cc
          worker/layer_kernels_test.cc
  USES weir_sim)
weir_suite(common
  SOURCES common/blocks_test.cc common/cause_test.cc common/checkpoint_test.cc common/codec_test.cc
          common/energy_test.cc common/history_test.cc common/instruction_sets_test.cc
          common/job_test.cc common/limit_test.cc
  USES weir_sim)
weir_suite(server
  SOURCES server/early_stopping_test.cc server/guard_test.cc server/link_trial_test.cc
          server/membership_test.cc server/negotiation_test.cc
          server/pipeline_test.cc server/protocol_test.cc server/ratio_controller_test.cc server/script_test.cc
          server/relay_test.cc server/turns_test.cc server/window_test.cc sim/chaos_test.cc
  USES weir_sim)
weir_suite(rows
  SOURCES server/row_store_test.cc server/tables_test.cc
  USES weir_sim)
weir_suite(worker
  SOURCES worker/background_coder_test.cc worker/data_test.cc worker/number_test.cc
          worker/products_test.cc worker/row_sums_test.cc worker/training_test.cc
  USES weir_sim)
weir_suite(planner SOURCES planner/planner_test.cc planner/search_test.cc USES weir_planner weir_sim)

add_executable(weir_tests support/test_device.cc)
target_link_libraries(weir_tests PRIVATE
  weir_common_suite weir_device_suite weir_planner_suite weir_rows_suite weir_server_suite
  weir_worker_suite)

# The part of those tests that `./build.sh test-sanitize` builds with the sanitizers.
add_executable(weir_core_tests EXCLUDE_FROM_ALL support/test_device.cc)
target_link_libraries(weir_core_tests PRIVATE
  weir_common_suite weir_device_suite weir_rows_suite weir_server_suite)

# Stands in for the driver's library, under its name.
add_library(fake_nvml MODULE support/fake_nvml.cc)
target_link_libraries(fake_nvml PRIVATE weir_flags)
set_target_properties(fake_nvml PROPERTIES
  OUTPUT_NAME nvidia-ml SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/fake_nvml)
add_dependencies(weir_tests fake_nvml)
add_dependencies(weir_core_tests fake_nvml)
target_compile_definitions(weir_common_suite PRIVATE
  FAKE_NVML="${CMAKE_CURRENT_BINARY_DIR}/fake_nvml/libnvidia-ml.so.1")

# One CTest entry for each tag. The entry `other_tags` runs any test case whose tag is not listed.
set(unlisted "")
foreach(tag IN ITEMS background_coder bf16_products blocks cause chaos checkpoint codec data device early_stopping
    energy guard history instruction_sets job limit link_trial membership negotiation pipeline
    planner products protocol ratio_controller relay script search sparse_products tables training
    turns window)
  add_test(NAME ${tag} COMMAND weir_tests "[${tag}]" --warn NoAssertions)
  set_tests_properties(${tag} PROPERTIES LABELS quick TIMEOUT 600
    SKIP_REGULAR_EXPRESSION "SKIPPED: " FAIL_REGULAR_EXPRESSION "No test cases matched")
  string(APPEND unlisted "~[${tag}]")
endforeach()
add_test(NAME other_tags COMMAND weir_tests "${unlisted}")
set_tests_properties(other_tags PROPERTIES LABELS quick TIMEOUT 600)

# The same suite on a GPU. CTest lists it as skipped where there is none.
add_test(NAME device_on_gpu COMMAND weir_tests "[device]")
set_tests_properties(device_on_gpu PROPERTIES
  ENVIRONMENT WEIR_TEST_DEVICE=cuda SKIP_RETURN_CODE 77 TIMEOUT 600)

# These tests have a program of their own, because the others must run where there is no gRPC.
add_executable(weir_wire_tests common/wire_test.cc release/recorded_frames_test.cc)
target_link_libraries(weir_wire_tests PRIVATE weir_rpc weir_catch weir_proto weir_sim)
target_compile_definitions(weir_wire_tests PRIVATE FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
target_compile_options(weir_wire_tests PRIVATE -O0)
foreach(tag release wire)
  add_test(NAME ${tag} COMMAND weir_wire_tests "[${tag}]" --warn NoAssertions)
  set_tests_properties(${tag} PROPERTIES LABELS quick TIMEOUT 600)
endforeach()

add_executable(feature_daemon release/feature_daemon.cc)
target_link_libraries(feature_daemon PRIVATE weir_server weir_worker)
target_compile_options(feature_daemon PRIVATE -O0)

# release/record_frames.sh builds this against a release. It is built here so that it keeps compiling.
add_library(record_frames OBJECT release/record_frames.cc)
target_link_libraries(record_frames PRIVATE weir_rpc weir_proto weir_sim)
target_compile_options(record_frames PRIVATE -O0)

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
