// The Python module: type conversion and the GIL, nothing else.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <chrono>
#include <variant>

#include "decoder.h"
#include "gemm_benchmark.h"
#include "kernels/dispatch.h"

namespace py = pybind11;
using namespace py::literals;

namespace unflicker {
namespace {

class PythonTensors : public TensorSource {
 public:
  explicit PythonTensors(py::function read) : read_(std::move(read)) {}

  DenseWeights read(const std::string& name, int rows, int columns, int first, int count) override {
    current_ = {};
    const py::object block = read_(name, rows, columns, first, count);
    if (block.is_none()) return {};
    current_ = block;
    if (current_.ndim() != 2 || current_.shape(0) != count || current_.shape(1) != columns)
      throw std::invalid_argument("tensor " + name + " has the wrong size");
    const auto stride = [&](int axis) { return current_.strides(axis) / current_.itemsize(); };
    return {current_.data(), columns, count, stride(1), stride(0)};
  }

 private:
  py::function read_;
  py::array_t<float, py::array::forcecast> current_;
};

// Reads the fields of architecture.py's class of the same name.
Architecture read_architecture(const py::object& fields) {
  Architecture a;
#define UNFLICKER_READ(field) a.field = fields.attr(#field).cast<decltype(a.field)>();
  UNFLICKER_READ(width)
  UNFLICKER_READ(heads)
  UNFLICKER_READ(head_width)
  UNFLICKER_READ(encoder_layers)
  UNFLICKER_READ(decoder_layers)
  UNFLICKER_READ(encoder_ffn_width)
  UNFLICKER_READ(decoder_ffn_width)
  UNFLICKER_READ(source_vocabulary)
  UNFLICKER_READ(target_vocabulary)
  UNFLICKER_READ(source_embeddings)
  UNFLICKER_READ(target_embeddings)
  UNFLICKER_READ(output_weights)
  UNFLICKER_READ(activation)
  UNFLICKER_READ(gated)
  UNFLICKER_READ(ssru)
  UNFLICKER_READ(pre_norm)
  UNFLICKER_READ(rms_norm)
  UNFLICKER_READ(norm_epsilon)
  UNFLICKER_READ(embedding_scale)
  UNFLICKER_READ(attention_scale)
  UNFLICKER_READ(first_position)
  UNFLICKER_READ(max_relative_distance)
  UNFLICKER_READ(source_positions)
  UNFLICKER_READ(target_positions)
  UNFLICKER_READ(mel_bins)
  UNFLICKER_READ(alignment_heads)
#undef UNFLICKER_READ
  return a;
}

using FloatArray = py::array_t<float, py::array::c_style | py::array::forcecast>;

Source read_source(const std::variant<std::vector<int>, FloatArray>& source) {
  if (const auto* tokens = std::get_if<0>(&source)) return {int(tokens->size()), *tokens, {}};
  const FloatArray& frames = std::get<1>(source);
  return {int(frames.shape(0) / kFramesPerPosition),
          {},
          {frames.data(), frames.data() + frames.size()}};
}

FloatArray to_array(const void* values, size_t rows, size_t size) {
  return FloatArray({rows, size / rows}, static_cast<const float*>(values));
}

py::list translate(Decoder& decoder, const std::vector<Request>& requests, SearchOptions options,
                   const OutputScreen* screen, int threads) {
  using Clock = std::chrono::steady_clock;
  const auto check_signals = [last = Clock::now()]() mutable {
    if (Clock::now() - last < std::chrono::milliseconds(200)) return;
    last = Clock::now();
    py::gil_scoped_acquire gil;
    if (PyErr_CheckSignals()) throw py::error_already_set();
  };
  std::vector<Result> results;
  {
    py::gil_scoped_release no_gil;
    results = decoder.translate(requests, options, screen, threads, check_signals);
  }

  py::list converted;
  for (const Result& result : results) {
    py::list hypotheses;
    for (const Hypothesis& h : result.hypotheses) {
      const size_t rows = h.features.size();
      const auto to_optional_array = [&](const std::vector<float>& values) -> py::object {
        if (values.empty()) return py::none();
        return to_array(values.data(), rows, values.size());
      };
      const auto features =
          to_array(h.features.data(), rows, rows * sizeof(TokenFeatures) / sizeof(float));
      hypotheses.append(py::make_tuple(h.tokens, features, h.score, h.other_tokens,
                                       to_optional_array(h.attention),
                                       to_optional_array(h.states)));
    }
    converted.append(py::make_tuple(hypotheses, result.draft));
  }
  return converted;
}

py::tuple get_output_weights(const Decoder& decoder, int first, int count) {
  const Architecture& architecture = decoder.model().architecture;
  if (first < 0 || count < 0 || count > architecture.target_vocabulary - first)
    throw std::invalid_argument("the tokens are outside the model's vocabulary");
  const Matrix& output = decoder.model().output.columns;
  FloatArray weights({count, architecture.width});
  std::vector<float> column(output.inputs());
  for (int token = 0; token < count; ++token) {
    output.get_column(first + token, column.data());
    std::copy_n(column.begin(), architecture.width, weights.mutable_data(token));
  }
  return py::make_tuple(weights, FloatArray(count, output.bias() + first));
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  module.def("list_instruction_sets", [] {
    std::vector<std::string> names;
    for (const Kernels* kernels : list_supported_kernels()) names.push_back(kernels->name);
    return names;
  });

  py::enum_<Activation>(module, "Activation")
      .value("relu", Activation::kRelu)
      .value("swish", Activation::kSwish)
      .value("gelu", Activation::kGelu)
      .value("sigmoid_gelu", Activation::kSigmoidGelu)
      .value("tanh_gelu", Activation::kTanhGelu);

  py::class_<SearchOptions>(module, "SearchOptions")
      .def(py::init<int, int, float, float, float, bool>(), "beam"_a = 1, "n_best"_a = 1,
           "beta"_a = 0, "shown_beta"_a = 0, "length_exponent"_a = 1, "prune"_a = false);

  py::class_<Draft, std::shared_ptr<Draft>>(module, "Draft");

  py::class_<Request>(module, "Request")
      .def(py::init([](const std::variant<std::vector<int>, FloatArray>& source,
                       std::optional<int> start_token, int max_length, std::vector<int> bias_tokens,
                       int displayed_length, int forced_length, std::shared_ptr<Draft> draft,
                       int prefix_tokens, int last_word_tokens, int attention_layer,
                       bool needs_attention, bool needs_states) {
             return Request{
                 read_source(source), start_token.value_or(kNoToken),
                 max_length,          {std::move(bias_tokens), displayed_length, forced_length},
                 std::move(draft),    {prefix_tokens, last_word_tokens, attention_layer},
                 needs_attention,     needs_states};
           }),
           "source"_a, "start_token"_a, "max_length"_a, "bias_tokens"_a = py::tuple(),
           "displayed_length"_a = 0, "forced_length"_a = 0, "draft"_a = py::none(),
           "prefix_tokens"_a = 0, "last_word_tokens"_a = 0, "attention_layer"_a = 0,
           "needs_attention"_a = false, "needs_states"_a = false);

  py::class_<Decoder>(module, "Decoder")
      .def(py::init([](const py::object& architecture, py::function read_tensor,
                       const std::vector<int>& suppressed_tokens, int end_token, bool int8,
                       const std::string& instruction_set) {
             PythonTensors tensors(std::move(read_tensor));
             return std::make_unique<Decoder>(
                 std::make_unique<Model>(read_architecture(architecture), tensors,
                                         get_kernels(instruction_set),
                                         int8 ? Precision::kInt8 : Precision::kFp32),
                 suppressed_tokens, end_token);
           }),
           "architecture"_a, "read_tensor"_a, "suppressed_tokens"_a, "end_token"_a, "int8"_a,
           "instruction_set"_a)
      .def(
          "measure_gemm_seconds",
          [](const Decoder& self, int rows, bool decoder) {
            return measure_gemm_seconds(self.model(), rows, decoder);
          },
          "rows"_a, "decoder"_a)
      .def("translate", &translate, "requests"_a, "options"_a, "screen"_a, "threads"_a)
      .def("get_output_weights", &get_output_weights, "first"_a, "count"_a);

  py::class_<OutputScreen>(module, "OutputScreen")
      .def(py::init([](const Decoder& decoder, py::function read_tensor, int rank,
                       int max_candidates, float logit_range) {
             PythonTensors tensors(std::move(read_tensor));
             return std::make_unique<OutputScreen>(decoder.model(), tensors, rank, max_candidates,
                                                   logit_range);
           }),
           "decoder"_a, "read_tensor"_a, "rank"_a, "max_candidates"_a, "logit_range"_a,
           py::keep_alive<1, 2>());
}

}  // namespace unflicker
