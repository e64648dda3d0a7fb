// A linear map y = x w + bias, packed once for one instruction set and precision.
#pragma once

#include <vector>

#include "arena.h"
#include "kernels/kernels.h"

namespace unflicker {

enum class Precision { kFp32, kInt8 };

// kPanels suits multiply(). kColumns stores each column contiguously, for gathering a few of them.
// kSparse makes multiply() skip the zeros of rows from a ReLU. An fp32 matrix always uses kPanels.
enum class Layout { kPanels, kColumns, kSparse };

// A view of unpacked weights.
struct DenseWeights {
  const float* values;
  int inputs, outputs;
  ptrdiff_t input_stride, output_stride;

  float at(int input, int output) const {
    return values[input * input_stride + output * output_stride];
  }
};

// Scratch space for the quantized input rows of a product.
struct QuantizedRows {
  std::vector<QuantizedBlock> blocks;
  std::vector<float> scales;
  std::vector<SparseQuad> quads;
  std::vector<SparseRow> sparse;
};

// Calls visit(first, count) for groups of nearly equal size, of at most `max_rows` rows.
template <typename Visit>
void for_row_groups(int rows, int max_rows, Visit visit) {
  const int groups = (rows + max_rows - 1) / max_rows;
  for (int group = 0, first = 0; group < groups; ++group) {
    const int count = (rows - first) / (groups - group);
    visit(first, count);
    first += count;
  }
}

class Matrix {
 public:
  Matrix() = default;
  // Initially zero. `inputs` and `outputs` are padded to whole blocks.
  Matrix(const Kernels& kernels, Precision precision, int inputs, int outputs, Arena& arena,
         Layout layout = Layout::kPanels);

  int inputs() const { return inputs_; }
  int outputs() const { return outputs_; }
  Layout layout() const { return layout_; }
  float* bias() const { return bias_; }
  // Returns a copy in `arena` that has Layout::kPanels in place of Layout::kColumns, or else
  // itself.
  Matrix to_panels(Arena& arena) const;

  // `first_column` must be a multiple of kBlock.
  void set_columns(int first_column, const DenseWeights& weights);
  // Writes inputs() values, unless the layout is sparse. An embedding is a column of the tied
  // output layer.
  void get_column(int column, float* values) const;

  // The result points into `rows` and `scratch`. Each of its rows must then be prepared.
  InputRows input(const float* rows, int stride, int count, QuantizedRows& scratch) const;
  void prepare_row(const InputRows& x, int row, QuantizedRows& scratch) const;
  // Column `first_column` of the product is written to column 0 of `y`.
  void multiply(const InputRows& x, int first_column, int columns, const OutputRows& y) const;
  // For int8 in Layout::kColumns: sets y[i] to column columns[i] of one row of the product.
  void multiply_columns(const InputRows& x, int row, const int* columns, int count, float* y) const;

 private:
  // Both precisions store a column as 4-byte cells, one panel width apart.
  int cells_per_column() const { return precision_ == Precision::kInt8 ? inputs_ / 4 : inputs_; }
  uint32_t* get_first_cell(int column) const;
  void set_column(int column, const float* values, std::vector<QuantizedBlock>& blocks);

  const Kernels* kernels_ = nullptr;
  Precision precision_ = Precision::kFp32;
  Layout layout_ = Layout::kPanels;
  int inputs_ = 0, outputs_ = 0, panel_ = 0;
  uint32_t* cells_ = nullptr;
  float* scales_ = nullptr;
  float* bias_ = nullptr;
};

}  // namespace unflicker
