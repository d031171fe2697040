// peers/models.py has the same in PyTorch.
#include "../../samples/gpt2_model.hpp"
#include "../../samples/pretrained.hpp"
#include "../../samples/resnet_model.hpp"
#include "cases.hpp"
#include "job.hpp"

namespace survey {
namespace {

constexpr const char *resnet_name = "timm/resnet18.a1_in1k", *gpt2_name = "distilbert/distilgpt2";

void add_modes(Job& job, const auto& work) {
  job.modes["eager"] = work;
  job.modes["compiled"] = pb::compile(work);
}

Job inference(Named inputs, const std::function<pb::Tensor()>& function) {
  const auto work = [=] {
    const pb::NoGrad guard;
    return function();
  };
  Job job{{}, std::move(inputs), [=] { return Named{{"value", work()}}; }, {}};
  add_modes(job, work);
  return job;
}

/// Without an optimizer, it stops at the gradients.
Job training(Named inputs, const std::shared_ptr<const nn::Module>& model,
             const std::shared_ptr<pb::optim::Optimizer>& optimizer, const std::function<pb::Tensor()>& loss) {
  Job job{{},
          std::move(inputs),
          [=] {
            const pb::Evaluation first = loss();
            Named results{{"value", first.loss}};
            for (const auto& [name, parameter] : model->named_parameters()) {
              if (!parameter.frozen()) results["gradient." + name] = first[parameter];
            }
            return results;
          },
          {}};
  add_modes(job, [=] {
    pb::Evaluation evaluation = loss();
    if (optimizer != nullptr) optimizer->step(evaluation);
    return evaluation;  // Or compile would drop the gradients that nothing reads.
  });
  return job;
}

Named with_state(Named inputs, const nn::Module& module) {
  for (const auto& [name, value] : module.state()) inputs["state." + name] = value;
  return inputs;
}

Job resnet(std::int64_t batch, bool trains) {
  pb::Rng rng{1};
  const auto model = std::make_shared<ResNet>(rng);
  model->load_state(pb::io::TensorFile(pretrained_file(resnet_name)));
  model->train(trains);
  // Noise that is smooth in patches, as pictures are.
  const pb::Tensor x = pb::adaptive_avg_pool2d(pb::randn({batch, 3, 30, 30}, rng), 224) +
                       pb::randn({batch, 3, 224, 224}, rng) / 4,
                   labels = pb::randint(0, 1000, {batch}, rng);
  const Named inputs{{"x", x}, {"labels", labels}};
  Job job = !trains ? inference(inputs, [=] { return (*model)(x); })
                    : training(inputs, model,
                               std::make_shared<pb::optim::Sgd>(model->parameters(),
                                                                pb::optim::SgdOptions{.lr = 1e-5, .momentum = 0.9}),
                               [=] { return pb::cross_entropy((*model)(x), labels); });
  job.description["path"] = pretrained_file(resnet_name);
  return job;
}

Job gpt2(std::string_view task, pb::DType dtype) {
  pb::Rng rng{1};
  const auto model = std::make_shared<Gpt2>(pb::io::TensorFile(pretrained_file(gpt2_name)), dtype);
  const pb::Tensor tokens = pb::randint(0, 50'257, {2, 129}, rng);
  Named inputs{{"tokens", tokens}};
  if (task == "lora") model->add_lora(8, rng);
  for (const auto& [name, parameter] : model->named_parameters()) {
    if (name.ends_with("lora_b")) parameter.assign(pb::randn(parameter.shape(), rng) / 100);
    if (name.find("lora") != std::string::npos) inputs["state." + name] = parameter;
  }
  Job job;
  if (task == "forward") {
    job = inference(inputs, [=] { return (*model)(pb::slice(tokens, 1, 0, -1)); });
  } else if (task == "decode") {
    const pb::Tensor prompt = inputs["tokens"] = pb::tensor({464, 2068, 7586, 21831, 18045, 625, 262, 16931});
    job = inference(inputs, [=] {
      return model->generate(prompt, 48, [](const pb::Tensor& scores) { return pb::argmax(scores, 1, true); });
    });
  } else {
    job = training(inputs, model,
                   std::make_shared<pb::optim::AdamW>(model->parameters(), pb::optim::AdamWOptions{.lr = 1e-6}),
                   [=] { return model->loss(tokens); });
  }
  job.description["path"] = pretrained_file(gpt2_name);
  return job;
}

Job mobile_block() {
  pb::Rng rng{1};
  const auto relu6 = [](const pb::Tensor& x) { return pb::clip(x, 0, 6); };
  const auto block = std::make_shared<const nn::Sequential>(
      nn::Conv2d(32, 192, 1, rng, {.bias = false}), nn::BatchNorm(192), relu6,
      nn::Conv2d(192, 192, 3, rng, {.padding = 1, .groups = 192, .bias = false}), nn::BatchNorm(192), relu6,
      nn::Conv2d(192, 32, 1, rng, {.bias = false}), nn::BatchNorm(32));
  const pb::Tensor x = pb::variable(pb::randn({8, 32, 28, 28}, rng));
  return training(with_state({{"x", x}}, *block), block, nullptr,
                  [=] { return pb::mean(pb::square(x + (*block)(x))); });
}

Job depthwise(const pb::Shape& shape, int kernel, int stride) {
  pb::Rng rng{1};
  const nn::Conv2d layer(shape[1], shape[1], kernel, rng,
                         {.stride = stride, .padding = kernel / 2, .groups = shape[1]});
  const pb::Tensor x = pb::randn(shape, rng);
  return inference(with_state({{"x", x}}, layer), [=] { return layer(x); });
}

Job lstm(int steps, int batch, int width) {
  pb::Rng rng{1};
  const auto layer = std::make_shared<const nn::Lstm>(width, width, rng);
  const pb::Tensor x = pb::variable(pb::randn({steps, batch, width}, rng));
  return training(with_state({{"x", x}}, *layer), layer, nullptr,
                  [=] { return pb::mean(pb::square((*layer)(x).output)); });
}

/// Each node takes the mean of its neighbours.
Job graph_network() {
  pb::Rng rng{1};
  const auto layer = std::make_shared<const nn::Linear>(64, 64, rng);
  const pb::Tensor x = pb::randn({10'000, 64}, rng), from = pb::randint(0, 10'000, {100'000}, rng),
                   to = pb::randint(0, 10'000, {100'000}, rng);
  const pb::Tensor degrees = pb::maximum(pb::index_add(pb::zeros({10'000, 1}), 0, to, pb::ones({100'000, 1})), 1);
  return training(
      with_state({{"x", x}, {"from", from}, {"to", to}, {"degrees", degrees}}, *layer), layer, nullptr, [=] {
        const pb::Tensor h = (*layer)(x);
        return pb::mean(pb::square(pb::index_add(pb::zeros_like(h), 0, to, pb::take(h, from, 0)) / degrees));
      });
}

}  // namespace

Jobs model_jobs() {
  return {{"resnet/infer_1", [] { return resnet(1, false); }},
          {"resnet/infer_8", [] { return resnet(8, false); }},
          {"resnet/step_8", [] { return resnet(8, true); }},
          {"gpt2/forward", [] { return gpt2("forward", pb::f32); }},
          {"gpt2/step", [] { return gpt2("step", pb::f32); }},
          {"gpt2/lora", [] { return gpt2("lora", pb::f32); }},
          {"gpt2/decode", [] { return gpt2("decode", pb::f32); }},
          {"gpt2/decode_bf16", [] { return gpt2("decode", pb::bf16); }},
          {"mobile/block", mobile_block},
          {"depthwise/3x3_stride_2",
           [] {
             return depthwise({8, 96, 56, 56}, 3, 2);
           }},
          {"depthwise/7x7",
           [] {
             return depthwise({8, 192, 28, 28}, 7, 1);
           }},
          {"lstm/650", [] { return lstm(35, 20, 650); }},
          {"lstm/256", [] { return lstm(64, 32, 256); }},
          {"graph/mean", graph_network}};
}

}  // namespace survey
