# The models of time, memory, loss and price, and the search for the best plan.
weir_library(planner
  SOURCES catalog.cc gpus.cc loss_model.cc pricing.cc problem.cc profile.cc projection.cc records.cc
          roofline.cc search.cc sizes.cc step_model.cc workload.cc
  USES weir_data weir_device weir_report)

# Applies those models to a user's job. It is a separate library because profiling needs gRPC, and
# the models' tests must run where gRPC is not installed.
weir_library(job_planner
  SOURCES analysis.cc forecast.cc model_summary.cc plan_description.cc plan_inputs.cc plan_job.cc
          profiler.cc provenance.cc recommendation.cc
  USES weir_deploy weir_local weir_planner weir_train)
weir_barely_optimise(weir_job_planner)
target_compile_definitions(weir_planner PUBLIC WEIR_OLDEST_GPU=${WEIR_OLDEST_GPU})
