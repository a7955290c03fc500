# `cmake --install`. The wheel has rules of its own.
include(GNUInstallDirs)
install(TARGETS weir)
if(TARGET weir_cuda)
  install(TARGETS weir_cuda weir_cuda_delta DESTINATION lib/weir)
endif()
install(FILES deploy/completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME weir)
install(FILES deploy/templates/monitoring/alerts.yml deploy/templates/monitoring/dashboard.json
  DESTINATION ${CMAKE_INSTALL_DATADIR}/weir)
install(FILES README.md TYPE DOC)
install(FILES LICENSE TYPE DOC RENAME copyright)
install(DIRECTORY docs examples TYPE DOC PATTERN data EXCLUDE PATTERN __pycache__ EXCLUDE)
