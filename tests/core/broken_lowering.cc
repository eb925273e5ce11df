// Linked with --wrap, this makes Tanh compute a sine.
#include "ops/core/table.h"

#define RULE_FOR "_ZN7xlalite3ops8rule_forESt17basic_string_viewIcSt11char_traitsIcEE"

namespace xlalite::ops {

const OpRule* true_rule_for(std::string_view op) __asm__("__real_" RULE_FOR);
const OpRule* wrong_rule_for(std::string_view op) __asm__("__wrap_" RULE_FOR);

const OpRule* wrong_rule_for(std::string_view op) { return true_rule_for(op == "Tanh" ? "Sin" : op); }

}  // namespace xlalite::ops
