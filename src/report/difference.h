// Whether two results agree, by the tolerances of xlalite.verify.
#pragma once

#include <string>

#include "runtime/value.h"

namespace xlalite::report {

// Of a type of floats: the distance from 1 to the next number.
double epsilon_of(DType type);

// Whether its elements are all zeros or not finite, so that wrong code may well give the right result for it.
bool shows_nothing(const runtime::Value& value);

// How much more each element of a result may differ, because it magnifies rounding. The rules are those of
// xlalite.verify.
class Slack {
 public:
  // `nudged` is the same result, for inputs that are off by a little more than their rounding.
  void allow_for(const runtime::Value& expected, const runtime::Value& nudged);
  double at(int64_t element) const { return slack_.empty() ? 0 : slack_[element]; }

 private:
  std::vector<double> slack_;
};

// The first way in which they differ, or empty. All values here must be in the CPU's memory. If both are the new
// values of a variable that was `before`, its change must agree too, since that may be far smaller.
std::string difference(const runtime::Value& actual, const runtime::Value& expected, const Slack& slack = {},
                       const runtime::Value* before = nullptr);

}  // namespace xlalite::report
