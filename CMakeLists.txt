cmake_minimum_required(VERSION 3.25)
project(weir VERSION 0.2.0 LANGUAGES C CXX)

option(WEIR_CUDA "Build the CUDA plug-in if nvcc is found" ON)
option(WEIR_MPI "Build the MPI plug-in if MPI is found" ON)
option(WEIR_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Each target's sources are compiled as one file. Most of the compiler's time goes to templates that
# every source needs, such as the message variant and JSON, and this way it expands them only once.
set(CMAKE_UNITY_BUILD ON CACHE BOOL "Compile each target's sources as one file")
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# pip builds in a folder of its own, and paths relative to the sources let it share ccache's results.
find_program(CCACHE ccache)
if(SKBUILD AND CCACHE)
  foreach(language CXX CUDA)
    set(CMAKE_${language}_COMPILER_LAUNCHER
      ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
  endforeach()
endif()

include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

add_subdirectory(proto)
add_subdirectory(common)
add_subdirectory(server)
add_subdirectory(worker)
add_subdirectory(peer)
set(WEIR_OLDEST_GPU 75)  # as a compute capability; gpu/ sets it if it builds the plug-in
add_subdirectory(gpu)
add_subdirectory(planner)
add_subdirectory(deploy)
add_subdirectory(selftest)
add_subdirectory(cli)
add_subdirectory(bench)

# What users need: the program and its plug-ins. A machine without a GPU needs only cpu_program.
add_custom_target(cpu_program DEPENDS weir $<TARGET_NAME_IF_EXISTS:weir_mpi>)
add_custom_target(program DEPENDS cpu_program $<TARGET_NAME_IF_EXISTS:weir_cuda>)

add_subdirectory(python)
if(NOT SKBUILD)
  include(deploy/install.cmake)
endif()

include(CTest)
if(BUILD_TESTING)
  add_subdirectory(tests)
endif()
