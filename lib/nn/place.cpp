#include "nn/place.hpp"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "core/state_recorder.hpp"

namespace pullback::detail {

struct Member::Link {
  std::shared_ptr<Place> place;
  Place::Members::iterator position;
  bool was_given;
};

namespace {

/// Recursive, because letting go of a part may destroy the members in it.
std::recursive_mutex& places_mutex() {
  static std::recursive_mutex& mutex = *new std::recursive_mutex;
  return mutex;
}

using Duplicates = std::unordered_map<const Part*, std::shared_ptr<Part>>;
constinit thread_local Duplicates* duplicates = nullptr;

std::shared_ptr<Part> part_for_copy(const std::shared_ptr<Part>& part) {
  if (duplicates == nullptr || part == nullptr) return part;
  if (const auto known = duplicates->find(part.get()); known != duplicates->end()) return known->second;
  std::shared_ptr<Part> duplicate = part->duplicate();
  (*duplicates)[duplicate.get()] = duplicate;  // So that it is not duplicated in its turn.
  (*duplicates)[part.get()] = duplicate;
  return duplicate;
}

}  // namespace

void with_parts_duplicated(const std::function<void()>& copy) {
  Duplicates made;
  const ModeGuard duplicating(duplicates, &made);
  copy();
}

Member::Member(const Member& other) : Member(other, part_for_copy(other.part_)) {}

Member::Member(const Member& other, std::shared_ptr<Part> part) : part_(std::move(part)) { follow(other, false); }

Member& Member::operator=(const Member& other) {
  if (this == &other) return *this;
  follow(other, false);
  part_ = part_for_copy(other.part_);
  if (link_ != nullptr) ++module_changes;
  return *this;
}

Member& Member::operator=(Member&& other) noexcept {
  follow(other, true);
  part_ = other.part_;
  if (link_ != nullptr) ++module_changes;
  return *this;
}

void Member::follow(const Member& other, bool is_temporary) {
  if (other.link_ == nullptr || &other == this) return;
  const std::lock_guard lock(places_mutex());
  Place& place = *other.link_->place;
  if (const std::shared_ptr<Place> copy = place.take_copy())
    return copy->enrol(*this, copy->members_.end(), other.link_->was_given);
  // A variable that takes one `add_...` after another moves on to each new entry.
  const bool moves_on =
      link_ != nullptr && is_temporary && link_->place.get() != &place && link_->place->owner_ == place.owner_;
  if (link_ == nullptr || moves_on) place.enrol(*this, std::next(other.link_->position), other.link_->was_given);
}

void Member::leave() const noexcept {
  const std::lock_guard lock(places_mutex());
  const std::unique_ptr<Link> link(std::exchange(link_, nullptr));
  if (link->position == link->place->members_.begin()) ++module_changes;
  link->place->members_.erase(link->position);
  if (link->place->members_.empty()) link->place->last_ = part_;
}

std::shared_ptr<Place> Place::of(const void* owner, const Member& returned, const Member* given) {
  const std::lock_guard lock(places_mutex());
  auto place = std::make_shared<Place>();
  place->owner_ = owner;
  place->enrol(returned, place->members_.end(), false);
  // A member that already owns another entry stays with it.
  if (given != nullptr && (given->link_ == nullptr || given->link_->was_given))
    place->enrol(*given, place->members_.end(), true);
  return place;
}

std::shared_ptr<Place> Place::copy_for(const void* owner) {
  const std::lock_guard lock(places_mutex());
  auto copy = std::make_shared<Place>();
  copy->owner_ = owner;
  // Members that a container holds stay where they are when their module is moved.
  copy->original_ = original_ != nullptr ? original_ : shared_from_this();
  copy->original_->take_copy();
  copy->original_->copies_.emplace_back(std::this_thread::get_id(), copy);
  return copy;
}

std::shared_ptr<Part> Place::part() const {
  const std::lock_guard lock(places_mutex());
  if (original_ != nullptr) return original_->part();
  return members_.empty() ? last_ : members_.front()->part_;
}

bool Place::has_member() const {
  const std::lock_guard lock(places_mutex());
  return original_ != nullptr ? original_->has_member() : !members_.empty();
}

void Place::enrol(const Member& member, Members::iterator before, bool was_given) {
  auto link =
      std::make_unique<Member::Link>(Member::Link{shared_from_this(), members_.insert(before, &member), was_given});
  if (member.link_ != nullptr) member.leave();
  member.link_ = link.release();
  if (std::exchange(original_, nullptr) != nullptr) ++module_changes;
}

std::shared_ptr<Place> Place::take_copy() {
  std::shared_ptr<Place> own;
  std::erase_if(copies_, [&](const auto& copy) {
    const bool is_own = copy.first == std::this_thread::get_id();
    if (is_own) own = copy.second.lock();
    return is_own || copy.second.expired();
  });
  return own;
}

}  // namespace pullback::detail
