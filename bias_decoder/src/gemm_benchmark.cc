#include "gemm_benchmark.h"

#include <chrono>
#include <limits>
#include <stdexcept>

namespace unflicker {

double measure_gemm_seconds(const Model& model, int rows, bool decoder) {
  if (rows < 1 || rows > 1024) throw std::invalid_argument("rows must be 1 to 1024");
  std::vector<const Matrix*> matrices;
  const std::vector<Layer>& layers = (decoder ? model.decoder : model.encoder).layers;
  for (const Layer& l : layers)
    matrices.insert(matrices.end(), {&l.self.input, &l.self.output, &l.cross.input, &l.cross.output,
                                     &l.feed_forward.input});
  // The bound counts dense products, so a sparse matrix is timed by the dense one of equal size.
  for (const Layer& l : layers) {
    const Sublayer& ffn = l.feed_forward;
    matrices.push_back(ffn.output.layout() == Layout::kSparse ? &ffn.input : &ffn.output);
  }
  if (decoder)
    matrices.push_back(&model.get_packed_output());
  else
    for (const Matrix& matrix : model.cross_keys_and_values) matrices.push_back(&matrix);

  constexpr int kColumns = 256, kRepeats = 5;
  AlignedFloats x, y(rows * kColumns);
  QuantizedRows scratch;
  double best = std::numeric_limits<double>::infinity();
  for (int repeat = 0; repeat < kRepeats; ++repeat) {
    std::chrono::duration<double> total{0};
    for (const Matrix* matrix : matrices) {
      if (!matrix->outputs()) continue;
      x.assign(size_t(rows) * matrix->inputs(), 1);
      const InputRows input = matrix->input(x.data(), matrix->inputs(), rows, scratch);
      for (int row = 0; row < rows; ++row) matrix->prepare_row(input, row, scratch);
      const auto start = std::chrono::steady_clock::now();
      for (int first = 0; first < matrix->outputs(); first += kColumns)
        matrix->multiply(input, first, std::min(kColumns, matrix->outputs() - first),
                         {y.data(), kColumns});
      total += std::chrono::steady_clock::now() - start;
    }
    best = std::min(best, total.count());
  }
  return best;
}

}  // namespace unflicker
