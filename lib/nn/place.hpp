// One entry of a module, and the C++ objects that stand for it.
//
// C++ does not tell a base class where the members of a derived one are, so the members enrol themselves. When a module
// is copied, its base is copied first and gives each place an heir. The members are copied next, and each copy enrols
// with the heir.
#pragma once

#include <list>
#include <pullback/detail/member.hpp>
#include <thread>
#include <vector>

namespace pullback::detail {

class Place : public std::enable_shared_from_this<Place> {
 public:
  /// `speaker` is the handle that the module returns. `given` is the one that it was passed, if that outlives the call:
  /// it speaks once the other and its copies are gone, so that the module's result may be thrown away.
  static std::shared_ptr<Place> of(const void* owner, const Member& speaker, const Member* given);

  /// The same entry in a copy of the module. Until a member enrols, it says what this one says.
  std::shared_ptr<Place> heir_for(const void* owner);

  std::shared_ptr<Part> part() const;
  /// Whether a member that holds the part is alive.
  bool has_member() const;

 private:
  friend class Member;
  using Members = std::list<const Member*>;

  void enrol(const Member& member, Members::iterator before, bool was_given);
  std::shared_ptr<Place> take_heir();

  const void* owner_ = nullptr;
  Members members_;
  std::shared_ptr<Part> last_;  ///< What the last member held, once all are gone.
  std::shared_ptr<Place> original_;
  std::vector<std::pair<std::thread::id, std::weak_ptr<Place>>> heirs_;
};

}  // namespace pullback::detail
