# Compiles the CUDA plug-in's own sources for the CPU against the headers in include/, and tests
# them under AddressSanitizer. The result is a test double, which is never shipped or timed.
find_package(Boost REQUIRED COMPONENTS context)

set(gpu ${PROJECT_SOURCE_DIR}/gpu)
set(backend conv_kernels.cu cuda_device.cc cuda_comm_stream.cc cuda_layers.cc delta_kernels.cu upload_stream.cc
  comm_kernels.cu layer_kernels.cu memory.cc open_gpu.cc plugin.cc)

weir_library(cuda_host SOURCES blas.cc grid.cc memory.cc streams.cc USES weir_base Boost::context)
target_include_directories(weir_cuda_host BEFORE PUBLIC include)
target_compile_options(weir_cuda_host PUBLIC -O2 -g1 -fsanitize=address)
target_link_options(weir_cuda_host PUBLIC
  -fsanitize=address LINKER:-T,${CMAKE_CURRENT_SOURCE_DIR}/shared_memory.ld)

function(host_objects target source)
  set_source_files_properties(${source} PROPERTIES LANGUAGE CXX)
  add_library(${target} OBJECT ${source})
  target_link_libraries(${target} PUBLIC weir_cuda_host)
  # shared_memory.ld finds the kernels' objects by the names of their sources.
  set_target_properties(${target} PROPERTIES UNITY_BUILD OFF)
endfunction()

foreach(file IN LISTS backend)
  host_objects(host_${file} ${gpu}/${file})
endforeach()
host_objects(host_delta_plugin ${gpu}/delta_plugin.cc)
host_objects(host_suite "test_device.cc;harness_test.cc")

# Builds a program that runs the device test suite on the given objects of the CUDA back end.
function(host_program name)
  add_executable(${name})
  target_link_libraries(${name} PRIVATE host_suite weir_device_suite ${ARGN})
endfunction()

function(host_test name program filter)
  add_test(NAME ${name} COMMAND ${program} ${filter} --abort)
  set_tests_properties(${name} PROPERTIES
    LABELS cuda-host TIMEOUT 900 ENVIRONMENT "RC_PARAMS=seed=1 max_success=25")
endfunction()

list(TRANSFORM backend PREPEND host_ OUTPUT_VARIABLE objects)
set(host_backend ${objects} PARENT_SCOPE)
host_program(weir_host_tests ${objects})
host_test(device_on_host weir_host_tests "[device]")
host_test(host_harness weir_host_tests "[harness]")

# The plug-in of scripts, which tests/pytorch/test_cuda_binding.py loads into Python.
set(script_objects ${objects})
list(REMOVE_ITEM script_objects host_plugin.cc host_cuda_layers.cc)
add_library(host_script_plugin MODULE script_memory.cc)
target_link_libraries(host_script_plugin PRIVATE host_delta_plugin ${script_objects})
set_target_properties(host_script_plugin PROPERTIES
  OUTPUT_NAME weir_cuda_delta LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/script_plugin)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/script_plugin)
file(CREATE_LINK libweir_cuda_delta.so ${CMAKE_CURRENT_BINARY_DIR}/script_plugin/libcuda.so.1 SYMBOLIC)

# Builds the back end with `right` in `file` changed to `wrong`. The test passes if the suite then
# fails with `symptom`.
function(planted_fault name file right wrong symptom)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${gpu}/${file})
  file(READ ${gpu}/${file} text)
  string(REPLACE "${right}" "${wrong}" faulty "${text}")
  if(faulty STREQUAL text)
    message(FATAL_ERROR "Cannot plant ${name}: gpu/${file} no longer has '${right}'")
  endif()
  set(copy ${CMAKE_CURRENT_BINARY_DIR}/${name}/${file})
  file(CONFIGURE OUTPUT ${copy} CONTENT "${faulty}" @ONLY)
  host_objects(${name}_object ${copy})
  list(REMOVE_ITEM objects host_${file})
  host_program(${name} ${name}_object ${objects})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${name})
  host_test(catches_${name} ${name} "${ARGN}")
  set_tests_properties(catches_${name} PROPERTIES PASS_REGULAR_EXPRESSION "${symptom}")
endfunction()

planted_fault(missing_barrier layer_kernels.cu "__syncthreads()" "(void)0"
  "FAILED:.*ProductError.*inf < " "a dense layer's products*")
planted_fault(wrong_leading_dimension cuda_layers.cc "op_b == CUBLAS_OP_N ? k : n" "k"
  "FAILED:.*CUBLAS_STATUS_INVALID_VALUE" "a dense layer's products*")
planted_fault(missing_stream_wait cuda_device.cc "WaitFor(cuda_stream)" "failure_"
  "FAILED:.*device not ready" "bf16 rounds*")
planted_fault(missing_event_wait upload_stream.cc "cudaStreamWaitEvent(user, copied_.get(), 0)" "(void)user"
  "FAILED:.*target.Read" "work that is queued after StartUpload*")
planted_fault(write_out_of_bounds layer_kernels.cu " || column >= width" ""
  "AddressSanitizer.*WRITE of size 4" "a dense layer's products*")
