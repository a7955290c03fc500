add_executable(weir
  analyze.cc certs.cc check.cc csv_cell.cc deploy.cc eval.cc export.cc main.cc plan.cc predict.cc
  profile.cc relay.cc report.cc run.cc scoring.cc selftest.cc server.cc status.cc stop.cc
  support.cc worker.cc)
target_link_libraries(weir PRIVATE
  weir_deploy weir_job_planner weir_local weir_peer weir_relay_daemon weir_selftest weir_server
  weir_worker CLI11::CLI11)
# The commands are slow to optimise fully, and the work that takes time is in the libraries.
target_compile_options(weir PRIVATE -O1)
set_source_files_properties(main.cc PROPERTIES COMPILE_DEFINITIONS WEIR_VERSION="${PROJECT_VERSION}")
weir_compile_alone(main.cc)
