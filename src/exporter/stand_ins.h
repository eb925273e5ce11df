// Integers stand in for the types that kernels lack: ids for strings (model/strings.h), and the stored integers for a
// quantised type. An op that only moves or compares elements then needs no lowering of its own.
#pragma once

#include "exporter/node_editor.h"

namespace xlalite::exporter {

// The plug-in gives such a value the type of its stand-in, and leaves its `tensorflow_type`. Each node that has one, or
// a list of them, gets this attribute.
inline constexpr char kHasStandIns[] = "_has_stand_ins";
// This attribute holds the elements of a constant of strings, and the attribute `shape` holds its shape.
inline constexpr char kStrings[] = "_strings";

// Rewrites each op on such values that an export can run, and gives all others a reason to refuse them.
//
//   word = Const() {_strings = ["cat"], shape = []};  y = Equal(x, word);  n = StringLength(x)
// becomes, if "cat" gets the id 7,
//   word = Const() {value = i64[] {7}};               y = Equal(x, word);  n = _Served(x)
void use_stand_ins(graph::Graph& function, model::Strings& strings, ServedOps& served);

}  // namespace xlalite::exporter
