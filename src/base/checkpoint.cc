#include "base/checkpoint.h"

#include <utility>

namespace xlalite {
namespace {

constexpr unsigned kStepsBetweenLooks = 4096;  // A look may ask the system for the time.

thread_local const Supervision* innermost_supervision = nullptr;
thread_local unsigned steps_taken = 0;

}  // namespace

Supervision::Supervision(std::function<void()> look)
    : look_(std::move(look)), outer_(std::exchange(innermost_supervision, this)) {}

Supervision::~Supervision() { innermost_supervision = outer_; }

void Supervision::look_from(const Supervision* innermost) {
  for (const Supervision* one = innermost; one != nullptr; one = one->outer_) one->look_();
}

void Supervision::look_now() { look_from(innermost_supervision); }

std::function<void()> Supervision::of_this_thread() { return std::bind_front(look_from, innermost_supervision); }

void checkpoint() {
  if (++steps_taken % kStepsBetweenLooks == 0) Supervision::look_now();
}

}  // namespace xlalite
