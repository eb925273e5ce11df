// Dumps of each version. Every release must run them as they are.
#pragma once

#include <string_view>

namespace xlalite::harness {

// The tenth Fibonacci number, in a loop.
inline constexpr std::string_view kLoopDump = R"dump(xlalite dump 1
cluster "fibonacci"
flags ""
function (
a = _Arg() {index = 0, tensor = "a:0"} : i32[]
zero = Const() {value = i32[] {0}} : i32[]
loop = StatelessWhile(zero, zero, a) : i32[], i32[], i32[] (
  i = _Arg() {index = 0} : i32[]   x = _Arg() {index = 1} : i32[]   y = _Arg() {index = 2} : i32[]
  ten = Const() {value = i32[] {10}} : i32[]
  more = Less(i, ten) : bool[]
  r = _Retval(more) {index = 0}
) (
  i = _Arg() {index = 0} : i32[]   x = _Arg() {index = 1} : i32[]   y = _Arg() {index = 2} : i32[]
  one = Const() {value = i32[] {1}} : i32[]
  next = AddV2(i, one) : i32[]
  sum = AddV2(x, y) : i32[]
  r0 = _Retval(next) {index = 0}   r1 = _Retval(y) {index = 1}   r2 = _Retval(sum) {index = 2}
)
r = _Retval(loop:1) {index = 0, tensor = "loop:1"}
)
input i32[] "01000000"
result i32[] "37000000"
end
)dump";

// Adds {1, 2} to the variable {2, 2} through each of two handles.
inline constexpr std::string_view kUpdateDump = R"dump(xlalite dump 1
cluster "update"
flags ""
function (
x = _Arg() {index = 0, tensor = "x:0"} : f32[2]
u = _Arg() {index = 1, tensor = "u:0"} : handle
v = _Arg() {index = 2, tensor = "v:0"} : handle
first = AssignAddVariableOp(u, x) {dtype = f32} !
second = AssignAddVariableOp(v, x, ^first) {dtype = f32} !
)
input f32[2] "0000803f00000040"
input handle f32[2] "0000004000000040"
input same 1
variable 1 f32[2] "000080400000c040"
end
)dump";

inline constexpr std::string_view kSeededDump = R"dump(xlalite dump 2
cluster "seeded"
flags ""
function (
x = _Arg() {index = 0} : i8[?]
y = Abs(x) : i8
r = _Retval(y) {index = 0}
)
input i8[2] random 7 -50 50
interpreted
end
)dump";

}  // namespace xlalite::harness
