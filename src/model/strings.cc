#include "model/strings.h"

#include "model/hashes.h"
#include "model/weights.h"

namespace xlalite::model {

Strings::Strings(ConstantStrings constants) : constants_(constants) {
  if (constants_.ends.empty()) id_of("");
}

std::string_view Strings::at(int64_t id) const {
  const auto& [bytes, ends, slots] = constants_;
  const auto place = static_cast<size_t>(id);
  if (place >= ends.size() && place - ends.size() < own_.size()) return own_[place - ends.size()];
  if (place < ends.size()) {
    const uint64_t begin = place == 0 ? 0 : ends[place - 1];
    if (const uint64_t end = ends[place]; begin <= end && end <= bytes.size()) return bytes.substr(begin, end - begin);
  }
  throw BadWeights("the weights are damaged: they have no string {}", id);
}

int64_t Strings::add(std::string_view bytes, bool copies) {
  const uint64_t hash = fingerprint_of(bytes);
  const size_t constants = constants_.ends.size();
  const auto is_constant = [&](size_t place) { return at(static_cast<int64_t>(place)) == bytes; };
  if (const auto place = find_in_slots(constants_.slots, constants, hash, is_constant))
    return static_cast<int64_t>(*place);
  const auto is_own = [&](size_t place) { return hashes_[place] == hash && own_[place] == bytes; };
  if (const auto place = find_in_slots(slots_, own_.size(), hash, is_own))
    return static_cast<int64_t>(constants + *place);

  if (own_.size() >= INT32_MAX) throw Unsupported("there are 2^31 different strings");
  own_.push_back(copies ? copies_.emplace_front(bytes) : bytes);
  hashes_.push_back(hash);
  if (2 * own_.size() < slots_.size()) {
    put_in_slot(slots_, hash, own_.size() - 1);
  } else {
    slots_ = slots_for(own_.size(), [&](size_t place) { return hashes_[place]; });
  }
  return static_cast<int64_t>(constants + own_.size() - 1);
}

}  // namespace xlalite::model
