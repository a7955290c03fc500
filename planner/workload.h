// The arithmetic, memory traffic and memory of one training step, layer by layer.
#pragma once

#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/job/job.h"

namespace weir {

// An amount that is linear in the batch size.
struct Affine {
  double fixed = 0;
  double per_sample = 0;

  double At(double batch) const { return fixed + per_sample * batch; }
  Affine& operator+=(const Affine& other) {
    return *this = {fixed + other.fixed, per_sample + other.per_sample};
  }
};

// One layer's load in the forward and backward passes together. Only the FLOPs of matrix products
// and convolutions are counted, and a multiply-add counts as 2.
struct LayerLoad {
  std::string name;
  int64_t parameters = 0;
  Affine flops;
  Affine bytes;   // the bytes that are read and written
  Affine memory;  // the bytes that are in use at the step's peak
};

struct Workload {
  int64_t batch_size = 0;
  Precision precision = Precision::kFloat32;
  std::vector<LayerLoad> layers;  // includes entries for the loss and the optimizer

  LayerLoad Total() const;
};

// Returns a name such as "conv1d 128 x 20, relu".
std::string LayerName(const Layer& layer);

// Describes a built-in model. `inputs` is the size of a sample, and must have passed CheckExtents.
Workload DescribeWorkload(const Job& job, int64_t inputs);

// Reads a file that weir.torch.describe wrote.
StatusOr<Workload> ReadWorkload(const std::string& path);

}  // namespace weir
