if(NOT WEIR_CUDA)
  return()
endif()
find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(NOT CMAKE_CUDA_COMPILER)
  message(STATUS "No nvcc: building without the CUDA plug-in")
  return()
endif()
execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_version)
if(NOT nvcc_version MATCHES "release ([0-9]+)" OR CMAKE_MATCH_1 LESS 12)
  message(WARNING "${CMAKE_CUDA_COMPILER} is older than CUDA 12: building without the plug-in")
  return()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  # Code for every family of cards from the P100 on that this toolkit knows. Code also runs on later
  # cards of the same major version, and the last family's PTX serves cards newer than the toolkit.
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-arch OUTPUT_VARIABLE known)
  foreach(family 60 70 75 80 86 89 90 100 120)
    if(known MATCHES "compute_${family}\n")
      list(APPEND CMAKE_CUDA_ARCHITECTURES ${family}-real)
      set(newest ${family})
    endif()
  endforeach()
  list(APPEND CMAKE_CUDA_ARCHITECTURES ${newest}-virtual)
endif()
if(CMAKE_CUDA_ARCHITECTURES MATCHES "^[0-9]+")
  set(WEIR_OLDEST_GPU ${CMAKE_MATCH_0} PARENT_SCOPE)
endif()
enable_language(CUDA)
# CMake knows nvcc's C++20 flag only from version 3.25.2, and Debian 12 has 3.25.1.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_STANDARD 20)
find_package(CUDAToolkit REQUIRED)

add_library(weir_cuda_core OBJECT
  cuda_device.cc cuda_comm_stream.cc delta_kernels.cu upload_stream.cc comm_kernels.cu memory.cc open_gpu.cc)
target_link_libraries(weir_cuda_core PUBLIC weir_base CUDA::cudart_static)
# Without fused multiply-adds, the optimizer stores the same bits as on a CPU.
target_compile_options(weir_cuda_core PUBLIC $<$<COMPILE_LANGUAGE:CUDA>:--fmad=false
  -Xptxas=--warn-on-spills,--warn-on-local-memory-usage$<$<BOOL:${WEIR_WERROR}>:,--warning-as-error>>)
target_link_options(weir_cuda_core INTERFACE $<HOST_LINK:LINKER:--no-undefined>)

add_library(weir_cuda MODULE conv_kernels.cu cuda_layers.cc layer_kernels.cu plugin.cc)
target_link_libraries(weir_cuda PRIVATE weir_cuda_core CUDA::cublas)

# This plug-in does not link cuBLAS, because a script's PyTorch may bring another version of it.
add_library(weir_cuda_delta MODULE delta_plugin.cc)
target_link_libraries(weir_cuda_delta PRIVATE weir_cuda_core)
add_dependencies(weir_cuda weir_cuda_delta)
