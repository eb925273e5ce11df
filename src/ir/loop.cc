#include "ir/loop.h"

#include "ir/print.h"

namespace xlalite::ir {
namespace {

class KernelPrinter {
 public:
  std::string print(const Kernel& kernel) {
    line(text("kernel of {} arguments, scratch bytes {}", kernel.arguments, kernel.scratch_bytes));
    if (kernel.team > 1) line(text("teams of {} threads", kernel.team));
    for (const auto& [result, operand] : kernel.overwrites) line(text("b{} may overwrite b{}", result, operand));
    if (kernel.routine)
      line(text("parallel [{}] {} of {}", printer_.loops(kernel.grid), row_of(kernel.routine->first).name,
                kernel.routine->second));
    nested(text("parallel [{}]", printer_.loops(kernel.grid)), kernel.body);
    return printed_;
  }

  void operator()(const Loop& loop) {
    const std::string head = "for " + printer_.loops(std::span(&loop.axis, 1));
    if (loop.lanes == 1) return nested(head, loop.body);
    nested(
        text("{} by {} x {} lanes in [{}, {})", head, loop.unroll, loop.lanes, loop.interior_begin, loop.interior_end),
        loop.interior);
    nested(text("{} by {} masked lanes", head, loop.lanes), loop.body);
  }

  void operator()(const Store& store) { line(text("{} = {}", place(store.target), value(store.value))); }
  void operator()(const Update& update) { line(text("update {} with {}", update.accumulator, value(update.value))); }

  void operator()(const Prefetch& prefetch) {
    line(text("prefetch {} for {}", place(prefetch.place), prefetch.is_for_writing ? "writing" : "reading"));
  }

  void operator()(const Multiply& product) {
    line(text(
        "multiply {}{} at {} by {} {} into {} in panels of {}, sizes {}",
        product.elements.terms > 1 ? text("groups of {} {} in ", product.elements.terms, product.elements.left) : "",
        place(product.left), place(product.starts), product.elements.right, place(product.right), place(product.result),
        product.panel, product.sizes()));
  }

  void operator()(const Reduction& reduction) {
    const auto describe = [&](const Accumulator& one) { return text("{} into {}", one.fold, place(one.target)); };
    nested("reduce " + join(reduction.accumulators, ", ", describe), reduction.body);
  }

 private:
  std::string place(const Place& place) {
    return text("{}[{}]", printer_.name_of(place.buffer), printer_.index(place.offset));
  }

  std::string value(const Expr& expr) { return printer_.expression(expr); }

  void line(const std::string& content) { printed_ += std::string(indent_, ' ') + content + '\n'; }

  void nested(const std::string& head, const Block& block) {
    if (block.empty()) return;
    line(head);
    indent_ += 2;
    for (const KernelStatement& statement : block) std::visit(*this, statement.what);
    indent_ -= 2;
  }

  Printer printer_;
  std::string printed_;
  size_t indent_ = 0;
};

}  // namespace

std::string to_text(const Kernel& kernel) { return KernelPrinter().print(kernel); }

}  // namespace xlalite::ir
