/// @file
/// @ingroup topic_distributions
/// Probability distributions, with densities, samples, entropies and divergences.
///
/// The parameters of one distribution broadcast together to its *batch shape*, and it keeps the values that they have
/// when it is made. A parameter that is out of range throws. A value outside the support has a `log_prob` of −∞. A
/// sample has the shape that is asked for, then the batch shape, and then that of one event.
#pragma once

#include <pullback/distributions/continuous.hpp>
#include <pullback/distributions/discrete.hpp>
#include <pullback/distributions/multivariate.hpp>
