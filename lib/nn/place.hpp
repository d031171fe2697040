// One entry of a module, and the C++ objects that stand for it.
//
// C++ does not tell a base class where the members of a derived one are, so the members enrol themselves. When a module
// is copied, its base is copied first and copies each place. The members are copied next, and each enrols with the
// copy of its place.
#pragma once

#include <list>
#include <pullback/detail/member.hpp>
#include <thread>
#include <vector>

namespace pullback::detail {

class Place : public std::enable_shared_from_this<Place> {
 public:
  /// `returned` is the handle that the module returns. `given` is the one that it was passed, if that outlives the
  /// call: it owns the place once the other and its copies are gone, so that the module's result may be thrown away.
  static std::shared_ptr<Place> of(const void* owner, const Member& returned, const Member* given);

  /// The same entry in a copy of the module. Until a member enrols, it says what this one says.
  std::shared_ptr<Place> copy_for(const void* owner);

  std::shared_ptr<Part> part() const;
  /// Whether a member that holds the part is alive.
  bool has_member() const;

 private:
  friend class Member;
  using Members = std::list<const Member*>;

  void enrol(const Member& member, Members::iterator before, bool was_given);
  std::shared_ptr<Place> take_copy();

  const void* owner_ = nullptr;
  Members members_;
  std::shared_ptr<Part> last_;  ///< What the last member held, once all are gone.
  std::shared_ptr<Place> original_;
  std::vector<std::pair<std::thread::id, std::weak_ptr<Place>>> copies_;
};

}  // namespace pullback::detail
