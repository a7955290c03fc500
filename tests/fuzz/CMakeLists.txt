# With the `fuzz` preset these are libFuzzer programs. Otherwise they only run the files that they
# are given, which checks that they still build and that their seed inputs pass.
function(fuzz_target name)
  add_executable(fuzz_${name} ${name}.cc)
  target_link_libraries(fuzz_${name} PRIVATE ${ARGN})
  if(WEIR_FUZZ)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    return()
  endif()
  target_sources(fuzz_${name} PRIVATE replay.cc)
  file(GLOB inputs CONFIGURE_DEPENDS inputs/${name}/*)
  add_test(NAME fuzz_inputs_${name} COMMAND fuzz_${name} ${inputs})
endfunction()

fuzz_target(checkpoint weir_checkpoint)
target_sources(fuzz_checkpoint PRIVATE ../support/memory_disk.cc)
fuzz_target(codec weir_codec)
fuzz_target(data weir_data)
fuzz_target(frame weir_rpc weir_proto weir_sim)
