// The sizes that a program finds while it runs, as its lowering sees them: those that come from data, those that change
// in a loop or a branch, and all that follow from these.
#pragma once

#include <map>

#include "ir/program.h"

namespace xlalite::ops {

class SetSizes {
 public:
  explicit SetSizes(int first_variable = 0) : next_variable(first_variable) {}

  void add_symbol(int id);
  // Whether the index uses such a symbol.
  bool occur_in(const ir::Index& index) const { return uses_any(index, ids_); }
  // The same for those that were added after the variable `first`.
  bool occur_from(const ir::Index& index, int first) const;
  // Whether the tensor follows from such a symbol, or from a variable from `first` on.
  bool changes_from(const ir::Tensor& tensor, int first) const;

  // These add to the set that is to come before the program's next statement.
  void read(const ir::Index& symbol, const ir::Tensor& variable);
  void set(const ir::Index& symbol, const ir::Index& value);
  void limit(const ir::Index& index, const std::string& failure);
  // Puts that set behind the statements, unless it is empty.
  void flush(ir::Statements& statements);

  // What is limited or remembered in the body of a loop or a branch holds only there.
  void enter_body() { scopes_.emplace_back(); }
  void leave_body() { scopes_.pop_back(); }
  bool is_in_body() const { return scopes_.size() > 1; }
  bool is_limited(const ir::Index& index) const;
  void remember(const Hash& key, const ir::Index& value) { scopes_.back().values[key] = value; }
  std::optional<ir::Index> recall(const Hash& key) const;

  // Symbols take these numbers too, which thus tell what was made in a body.
  int next_variable;

 private:
  struct Scope {
    HashMap<ir::Index> values;
    HashSet limits;
  };

  std::set<int> ids_;
  std::map<int, int> numbers_;  // By id.
  std::vector<Scope> scopes_ = std::vector<Scope>(1);
  ir::Set pending_;
};

}  // namespace xlalite::ops
