set(generated ${PROJECT_BINARY_DIR}/generated)
set(sources ${generated}/proto/weir.pb.cc ${generated}/proto/weir.grpc.pb.cc)
add_custom_command(
  OUTPUT ${sources} ${generated}/proto/weir.pb.h ${generated}/proto/weir.grpc.pb.h
  COMMAND ${CMAKE_COMMAND} -E make_directory ${generated}
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out ${generated} --grpc_out ${generated}
          --plugin=protoc-gen-grpc=${GRPC_PLUGIN} ${CMAKE_CURRENT_SOURCE_DIR}/weir.proto
  DEPENDS weir.proto
  VERBATIM)

add_library(weir_proto STATIC ${sources})
target_include_directories(weir_proto SYSTEM PUBLIC ${generated} ${GRPC_INCLUDE_DIR})
target_link_libraries(weir_proto PUBLIC
  ${GRPCPP_LIBRARY} ${GRPC_LIBRARY} ${GPR_LIBRARY} absl::cord absl::synchronization
  protobuf::libprotobuf)
