// Layer norm, activations, the SSRU cell and the output softmax.
#pragma once

#include "kernels/vector.h"

namespace unflicker {
namespace {

void normalize(const Norm& norm, const float* row, float* normed) {
  const int width = norm.width, size = padded(width);
  Floats sum(0.f), squares(0.f);
  for (int i = 0; norm.subtracts_mean && i < size; i += kLanes) sum += load(row + i);
  const Floats mean(xsimd::reduce_add(sum) / width);
  for (int i = 0; i < width; i += kLanes) {
    const auto inside = get_lane_indices() < Floats(float(width - i));
    const Floats centred = xsimd::select(inside, load(row + i) - mean, Floats(0.f));
    squares = xsimd::fma(centred, centred, squares);
  }
  const Floats factor(1 / __builtin_sqrtf(xsimd::reduce_add(squares) / width + norm.epsilon));
  const float *scale = norm.scale, *bias = norm.bias;
  for (int i = 0; i < size; i += kLanes)
    xsimd::fma((load(row + i) - mean) * factor, load(scale + i), load(bias + i))
        .store_unaligned(normed + i);
}

inline Floats sigmoid(Floats x) {
  const Floats small = softmax_exp(xsimd::max(-xsimd::abs(x), Floats(kLowestExponent)));
  return xsimd::select(x < Floats(0.f), small, Floats(1.f)) / (small + 1.f);
}

// The normal distribution function, within 2e-7: formula 26.2.17 of Abramowitz and Stegun.
inline Floats compute_normal_cdf(Floats x) {
  const Floats t = 1.f / xsimd::fma(xsimd::abs(x), Floats(0.2316419f), Floats(1.f));
  Floats series(1.330274429f);
  for (float coefficient : {-1.821255978f, 1.781477937f, -0.356563782f, 0.319381530f})
    series = xsimd::fma(series, t, Floats(coefficient));
  const Floats density = softmax_exp(xsimd::max(x * x * -0.5f, Floats(kLowestExponent)));
  const Floats tail = density * 0.39894228f * series * t;
  return xsimd::select(x < Floats(0.f), tail, 1.f - tail);
}

void activate(Activation activation, float* values, const float* gate, int size) {
  const auto apply = [=](auto function) {
    for (int i = 0; i < size; i += kLanes)
      (function(load(values + i)) * (gate ? load(gate + i) : 1.f)).store_unaligned(values + i);
  };
  switch (activation) {
    case Activation::kRelu:
      return apply([](Floats x) { return xsimd::max(Floats(0.f), x); });
    case Activation::kSwish:
      return apply([](Floats x) { return x * sigmoid(x); });
    case Activation::kSigmoidGelu:
      return apply([](Floats x) { return x * sigmoid(x * 1.702f); });
    case Activation::kTanhGelu:  // (1 + tanh(z)) / 2 = sigmoid(2 z)
      return apply([](Floats x) { return x * sigmoid((x + x * x * x * 0.044715f) * 1.5957691f); });
    case Activation::kGelu:
      return apply([](Floats x) { return x * compute_normal_cdf(x); });
  }
}

void ssru(const float* input, const float* gate, const float* previous, int size, float* cell,
          float* state) {
  for (int i = 0; i < size; i += kLanes) {
    const Floats fresh = load(input + i), old = previous ? load(previous + i) : Floats(0.f);
    const Floats mixed = xsimd::fma(sigmoid(load(gate + i)), old - fresh, fresh);
    mixed.store_unaligned(cell + i);
    (load(state + i) + xsimd::max(mixed, Floats(0.f))).store_unaligned(state + i);
  }
}

inline float find_maximum(const float* values, int size) {
  Floats even = load(values), odd = even;
  for (int i = 0; i < size; i += 2 * kLanes) {
    even = xsimd::max(even, load(values + i));
    odd = xsimd::max(odd, load(values + i + kLanes));
  }
  return xsimd::reduce_max(xsimd::max(even, odd));
}

float exponentiate(float* values, int size) {
  const Floats max(find_maximum(values, size));
  Floats sum(0.f);
  for (int i = 0; i < size; i += kLanes) {
    const Floats term = softmax_exp(xsimd::max(load(values + i) - max, Floats(kLowestExponent)));
    term.store_unaligned(values + i);
    sum += term;
  }
  return xsimd::reduce_add(sum);
}

PartialSoftmax compute_partial_softmax(const float* logits, int size) {
  const float largest = find_maximum(logits, size);
  const Floats max(largest);
  Floats sum(0.f), weighted(0.f);
  for (int i = 0; i < size; i += kLanes) {
    const Floats exponent = xsimd::max(load(logits + i) - max, Floats(kLowestExponent));
    const Floats term = softmax_exp(exponent);
    sum += term;
    weighted = xsimd::fma(term, exponent, weighted);
  }
  return {largest, xsimd::reduce_add(sum), xsimd::reduce_add(weighted)};
}

}  // namespace
}  // namespace unflicker
