#include "matrix.h"

#include <cstring>

namespace unflicker {

Matrix::Matrix(const Kernels& kernels, Precision precision, int inputs, int outputs, Arena& arena,
               Layout layout)
    : kernels_(&kernels),
      precision_(precision),
      layout_(precision == Precision::kInt8 ? layout : Layout::kPanels),
      inputs_(padded(inputs)),
      outputs_(padded(outputs)),
      panel_(layout_ == Layout::kPanels   ? kernels.panel
             : layout_ == Layout::kSparse ? kBlock
                                          : 1) {
  scales_ = arena.allocate<float>(outputs_);
  bias_ = arena.allocate<float>(outputs_);
  cells_ = arena.allocate<uint32_t>(size_t(cells_per_column()) * outputs_);
}

uint32_t* Matrix::get_first_cell(int column) const {
  const int in_panel = column % panel_;
  return cells_ + size_t(column - in_panel) * cells_per_column() + in_panel;
}

Matrix Matrix::to_panels(Arena& arena) const {
  if (layout_ != Layout::kColumns) return *this;
  Matrix packed = *this;
  packed.layout_ = Layout::kPanels;
  packed.panel_ = kernels_->panel;
  packed.cells_ = arena.allocate<uint32_t>(size_t(cells_per_column()) * outputs_);
  for (int column = 0; column < outputs_; ++column) {
    const uint32_t* cells = get_first_cell(column);
    uint32_t* packed_cells = packed.get_first_cell(column);
    for (int i = 0, count = cells_per_column(); i < count; ++i)
      packed_cells[i * kernels_->panel] = cells[i];
  }
  return packed;
}

void Matrix::set_column(int column, const float* values, std::vector<QuantizedBlock>& blocks) {
  uint32_t* cell = get_first_cell(column);
  const size_t panel = panel_;
  if (precision_ == Precision::kFp32) {
    for (int i = 0; i < inputs_; ++i) std::memcpy(cell + i * panel, values + i, 4);
    return;
  }
  scales_[column] = kernels_->quantize(values, inputs_, blocks.data(), 1);
  if (layout_ == Layout::kSparse) {
    int8_t* weight = reinterpret_cast<int8_t*>(cell - column % kBlock) +
                     get_sparse_position(column % kBlock, kernels_->lanes);
    for (const QuantizedBlock& block : blocks)
      for (int i = 0; i < kBlock; ++i, weight += kBlock) *weight = block.values[i];
    return;
  }
  const uint32_t zero = kernels_->weight_zero * 0x01010101u;
  for (const QuantizedBlock& block : blocks) {
    for (int i = 0; i < kBlock; i += 4, cell += panel) {
      uint32_t bytes;
      std::memcpy(&bytes, block.values + i, 4);
      *cell = bytes ^ zero;
    }
  }
}

void Matrix::set_columns(int first_column, const DenseWeights& weights) {
  constexpr int kGroup = 16;               // The columns in one cache line of an input row.
  const size_t stride = inputs_ + kGroup;  // Keeps the columns out of one cache set.
  std::vector<float> columns(kGroup * stride);
  std::vector<QuantizedBlock> blocks(inputs_ / kBlock);
  for (int first = 0; first < weights.outputs; first += kGroup) {
    const int count = std::min(kGroup, weights.outputs - first);
    const float* values = weights.values + first * weights.output_stride;
    if (weights.input_stride == 1) {
      for (int j = 0; j < count; ++j)
        std::copy_n(values + j * weights.output_stride, weights.inputs, &columns[j * stride]);
    } else {
      for (int i = 0; i < weights.inputs; ++i)
        for (int j = 0; j < count; ++j) columns[j * stride + i] = weights.at(i, first + j);
    }
    for (int j = 0; j < count; ++j)
      set_column(first_column + first + j, &columns[j * stride], blocks);
  }
}

void Matrix::get_column(int column, float* values) const {
  const uint32_t* cell = get_first_cell(column);
  const size_t panel = panel_;
  if (precision_ == Precision::kFp32) {
    for (int i = 0; i < inputs_; ++i) std::memcpy(values + i, cell + i * panel, 4);
    return;
  }
  const uint32_t zero = kernels_->weight_zero * 0x01010101u;
  const float scale = scales_[column];
  for (int start = 0; start < inputs_; start += kBlock) {
    int8_t bytes[kBlock];
    for (int i = 0; i < kBlock; i += 4, cell += panel) {
      const uint32_t signed_bytes = *cell ^ zero;
      std::memcpy(bytes + i, &signed_bytes, 4);
    }
    for (int i = 0; i < kBlock; ++i) values[start + i] = bytes[i] * scale;
  }
}

InputRows Matrix::input(const float* rows, int stride, int count, QuantizedRows& scratch) const {
  if (precision_ == Precision::kFp32) return {count, rows, stride};
  grow(scratch.blocks, size_t(count) * inputs_ / kBlock);
  grow(scratch.scales, count);
  if (layout_ != Layout::kSparse)
    return {count, rows, stride, scratch.blocks.data(), scratch.scales.data()};
  grow(scratch.quads, size_t(count) * inputs_ / 4);
  grow(scratch.sparse, count);
  return {count, rows, stride, scratch.blocks.data(), scratch.scales.data(), scratch.sparse.data()};
}

void Matrix::prepare_row(const InputRows& x, int row, QuantizedRows& scratch) const {
  if (!x.blocks) return;
  QuantizedBlock* blocks = &scratch.blocks[row];
  scratch.scales[row] = kernels_->quantize(x.values + row * x.stride, inputs_, blocks, x.count);
  if (x.sparse)
    scratch.sparse[row] =
        kernels_->list_nonzeros(blocks, x.count, inputs_, &scratch.quads[row * inputs_ / 4]);
}

void Matrix::multiply(const InputRows& x, int first_column, int columns,
                      const OutputRows& y) const {
  if (!columns) return;
  const PackedColumns w = {inputs_, columns, get_first_cell(first_column), scales_ + first_column,
                           bias_ + first_column};
  if (layout_ == Layout::kSparse) return kernels_->linear_sparse(x, w, y);
  (precision_ == Precision::kInt8 ? kernels_->linear_int8 : kernels_->linear_fp32)(x, w, y);
}

void Matrix::multiply_columns(const InputRows& x, int row, const int* columns, int count,
                              float* y) const {
  kernels_->multiply_columns(x, row, {inputs_, outputs_, cells_, scales_, bias_}, columns, count,
                             y);
}

}  // namespace unflicker
