/// @file
/// @ingroup topic_models
/// Modules: models that own their parameters. Names, weight layouts and defaults are PyTorch's.
#pragma once

#include <pullback/nn/activation.hpp>
#include <pullback/nn/adapter.hpp>
#include <pullback/nn/average.hpp>
#include <pullback/nn/convolution.hpp>
#include <pullback/nn/functional.hpp>
#include <pullback/nn/init.hpp>
#include <pullback/nn/layers.hpp>
#include <pullback/nn/module.hpp>
#include <pullback/nn/recurrent.hpp>
#include <pullback/nn/transformer.hpp>
