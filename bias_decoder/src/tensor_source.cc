#include "tensor_source.h"

namespace unflicker {

float* TensorSource::read_row(const std::string& name, int size, float* row) {
  const DenseWeights tensor = read(name, 1, size, 0, 1);
  for (int i = 0; i < size; ++i) row[i] = tensor.values ? tensor.at(i, 0) : 0;
  return row;
}

Matrix load_linear(TensorSource& tensors, const Kernels& kernels, Precision precision, Arena& arena,
                   const std::string& prefix, const std::vector<std::string>& parts, int inputs,
                   int outputs, Layout layout) {
  Matrix matrix;
  int column = 0;
  for (const std::string& part : parts) {
    tensors.for_each_block(
        prefix + part + ".weight", outputs, inputs, [&](int first, DenseWeights block) {
          // Allocate only after the first read has validated the sizes.
          if (column + first == 0)
            matrix =
                Matrix(kernels, precision, inputs, padded(outputs) * parts.size(), arena, layout);
          matrix.set_columns(column + first, block);
        });
    tensors.read_row(prefix + part + ".bias", outputs, matrix.bias() + column);
    column += padded(outputs);
  }
  return matrix;
}

}  // namespace unflicker
