# Adds the compiled files to the wheel: the module, the program in bin, and the plug-ins in lib.
# They use this machine's libraries. deploy/wheel/bundle.py adds those to a wheel for other machines.
add_custom_target(wheel_contents DEPENDS _core program)
# Modules whose pybind11 has the same name for the C++ library share their tables of types and
# exceptions. This module must not, because it may run on another libstdc++ than PyTorch's modules.
target_compile_definitions(_core PRIVATE PYBIND11_STDLIB="_weir")

install(TARGETS _core DESTINATION weir)
install(TARGETS weir DESTINATION weir/bin)
if(TARGET weir_cuda)
  # pip puts the cuBLAS that comes with PyTorch in one of these folders, for CUDA 13 or for CUDA 12.
  set_property(TARGET weir_cuda APPEND PROPERTY INSTALL_RPATH
    "$ORIGIN/../../nvidia/cu13/lib" "$ORIGIN/../../nvidia/cublas/lib")
  install(TARGETS weir_cuda weir_cuda_delta DESTINATION weir/lib)
  # The plug-ins contain the CUDA runtime. Its licence is in one of these places, depending on
  # whether NVIDIA's installer or its Python packages supplied the toolkit.
  file(REAL_PATH ${CMAKE_CUDA_COMPILER} nvcc)
  cmake_path(GET nvcc PARENT_PATH bin)
  file(GLOB licence ${bin}/../EULA.txt ${bin}/../*/nvidia_cuda_runtime*/licenses/License.txt)
  install(FILES ${licence} DESTINATION weir/licenses/cuda-runtime)
endif()
