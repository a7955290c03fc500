weir_library(planner
  SOURCES catalog.cc gpus.cc loss_model.cc pricing.cc problem.cc profile.cc projection.cc records.cc
          roofline.cc search.cc sizes.cc step_model.cc workload.cc
  USES weir_data weir_device weir_report)
