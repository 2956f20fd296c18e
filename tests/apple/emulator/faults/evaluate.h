// Runs encoding code as MLX would: inside a primitive, with faults raised by eval().
#pragma once

#include <cstdio>
#include <functional>
#include <stdexcept>
#include <vector>

#include "mlx/primitives.h"
#include "mlx/transforms.h"

namespace mx = mlx::core;

using Encode = std::function<void(const mx::array& in, std::vector<mx::array>& out, mx::Stream)>;

class Encoding : public mx::Primitive {
 public:
  explicit Encoding(Encode encode)
      : Primitive(mx::default_stream(mx::Device::cpu)), encode_(std::move(encode)) {}

  void eval_cpu(const std::vector<mx::array>& in, std::vector<mx::array>& out) override {
    encode_(in[0], out, stream());
  }
  void eval_gpu(const std::vector<mx::array>&, std::vector<mx::array>&) override {
    throw std::logic_error("The emulator runs on the CPU stream.");
  }
  const char* name() const override { return "Encoding"; }

 private:
  Encode encode_;
};

// Prints one line: the values of the first output, or the emulator's report.
inline void evaluate(const mx::array& in, std::vector<mx::Shape> shapes,
                     const std::vector<mx::Dtype>& types, Encode encode,
                     bool ignore_report = false) {
  auto out = mx::array::make_arrays(std::move(shapes), types,
                                    std::make_shared<Encoding>(std::move(encode)), {in});
  try {
    mx::eval(out);
  } catch (const std::runtime_error& report) {
    if (!ignore_report) {
      std::puts(report.what());
      return;
    }
  }
  for (size_t i = 0; i < out[0].size(); ++i) std::printf("%.9g ", out[0].data<float>()[i]);
  std::puts("");
}
