add_executable(bare_products speed/bare_products.cc)
target_link_libraries(bare_products PRIVATE weir_cpu)

add_executable(weir_bare gpu/bare.cc)
target_link_libraries(weir_bare PRIVATE weir_selftest)

add_executable(bare_client capacity/bare_client.cc)
target_link_libraries(bare_client PRIVATE weir_client weir_rpc)

add_executable(alone speed/alone.cc)
target_link_libraries(alone PRIVATE weir_train)

add_executable(load capacity/load.cc capacity/recording.cc)
target_link_libraries(load PRIVATE weir_client weir_rpc weir_train)

add_executable(paced_worker planner/paced_worker.cc)
target_link_libraries(paced_worker PRIVATE weir_worker)

add_executable(reduce_latency speed/reduce_latency.cc)
target_link_libraries(reduce_latency PRIVATE weir_collective)

add_executable(row_rates tables/row_rates.cc)
target_link_libraries(row_rates PRIVATE weir_tables)
