// Compares every kernel with a scalar reference, on each instruction set of this CPU.
#include <algorithm>
#include <functional>
#include <numeric>
#include <random>
#include <vector>

#include "check.h"
#include "dense_attention.h"
#include "kernels/dispatch.h"
#include "matrix.h"

using namespace unflicker;

namespace {

using Values = std::vector<float>;
using Pattern = std::function<float(int)>;

float sample_normal(int = 0) {
  static std::mt19937 generator(1);
  static std::normal_distribution<float> normal;
  return normal(generator);
}

// Rows of `size` values, each padded with zeros.
Values make_rows(int rows, int size, const Pattern& pattern = sample_normal) {
  Values values(size_t(rows) * padded(size));
  for (int r = 0; r < rows; ++r)
    for (int i = 0; i < size; ++i) values[r * padded(size) + i] = pattern(i);
  return values;
}

// Among them, the worst cases of AVX2's saturating pairs and 16-bit sums.
const Pattern kPatterns[] = {
    sample_normal,
    [](int) { return 1.f; },
    [](int) { return -3.f; },
    [](int i) { return i % 2 ? 1.f : -1.f; },
    [](int i) { return i % 64 < 2 ? 5.f : 0.f; },
    [](int i) { return i % 64 == 0 || i % 64 == 4 ? -5.f : 0.f; },
    [](int i) { return sample_normal() * (i == 7 ? 100 : 1); },
    [](int i) { return i % 50 == 3 ? std::abs(sample_normal()) : 0.f; },
    [](int) { return 0.f; },
};

std::vector<double> quantize_and_dequantize(const Kernels& kernels, const float* row, int size) {
  std::vector<QuantizedBlock> blocks(size / kBlock);
  const double step = kernels.quantize(row, size, blocks.data(), 1);
  double largest = 0;
  std::vector<double> rounded(size);
  for (int i = 0; i < size; ++i) {
    rounded[i] = step * blocks[i / kBlock].values[i % kBlock];
    expect_near(rounded[i], row[i], 0.501 * step, "quantize");
    largest = std::max<double>(largest, std::abs(row[i]));
  }
  expect(largest == 0 || step < largest / 31, "quantize uses its range");
  return rounded;
}

void test_product(const Kernels& kernels, Precision precision, int rows, int inputs, int outputs,
                  const Pattern& input_pattern, const Pattern& weight_pattern) {
  const int size = padded(inputs);
  const Values x = make_rows(rows, inputs, input_pattern),
               w = make_rows(outputs, inputs, weight_pattern);
  Arena arena;
  Matrix matrix(kernels, precision, inputs, outputs, arena);
  matrix.set_columns(0, {w.data(), inputs, outputs, 1, size});
  std::generate_n(matrix.bias(), outputs, [] { return sample_normal(); });
  const auto multiply = [&](int first, int count, Store store) {
    QuantizedRows scratch;
    Values y(size_t(count) * matrix.outputs(), 1);
    const InputRows input = matrix.input(&x[first * size], size, count, scratch);
    for (int row = 0; row < count; ++row) matrix.prepare_row(input, row, scratch);
    matrix.multiply(input, 0, matrix.outputs(), {y.data(), matrix.outputs(), store});
    return y;
  };
  const auto apply_precision = [&](const float* row) {
    return precision == Precision::kInt8 ? quantize_and_dequantize(kernels, row, size)
                                         : std::vector<double>(row, row + size);
  };
  std::vector<std::vector<double>> columns;
  for (int j = 0; j < outputs; ++j) {
    columns.push_back(apply_precision(&w[j * size]));
    Values stored(size);
    matrix.get_column(j, stored.data());
    for (int i = 0; i < size; ++i) expect_near(stored[i], columns[j][i], 1e-4, "get_column");
  }
  const Values batch_output = multiply(0, rows, Store::kPlain);
  const Values added = multiply(0, rows, Store::kAdd);
  for (int r = 0; r < rows; ++r) {
    const auto row = apply_precision(&x[r * size]);
    const Values single_row_output = multiply(r, 1, Store::kRelu);
    for (int j = 0; j < outputs; ++j) {
      double sum = matrix.bias()[j], magnitude = std::abs(sum);
      for (int i = 0; i < size; ++i) {
        sum += row[i] * columns[j][i];
        magnitude += std::abs(row[i] * columns[j][i]);
      }
      const float actual = batch_output[r * matrix.outputs() + j];
      expect_near(actual, sum, 2e-5 * magnitude, "linear");
      expect(single_row_output[j] == std::max(actual, 0.f),
             "a single row is bit-identical, with ReLU");
      expect(added[r * matrix.outputs() + j] == actual + 1, "the product is added");
    }
  }
}

void test_sparse_product(const Kernels& kernels, int rows, const Pattern& input_pattern,
                         const Pattern& weight_pattern) {
  constexpr int kInputs = 190, kOutputs = 130;
  const Values x = make_rows(rows, kInputs, [&](int i) { return std::max(0.f, input_pattern(i)); }),
               w = make_rows(kOutputs, kInputs, weight_pattern);
  const auto multiply = [&](Layout layout) {
    Arena arena;
    Matrix matrix(kernels, Precision::kInt8, kInputs, kOutputs, arena, layout);
    matrix.set_columns(0, {w.data(), kInputs, kOutputs, 1, padded(kInputs)});
    std::iota(matrix.bias(), matrix.bias() + kOutputs, 0.f);
    QuantizedRows scratch;
    const InputRows input = matrix.input(x.data(), padded(kInputs), rows, scratch);
    for (int row = 0; row < rows; ++row) matrix.prepare_row(input, row, scratch);
    const int stride = matrix.outputs();
    Values y(rows * stride, 1);
    matrix.multiply(input, 0, kBlock, {y.data(), stride, Store::kAdd});
    matrix.multiply(input, kBlock, stride - kBlock, {&y[kBlock], stride, Store::kAdd});
    return y;
  };
  expect(multiply(Layout::kSparse) == multiply(Layout::kPanels),
         "the sparse product is bit-identical");
}

void test_products(const Kernels& kernels) {
  for (Precision precision : {Precision::kFp32, Precision::kInt8})
    for (int rows : {1, 2, 3, 4, 5, 6, 7, 13})
      test_product(kernels, precision, rows, 60 + 11 * rows, 5 + 9 * rows, sample_normal,
                   sample_normal);
  for (const Pattern& inputs : kPatterns)
    for (const Pattern& weights : kPatterns) {
      test_product(kernels, Precision::kInt8, 2, 192, 3, inputs, weights);
      for (int rows : {1, 5}) test_sparse_product(kernels, rows, inputs, weights);
    }
}

void test_norm(const Kernels& kernels, int width, bool subtracts_mean) {
  const Values x = make_rows(1, width, [](int) { return sample_normal() + 9; });
  const Values scale = make_rows(1, width), bias = make_rows(1, width);
  Values actual = x;
  kernels.normalize({scale.data(), bias.data(), width, subtracts_mean, 0.1f}, actual.data(),
                    actual.data());
  double mean = 0, variance = 0;
  for (int i = 0; subtracts_mean && i < width; ++i) mean += x[i] / width;
  for (int i = 0; i < width; ++i) variance += std::pow(x[i] - mean, 2) / width;
  for (int i = 0; i < padded(width); ++i)
    expect_near(actual[i], (x[i] - mean) / std::sqrt(variance + 0.1) * scale[i] + bias[i], 1e-4,
                "normalize");
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

void test_activations(const Kernels& kernels) {
  const Values x = make_rows(1, 128, [](int i) { return sample_normal() * (i % 8 ? 2 : 200); });
  const auto test = [&](Activation activation, auto reference) {
    Values actual = x;
    Values gated = x;
    kernels.activate(activation, actual.data(), nullptr, x.size());
    kernels.activate(activation, gated.data(), x.data(), x.size());
    for (size_t i = 0; i < x.size(); ++i) {
      expect_near(actual[i], reference(x[i]), 1e-4, "activate");
      expect(gated[i] == actual[i] * x[i], "gate");
    }
  };
  test(Activation::kRelu, [](double v) { return std::max(v, 0.); });
  test(Activation::kTanhGelu, [](double v) {
    return v * (1 + std::tanh(std::sqrt(2 / M_PI) * (v + 0.044715 * v * v * v))) / 2;
  });
  test(Activation::kSwish, [](double v) { return v * sigmoid(v); });
  test(Activation::kSigmoidGelu, [](double v) { return v * sigmoid(1.702 * v); });
  test(Activation::kGelu, [](double v) { return v * (1 + std::erf(v / std::sqrt(2))) / 2; });

  const Values input = make_rows(1, 128), previous = make_rows(1, 128);
  Values cell(128), output(128, 1);
  kernels.ssru(input.data(), x.data(), previous.data(), 128, cell.data(), output.data());
  for (int i = 0; i < 128; ++i) {
    expect_near(cell[i], sigmoid(x[i]) * previous[i] + (1 - sigmoid(x[i])) * input[i], 1e-5,
                "ssru");
    expect(output[i] == 1 + std::max(cell[i], 0.f), "ssru output");
  }
}

void test_attention(const Kernels& kernels, int count, int head_width, bool is_16bit) {
  constexpr int kHeads = 3, kMaxDistance = 5, kReach = kMaxDistance + kBlock,
                kBiases = 2 * kReach + kBlock;
  const int width = kHeads * head_width, stride = padded(width), position = count * 2 / 3;
  const auto with_zeros = [](int i) { return i % 11 ? sample_normal() : -0.f; };
  const Values query = make_rows(1, width), memory = make_rows(2 * count + 1, width, with_zeros);
  const auto bias_at = [=](int head, int distance) {
    return 0.2f * head * std::clamp(distance, -kMaxDistance, kMaxDistance);
  };
  Values biases, stored = memory;
  for (int i = 0; i < kHeads * kBiases; ++i)
    biases.push_back(bias_at(i / kBiases, i % kBiases - kReach));
  std::vector<const float*> positions;
  for (int j = 0; j < count; ++j) {
    positions.push_back(&stored[2 * j * stride]);
    if (is_16bit) kernels.pack_16bit(&memory[2 * j * stride], 2 * stride, &stored[2 * j * stride]);
  }
  Values scratch(padded(count)), sums(kHeads * padded(count)), output(width);
  const size_t values = is_16bit ? stride / 2 : stride;
  const DistanceBias bias = {&biases[kReach], kReach, kBiases};
  const Query row = {query.data(), positions.data(), count, position, output.data(), sums.data()};
  const double tolerance = is_16bit ? 2e-2 : 1e-5;
  for (int head = 0; head < kHeads; ++head) {
    AttentionPrefetch prefetch = {positions.data(), positions.data() + count, stride};
    kernels.attend({0, values, is_16bit, head_width, 0.1f, bias, scratch.data(), &prefetch}, head,
                   &row, 1);
    const int first = head * head_width, end = first + head_width;
    std::vector<double> terms;
    for (int j = 0; j < count; ++j) {
      const double product = std::inner_product(&query[first], query.data() + end,
                                                &memory[2 * j * stride + first], 0.);
      terms.push_back(std::exp(0.1 * product + bias_at(head, j - position)));
    }
    const double sum = std::accumulate(terms.begin(), terms.end(), 0.);
    for (int j = 0; j < count; ++j)
      expect_near(sums[head * padded(count) + j], terms[j] / sum, tolerance, "attention weight");
    for (int channel = first; channel < end; ++channel) {
      double mixed = 0;
      for (int j = 0; j < count; ++j) mixed += terms[j] * memory[(2 * j + 1) * stride + channel];
      expect_near(output[channel], mixed / sum, tolerance, "attend");
    }
  }
}

void test_softmax(const Kernels& kernels, float stddev) {
  const Values logits =
      make_rows(1, 256, [=](int i) { return i < 250 ? sample_normal() * stddev : -1e30f; });
  const PartialSoftmax partial = kernels.compute_partial_softmax(logits.data(), logits.size());
  expect(partial.max == *std::max_element(logits.begin(), logits.end()), "softmax max");
  double sum = 0, weighted = 0;
  for (double logit : logits) {
    sum += std::exp(logit - partial.max);
    weighted += std::exp(logit - partial.max) * (logit - partial.max);
  }
  expect_near(partial.sum, sum, 1e-5 * sum, "softmax sum");
  expect_near(partial.weighted, weighted, 1e-5 * sum, "softmax entropy");
}

void test_multiply_columns(const Kernels& kernels, const Pattern& pattern) {
  constexpr int kRows = 2, kInputs = 192, kOutputs = 70;
  const Values x = make_rows(kRows, kInputs, pattern), w = make_rows(kOutputs, kInputs, pattern);
  Arena arena;
  Matrix columns(kernels, Precision::kInt8, kInputs, kOutputs, arena, Layout::kColumns);
  columns.set_columns(0, {w.data(), kInputs, kOutputs, 1, kInputs});
  std::generate_n(columns.bias(), kOutputs, [] { return sample_normal(); });
  const Matrix panels = columns.to_panels(arena);
  QuantizedRows scratch;
  const InputRows input = panels.input(x.data(), kInputs, kRows, scratch);
  for (int row = 0; row < kRows; ++row) panels.prepare_row(input, row, scratch);
  Values expected(kRows * panels.outputs()), actual(kOutputs, 7);
  panels.multiply(input, 0, panels.outputs(), {expected.data(), panels.outputs()});
  const int selected[] = {0, 3, 64, 69};
  columns.multiply_columns(input, 1, selected, 4, actual.data());
  for (int i = 0; i < 4; ++i) {
    const float logit = expected[panels.outputs() + selected[i]];
    expect_near(actual[i], logit, 1e-5 * (1 + std::abs(logit)), "multiply_columns");
  }
  expect(actual[4] == 7, "multiply_columns writes one value per column");
}

void test_selection(const Kernels& kernels, int count, float logit_range, const Pattern& pattern) {
  constexpr int kSize = 4096 + 64;
  const Values values = make_rows(1, kSize, pattern);
  Values scratch(4 * padded(count)), sorted = values;
  std::sort(sorted.rbegin(), sorted.rend());
  const float threshold =
      kernels.find_threshold(values.data(), kSize, count, logit_range, scratch.data());
  expect(threshold >= sorted[0] - logit_range &&
             threshold <= std::max(sorted[count - 1], sorted[0] - logit_range),
         "find_threshold keeps the values within both the range and the count");

  std::vector<int> indices(kSize), expected;
  const Selection selection =
      kernels.select_at_least(values.data(), kSize, threshold, indices.data());
  indices.resize(selection.count);
  double sum = 0, weighted = 0;
  for (int i = 0; i < kSize; ++i) {
    const double exponent = values[i] - threshold;
    if (exponent >= 0) {
      expected.push_back(i);
      continue;
    }
    sum += std::exp(exponent);
    weighted += exponent * std::exp(exponent);
  }
  expect(indices == expected, "select_at_least lists the indices in order");
  expect_near(selection.rest.sum, sum, 0.04 * sum + 1e-20, "the sum of the other values");
  expect_near(selection.rest.weighted, weighted, -0.04 * weighted + 1e-18, "their entropy");
}

void test_dense_attention(const Kernels& kernels, int length, int head_width) {
  const size_t stride = padded(head_width);
  const Values queries = make_rows(length, head_width), keys = make_rows(length, head_width),
               values = make_rows(length, head_width);
  Values output(length * stride);
  DenseAttention().attend(kernels, {queries.data(), keys.data(), values.data(), stride,
                                    output.data(), stride, length, head_width, 0.2f});
  for (int row = 0; row < length; ++row) {
    const float* query = &queries[row * stride];
    std::vector<double> terms;
    for (int j = 0; j < length; ++j)
      terms.push_back(
          std::exp(0.2 * std::inner_product(query, query + head_width, &keys[j * stride], 0.)));
    const double sum = std::accumulate(terms.begin(), terms.end(), 0.);
    for (int channel = 0; channel < head_width; ++channel) {
      double mixed = 0;
      for (int j = 0; j < length; ++j) mixed += terms[j] * values[j * stride + channel];
      expect_near(output[row * stride + channel], mixed / sum, 1e-4, "dense attention");
    }
  }
}

}  // namespace

int main() {
  test_search();
  for (const Kernels* kernels : list_supported_kernels()) {
    test_products(*kernels);
    for (int width : {6, 64, 100})
      for (bool subtracts_mean : {false, true}) test_norm(*kernels, width, subtracts_mean);
    test_activations(*kernels);
    for (int count : {1, 7, 16, 37, 200}) {
      for (int head_width : {3, 16, 44, 64, 128})
        test_attention(*kernels, count, head_width, false);
      for (int head_width : {32, 64}) test_attention(*kernels, count, head_width, true);
    }
    for (float stddev : {0.1f, 3.f, 100.f}) test_softmax(*kernels, stddev);
    for (const Pattern& pattern : kPatterns) {
      test_multiply_columns(*kernels, pattern);
      for (int count : {1, 100, 512})
        for (float logit_range : {2.f, 64.f}) test_selection(*kernels, count, logit_range, pattern);
    }
    for (int length : {1, 50, 131})
      for (int head_width : {16, 64}) test_dense_attention(*kernels, length, head_width);
    std::printf("%s passed\n", kernels->name);
  }
}
