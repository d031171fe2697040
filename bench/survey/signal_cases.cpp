// Fourier transforms, volumes and warps.
#include <bit>

#include "cases.hpp"

namespace survey {
namespace {

/// A power of two near `size`, or a length with other small factors.
std::int64_t round_length(std::int64_t size, std::int64_t odd_factor = 1) {
  return odd_factor * static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(size / odd_factor + 2)));
}

/// Both sides give a power spectrum, which is one real tensor.
void add_transforms(Cases& cases) {
  const auto add = [&](const char* name, const char* torch, const std::function<pb::Shape(Draw&)>& shape,
                       const std::function<pb::Complex(X)>& transform, int inputs) {
    cases.push_back({"signals", name, [=](Draw& d) {
                       const pb::Shape s = shape(d);
                       Work work{{}, text("(lambda z: z.real.square() + z.imag.square())(", torch, ")"), [=](X x) {
                                   return pb::abs_squared(transform(x));
                                 }};
                       for (int i = 0; i < inputs; ++i) work.inputs.push_back(d.normal(s));
                       return work;
                     }});
  };
  const auto rows_of = [](std::int64_t odd_factor) {
    return [=](Draw& d) { return pb::Shape{d.size(100, 600), round_length(d.size(200, 2000), odd_factor)}; };
  };
  const auto complex_rows = [](X x) { return pb::fft(pb::Complex{x[0], x[1]}); };
  const auto real_rows = [](X x) { return pb::rfft(x[0]); };
  const char* const torch_fft = "torch.fft.fft(torch.complex(a, b))";
  add("fft", torch_fft, rows_of(1), complex_rows, 2);
  add(
      "fft_any_length", torch_fft,
      [](Draw& d) {
        return pb::Shape{d.size(50, 300), d.size(200, 2000)};
      },
      complex_rows, 2);
  add(
      "fft_long", torch_fft, [](Draw& d) { return pb::Shape{round_length(d.size(3e4, 5e5))}; }, complex_rows, 2);
  add("rfft", "torch.fft.rfft(a)", rows_of(25), real_rows, 1);
  add(
      "fft2", "torch.fft.fft2(a)",
      [](Draw& d) {
        return pb::Shape{round_length(d.size(200, 1000)), round_length(d.size(200, 1000))};
      },
      [](X x) { return pb::fft2(x[0]); }, 1);
  add(
      "stft",
      "torch.stft(a, 512, 128, window=torch.hann_window(512, dtype=a.dtype), pad_mode='constant', return_complex=True)",
      [](Draw& d) {
        return pb::Shape{d.size(4, 32), d.size(8e3, 4e4)};
      },
      [](X x) {
        return pb::stft(x[0], 512, {.window = pb::hann_window(512, {.dtype = x[0].dtype()}), .padding = std::nullopt});
      },
      1);
  cases.push_back({"signals", "irfft", [](Draw& d) {
                     const pb::Shape s{d.size(100, 600), round_length(d.size(100, 1000)) + 1};
                     return Work{{d.normal(s), d.normal(s)}, "torch.fft.irfft(torch.complex(a, b))", [](X x) {
                                   return pb::irfft({x[0], x[1]});
                                 }};
                   }});
  cases.push_back({"signals", "ctc_loss", [](Draw& d) {
                     // On longer sequences PyTorch's f32 gradient has too few digits to be compared with.
                     const std::int64_t labels = d.size(8, 20), time = 2 * labels + d.size(20, 40),
                                        batch = d.size(16, 128);
                     return Work{{d.normal({time, batch, 32}), 1 + d.below(31, {batch, labels}),
                                  pb::full({batch}, time, pb::i64), pb::full({batch}, labels, pb::i64)},
                                 "F.ctc_loss(a.log_softmax(2), b, c, d)",
                                 [](X x) { return pb::ctc_loss(pb::log_softmax(x[0], 2), x[1], x[2], x[3]); }};
                   }});
}

pb::Shape volumes(Draw& d) {
  return {d.size(1, 3), d.size(8, 48), 2 + d.size(8, 24), 2 + d.size(12, 32), 2 + d.size(12, 32)};
}

void add_volumes_and_warps(Cases& cases) {
  cases.push_back({"volumes", "conv3d", [](Draw& d) {
                     const pb::Shape s = volumes(d);
                     const std::int64_t filters = d.size(8, 48);
                     return of_layer(nn::Conv3d(s[1], filters, 3, d.rng, {.padding = 1}), d.normal(s),
                                     text("nn.Conv3d(", s[1], ", ", filters, ", 3, padding=1)"));
                   }});
  cases.push_back({"volumes", "conv_transpose3d", [](Draw& d) {
                     const pb::Shape s = volumes(d);
                     const std::int64_t filters = d.size(4, 16);
                     return of_layer(nn::ConvTranspose3d(s[1], filters, 2, d.rng, {.stride = 2}), d.normal(s),
                                     text("nn.ConvTranspose3d(", s[1], ", ", filters, ", 2, 2)"));
                   }});
  cases.push_back(
      {"volumes", "max_pool3d", [](Draw& d) {
         return Work{{d.normal(volumes(d))}, "F.max_pool3d(a, 2)", [](X x) { return pb::max_pool3d(x[0], 2); }};
       }});
  cases.push_back({"volumes", "avg_pool3d", [](Draw& d) {
                     return Work{{d.normal(volumes(d))}, "F.avg_pool3d(a, 3, 2, 1)", [](X x) {
                                   return pb::avg_pool3d(x[0], 3, {.stride = 2, .padding = 1});
                                 }};
                   }});
  cases.push_back({"volumes", "grid_sample", [](Draw& d) {
                     const pb::Shape s = d.images(1, 32, 3e5);
                     const pb::Tensor theta = pb::narrow(pb::eye(3), 0, 0, 2) + 0.2 * d.normal({s[0], 2, 3});
                     return Work{{d.normal(s), pb::affine_grid(theta, s)},
                                 "F.grid_sample(a, b, align_corners=False)",
                                 [](X x) { return pb::grid_sample(x[0], x[1]); }};
                   }});
}

}  // namespace

void add_signal_cases(Cases& cases) {
  add_transforms(cases);
  add_volumes_and_warps(cases);
}

}  // namespace survey
