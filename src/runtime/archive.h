// Programs as bytes. The form may change with every build, so the build that writes them must read them.
#pragma once

#include <utility>

#include "base/error.h"
#include "runtime/compiled_program.h"

namespace xlalite::runtime {

// One list of fields serves both directions. A new field fails to compile until it is listed. It must stand here, or in
// the namespace of its type.
#define XLALITE_FIELDS(Type, ...)           \
  void fields(auto& archive, Type& whole) { \
    auto& [__VA_ARGS__] = whole;            \
    archive.all(__VA_ARGS__);               \
  }
XLALITE_FIELDS(ir::Guards::Source, input, is_element, place)
XLALITE_FIELDS(ir::Guards::Condition, kind, index, failure)
XLALITE_FIELDS(ir::Guards::Definition, symbol, value)
XLALITE_FIELDS(ir::Guards, shapes, types, same_as, symbols, definitions, conditions)
XLALITE_FIELDS(ir::Buffer, home, type, elements, index, literal, sizes, content, overwrites, is_late)
XLALITE_FIELDS(ir::HostCall::Value, type, shape, slot)
XLALITE_FIELDS(ir::HostCall, id, operands, results)
XLALITE_FIELDS(ir::NewSizes, symbols, values, limits)
XLALITE_FIELDS(ir::PlannedSet, sizes, first_failure, refills, source)
XLALITE_FIELDS(ir::LateCopy, bytes, from, to)
XLALITE_FIELDS(ir::Control, kind, first, second, bodies, commits, late_copy)
XLALITE_FIELDS(ir::Plan, buffers, slots, launches, outputs, checks, commit, size_limits, control, controlled, sets,
               late_copies, has_late_outputs, failures)
XLALITE_FIELDS(ir::Machine, vector_bytes, vector_registers, l1_bytes, l2_bytes, cores, costs, is_gpu, repeats,
               dot_elements, rounds_products, may_limit_sizes)
XLALITE_FIELDS(ProgramLayout, plan, names, descriptions, costs)
XLALITE_FIELDS(Signature, guards, output_shapes, output_types, written, perhaps_sparse)

void fields(auto& archive, ir::Launch& launch) {
  auto& [kernel, buffers, tasks, work, cycles_per_work, results, is_preparation, base, joins_previous, reads_base,
         is_inlined, is_resized, late_bytes, host, labels] = launch;
  archive.all(kernel, buffers, tasks, work, cycles_per_work, results, is_preparation, base, joins_previous, reads_base,
              is_inlined, is_resized, late_bytes, host);
}

void fields(auto& archive, ir::Kernel& kernel) {
  archive.all(kernel.arguments, kernel.scratch_bytes, kernel.routine, kernel.team);
}

template <typename First, typename Second>
void fields(auto& archive, std::pair<First, Second>& pair) {
  archive.all(pair.first, pair.second);
}

template <typename T>
concept Plain = std::is_arithmetic_v<T> || std::is_enum_v<T> || std::same_as<T, Hash> || std::same_as<T, ir::Costs>;

class Writer {
 public:
  void all(auto&&... parts) { (one(parts), ...); }
  std::string bytes;

 private:
  template <typename T>
  void one(T& part) {
    if constexpr (Plain<T>) {
      bytes.append(reinterpret_cast<const char*>(&part), sizeof(part));
    } else if constexpr (requires { part.has_value(); }) {
      all(part.has_value());
      if (part.has_value()) one(*part);
    } else if constexpr (requires { part.size(); }) {
      all(part.size());
      for (auto& item : part) one(item);
    } else {
      fields(*this, part);
    }
  }

  void one(std::shared_ptr<const Literal>& literal) {
    all(literal != nullptr);
    if (literal) all(literal->type(), literal->dims(), literal->bytes());
  }

  void one(ir::Index& index) {
    all(index.constant_term(), index.terms().size());
    for (const ir::Term& term : index.terms()) {
      all(term.coefficient, term.factors.size());
      for (const ir::AtomPtr& atom : term.factors) {
        ensure(atom->is_symbol() || atom->is_binary(), "a size of a program depends on an axis or on data");
        all(atom->kind);
        atom->is_symbol() ? all(atom->id, atom->example) : all(ir::Index(atom->a), ir::Index(atom->b));
      }
    }
  }
};

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}
  void all(auto&... parts) { (one(parts), ...); }

  template <typename T>
  T read() {
    T part{};
    one(part);
    return part;
  }

 private:
  static constexpr int kMostDepth = 512;
  static constexpr size_t kMostTerms = 256;

  static void require(bool holds) {
    if (!holds) throw InvalidInput("a stored program is damaged");
  }

  std::string_view take(size_t count) {
    require(count <= rest_.size());
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  template <typename T>
  void one(T& part) {
    if constexpr (Plain<T>) {
      take(sizeof(part)).copy(reinterpret_cast<char*>(&part), sizeof(part));
    } else if constexpr (requires { part.has_value(); }) {
      if (read<bool>()) one(part.emplace());
    } else if constexpr (requires { part.size(); }) {
      for (auto left = read<size_t>(); left > 0; --left) one(part.emplace_back());
    } else {
      require(++depth_ <= kMostDepth);
      fields(*this, part);
      --depth_;
    }
  }

  void one(bool& part) { part = take(1)[0] != 0; }
  void one(std::string& part) { part = take(read<size_t>()); }

  void one(std::map<std::string, std::string>& objects) {
    for (auto left = read<size_t>(); left > 0; --left) one(objects[read<std::string>()]);
  }

  void one(std::shared_ptr<const Literal>& literal) {
    if (!read<bool>()) return;
    const auto type = read<DType>();
    const auto dims = read<Dims>();
    const std::string_view bytes = take(read<size_t>());
    require(type < DType::kOpaque && element_count(dims) == std::ssize(bytes) / size_of(type));
    literal = std::make_shared<const Literal>(type, dims, bytes.data());
  }

  void one(ir::Index& index) {
    require(++depth_ <= kMostDepth);
    index = read<int64_t>();
    for (auto terms = read<size_t>(); terms > 0; --terms) {
      ir::Index term = read<int64_t>();
      for (auto factors = read<size_t>(); factors > 0; --factors) {
        term = term * atom();
        require(term.terms().size() <= kMostTerms);
      }
      index = index + term;
    }
    --depth_;
  }

  ir::Index atom() {
    using Kind = ir::Atom::Kind;
    const auto kind = read<Kind>();
    if (kind < Kind::kAxis) {
      const int id = read<int>();
      return symbol_index(kind, id, read<int64_t>());
    }
    require(kind >= Kind::kDiv && kind <= Kind::kMax);
    const auto first = read<ir::Index>();
    return binary_index(kind, first, read<ir::Index>());
  }

  std::string_view rest_;
  int depth_ = 0;
};

template <typename T>
std::string encoded(T& whole) {
  Writer writer;
  writer.all(whole);
  return std::move(writer.bytes);
}

}  // namespace xlalite::runtime
