# Adds the compiled files to the wheel: the module, the program in bin, and in lib the plug-ins and
# every library that a machine with Python cannot be expected to have.

# An RPATH, unlike a RUNPATH, also applies to the libraries' own dependencies.
foreach(target _core weir)
  set_property(TARGET ${target} APPEND PROPERTY LINK_OPTIONS LINKER:--disable-new-dtags)
endforeach()
set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/lib)
set_target_properties(weir PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
add_custom_target(wheel_contents DEPENDS _core program)

install(TARGETS _core DESTINATION weir)

install(TARGETS weir DESTINATION weir/bin)
if(TARGET weir_cuda)
  install(TARGETS weir_cuda weir_cuda_delta DESTINATION weir/lib)
endif()

install(CODE [[
  # OpenSSL and zlib are left to the system, since Python loads its own under the same names.
  file(GET_RUNTIME_DEPENDENCIES
    EXECUTABLES $<TARGET_FILE:weir> MODULES $<TARGET_FILE:_core>
    RESOLVED_DEPENDENCIES_VAR libraries
    PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+|z|ssl|crypto)\\.so")
  set(package ${CMAKE_INSTALL_PREFIX}/weir)
  file(MAKE_DIRECTORY ${package}/lib ${package}/licenses)
  foreach(library IN LISTS libraries)
    # A wheel cannot hold symbolic links, so each library is copied under the name that the loader
    # asks for.
    cmake_path(GET library FILENAME name)
    file(COPY_FILE ${library} ${package}/lib/${name})
    execute_process(COMMAND dpkg-query --search */${name} OUTPUT_VARIABLE owner ERROR_QUIET)
    string(REGEX MATCH "^[^:]+" owner "${owner}")
    if(EXISTS /usr/share/doc/${owner}/copyright)
      file(COPY_FILE /usr/share/doc/${owner}/copyright ${package}/licenses/${owner})
    endif()
  endforeach()
]])
