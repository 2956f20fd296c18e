// Encodes dispatches of the kernels in kernels.metal. Each line of input is the script of one
// evaluation, and gets one line of output.
#include <iostream>
#include <iterator>
#include <map>
#include <numeric>
#include <sstream>
#include <string>

#include "evaluate.h"
#include "mlx/backend/metal/device.h"
#include "mlx/ops.h"
#include "runtime/kernel.h"

namespace {

constexpr int kWords = 256;

void interpret(std::istream& script, std::map<std::string, mx::array> arrays, mx::Stream stream) {
  const auto word = [&] { return *std::istream_iterator<std::string>(script); };
  const auto number = [&] { return std::stol(word()); };
  auto& device = mx::metal::device(stream.device);
  auto& encoder = mx::metal::get_command_encoder(stream);
  auto* library = device.get_library("planted", [] { return emulator::kLibrary.source; });

  for (std::string command; script >> command && command != "end";) {
    if (command == "library") {
      device.get_library(word(), [] { return emulator::kLibrary.source + std::string(" "); });
    } else if (command == "kernel") {
      encoder.set_compute_pipeline_state(device.get_kernel(word(), library));
    } else if (command == "input" || command == "output") {
      mx::array& a = arrays.at(word());
      const auto index = number(), offset = number();
      if (command == "input") encoder.set_input_array(a, index, offset);
      if (command == "output") encoder.set_output_array(a, index, offset);
    } else if (command == "ints") {
      const auto index = number(), count = number(), value = number();
      encoder.set_bytes(std::vector<int>(count, value).data(), count, index);
    } else if (command == "dispatch") {
      const auto groups = number(), threads = number();
      encoder.dispatch_threadgroups(MTL::Size(groups, 1, 1), MTL::Size(threads, 1, 1));
    } else if (command == "scratch") {
      arrays.emplace(word(), mx::array(mx::allocator::malloc(kWords * 4), {kWords}, mx::float32));
    } else if (command == "keep") {
      encoder.add_temporary(arrays.at(word()));
    } else if (command == "barrier") {
      encoder.barrier();
    } else if (command == "concurrent") {
      const auto section = encoder.start_concurrent();
      interpret(script, arrays, stream);
    } else {
      throw std::invalid_argument("unknown command " + command);
    }
  }
}

}  // namespace

// With an argument, it ignores reports and prints the values, as NumPy would.
int main(int argument_count, char**) {
  std::vector<float> values(kWords);
  std::iota(values.begin(), values.end(), 0.0f);
  const mx::array in(values.data(), {kWords});
  const mx::array middle = mx::slice(in, {64}, {128});
  const mx::array reversed = mx::slice(in, {127}, {63}, mx::Shape{-1});
  mx::eval(middle, reversed);

  for (std::string line; std::getline(std::cin, line);) {
    evaluate(
        in, {{kWords}}, {mx::float32},
        [&](auto&, auto& out, mx::Stream stream) {
          out[0].set_data(mx::allocator::malloc(out[0].nbytes()));
          std::istringstream script(line);
          interpret(script,
                    {{"in", in}, {"middle", middle}, {"reversed", reversed}, {"out", out[0]}},
                    stream);
        },
        argument_count > 1);
  }
}
