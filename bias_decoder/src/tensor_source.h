// Reads named tensors into packed matrices.
#pragma once

#include <string>
#include <vector>

#include "matrix.h"

namespace unflicker {

// Provides tensors by names like "decoder.2.cross.query.weight". A weight is [outputs, inputs].
class TensorSource {
 public:
  virtual ~TensorSource() = default;
  // Returns `count` rows starting at `first`, valid until the next call. A bias that the family
  // lacks has no values. Throws if there is no such tensor of this shape.
  virtual DenseWeights read(const std::string& name, int rows, int columns, int first,
                            int count) = 0;

  // Copies a tensor of one row to `row`, or zeros for a missing bias. Returns `row`.
  float* read_row(const std::string& name, int size, float* row);

  // Calls visit(first row, block). Blocks of a megabyte keep peak memory near the packed size.
  template <typename Visit>
  void for_each_block(const std::string& name, int rows, int columns, Visit visit) {
    const int step = padded((1 << 18) / columns);
    for (int first = 0; first < rows; first += step)
      visit(first, read(name, rows, columns, first, std::min(step, rows - first)));
  }
};

// Concatenates the maps named `prefix` + part, so that one product computes all of them.
Matrix load_linear(TensorSource& tensors, const Kernels& kernels, Precision precision, Arena& arena,
                   const std::string& prefix, const std::vector<std::string>& parts, int inputs,
                   int outputs, Layout layout = Layout::kPanels);

}  // namespace unflicker
