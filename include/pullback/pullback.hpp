/// @file
/// The whole library.
#pragma once

#include <pullback/autodiff.hpp>
#include <pullback/creation.hpp>
#include <pullback/dataset.hpp>
#include <pullback/dtype.hpp>
#include <pullback/error.hpp>
#include <pullback/explain.hpp>
#include <pullback/fit.hpp>
#include <pullback/gradients.hpp>
#include <pullback/history.hpp>
#include <pullback/io.hpp>
#include <pullback/nn.hpp>
#include <pullback/operand.hpp>
#include <pullback/ops/linear_algebra.hpp>
#include <pullback/ops/losses.hpp>
#include <pullback/ops/pointwise.hpp>
#include <pullback/ops/reductions.hpp>
#include <pullback/ops/shapes.hpp>
#include <pullback/optim.hpp>
#include <pullback/parameter.hpp>
#include <pullback/random.hpp>
#include <pullback/runtime.hpp>
#include <pullback/schedules.hpp>
#include <pullback/shape.hpp>
#include <pullback/tensor.hpp>
