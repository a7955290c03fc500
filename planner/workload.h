// What one step of a model asks of a device, layer by layer.
#pragma once

#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/job/job.h"

namespace weir {

// An amount that grows with the batch.
struct Affine {
  double fixed = 0;
  double per_sample = 0;

  double At(double batch) const { return fixed + per_sample * batch; }
  Affine& operator+=(const Affine& other) {
    return *this = {fixed + other.fixed, per_sample + other.per_sample};
  }
};

// Both passes. FLOPs are those of products and convolutions, and a multiply-add is 2.
struct LayerLoad {
  std::string name;
  int64_t parameters = 0;
  Affine flops;
  Affine bytes;   // read and written
  Affine memory;  // live at the step's peak
};

struct Workload {
  int64_t batch_size = 0;
  Precision precision = Precision::kFloat32;
  std::vector<LayerLoad> layers;  // the loss and the optimizer among them

  LayerLoad Total() const;
};

// "conv1d 128 x 20, relu"
std::string LayerName(const Layer& layer);

// For a built-in model, whose inputs have passed CheckExtents.
Workload DescribeWorkload(const Job& job, int64_t inputs);

// Reads what weir.torch.describe has written.
StatusOr<Workload> ReadWorkload(const std::string& path);

}  // namespace weir
