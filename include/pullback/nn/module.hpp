/// @file
/// @ingroup topic_modules
/// The base of every model.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <pullback/parameter.hpp>
#include <pullback/random.hpp>
#include <string>
#include <typeinfo>
#include <vector>

namespace pullback::detail {
struct ModuleTree;
enum class EntryKind : std::uint8_t { parameter, buffer, generator, module, activation };

/// The class that a module was declared as. If the object is of just that class, this says how many bytes it has.
struct DeclaredClass {
  const std::type_info* type = nullptr;
  std::size_t size = 0;
};

template <class Kind>
inline constexpr DeclaredClass declared_class{&typeid(Kind), sizeof(Kind)};
}  // namespace pullback::detail

namespace pullback::io {
class TensorFile;
}  // namespace pullback::io

namespace pullback::nn {

class Activation;
class Module;

/// Tensors by dotted name, as in PyTorch's `state_dict`.
using State = std::map<std::string, Tensor>;

/// Options of `Module::load_state`.
struct LoadOptions {
  std::string prefix{};  ///< Only the entries whose names start with this, such as "encoder.", are for the module.
  bool partial = false;  ///< Entries may be missing or extra, so long as one matches. A wrong shape is still an error.
};

/// What `Module::load_state` left.
struct LoadReport {
  std::vector<std::string> missing;  ///< The module's entries that keep their values.
  std::vector<std::string> unused;   ///< The given entries that were not loaded, under their full names.
};

/// A value that a module keeps and saves but does not learn, such as a running mean. Copies are the same buffer.
class Buffer {
 public:
  /// An undefined buffer, to assign to.
  Buffer() = default;
  /// A new buffer that starts at `value`, without its graph. Use `Module::add_buffer` for one that a module saves.
  explicit Buffer(const Tensor& value);

  /// Converts to the current value, so that ops take a buffer.
  operator Tensor() const { return value(); }
  /// The current value, which later assignments do not change. It is undefined if the buffer is.
  Tensor value() const;

  /// Takes a new value of the same shape and dtype, without its graph.
  void assign(const Tensor& value) const;

  /// An identity for the buffer, which is equal for its copies and for no other buffer.
  const void* address() const { return member_.part().get(); }

 private:
  friend struct detail::Access;
  detail::Member member_;
};

/// A module's source of random numbers, which checkpoints save. Copies are the same generator.
class Generator {
 public:
  /// A generator with the seed 0, which belongs to no module.
  Generator();
  /// A generator that is seeded by one draw from `seed`. Use `Module::add_generator` for one that a module saves.
  explicit Generator(Rng& seed);

  /// A generator for one use. Samples that run in parallel each get their own, the same on any number of threads.
  Rng next() const;

  /// The `Rng` that `next` draws on, whose state a checkpoint saves.
  Rng& source() const;

 private:
  friend struct detail::Access;
  detail::Member member_;
};

/// A parameter or buffer that has just been added. Keep it as a `Parameter` or a `Buffer`: a `Tensor` would hold its
/// first value for ever, so that does not compile.
template <class Handle>
class Added : public Handle {
 public:
  /// @private
  explicit Added(const Handle& handle) : Handle(handle) {}
  /// The current value of the parameter or buffer.
  operator Tensor() const& { return Handle::value(); }
  operator Tensor() const&& = delete;  // Declare the member as a pullback::Parameter or nn::Buffer, not as a Tensor.
};

/// A copy of a module that shares nothing with it. Parameters that are tied stay tied within the copy, and its class's
/// copy constructor must copy each part, which one behind a pointer is not. Throws otherwise.
template <std::derived_from<Module> Kind>
[[nodiscard]] Kind clone(const Kind& module);

/// The base of every model: named parameters, buffers, generators and children.
///
/// Copies of a module share their values and the mode. A module lists what its members hold now: appending to a child,
/// or assigning another layer or parameter to a member, changes that module.
class Module {
 public:
  /// A list of parts, each with its dotted name.
  template <class Part>
  using Named = std::vector<std::pair<std::string, Part>>;

  /// What `clone` gives in a class of your own. It turns into that class: `Net copy = net.clone();`
  class Cloned {
   public:
    /// Makes the copy, as `nn::clone` does. Throws unless `Kind` is exactly the class of the module.
    template <std::derived_from<Module> Kind>
    operator Kind() const&& {
      return nn::clone(original_.as<Kind>());
    }

   private:
    friend class Module;
    explicit Cloned(const Module& original) : original_(original) {}
    const Module& original_;
  };

  /// A module with no parts yet, in training mode.
  Module();
  Module(const Module& other);
  Module& operator=(const Module& other);
  Module& operator=(Module&& other) noexcept;
  virtual ~Module() = default;

  /// The module's parameters and its children's, each once, in the order added.
  Parameters parameters() const;

  /// The parameters, with dotted names such as "encoder.0.weight". One that is shared is listed under each of its
  /// names. The list is good until it is asked for again after the module has changed.
  const Named<Parameter>& named_parameters() const;
  /// The buffers, with dotted names such as "norm.running_mean". The list is good until it is asked for again after the
  /// module has changed.
  const Named<Buffer>& named_buffers() const;
  /// The generators, with dotted names such as "dropout.generator". The list is good until it is asked for again after
  /// the module has changed.
  const Named<Generator>& named_generators() const;

  /// The values of the parameters and buffers, by dotted name. Later training does not change the result.
  State state() const;

  /// Gives the parameters and buffers the values that have their names. Floats are converted to the module's dtype. A
  /// shared parameter needs only one of its names. Throws, and changes nothing, if an entry is missing, extra,
  /// mis-shaped or out of range, or a shared parameter is given two values.
  LoadReport load_state(const State& state, const LoadOptions& options = {}) const;
  /// Loads the parameters and buffers from a file, straight into the module's own arrays. All is checked first, as for
  /// a `State`, so only a failing disk can leave it partly loaded.
  LoadReport load_state(const io::TensorFile& file, const LoadOptions& options = {}) const;

  /// A copy that shares nothing with this module, as `nn::clone` makes it. Name its class: `Net copy = net.clone();`
  [[nodiscard]] Cloned clone() const { return Cloned(*this); }

  /// Converts the parameters and float buffers in place. For `bf16` or `f16` the buffers become f32. Throws, and
  /// changes nothing, if a value is out of range.
  void to(DType dtype) const;

  /// Freezes every parameter, so that none gets a gradient or an update.
  void freeze() const;
  /// Unfreezes every parameter.
  void unfreeze() const;

  /// Puts the module and its children in training mode, or with false in evaluation mode. A module starts in training
  /// mode, and `fit` validates in the other.
  void train(bool training = true) const;
  /// Puts the module and its children in evaluation mode, in which dropout does nothing and batch normalisation uses
  /// its running statistics.
  void eval() const { train(false); }
  /// Whether it is in training mode. It is false while `fit` validates.
  bool training() const;

 protected:
  /// Makes a parameter of this module that starts at `value`, and returns it to be stored. Throws if the name is taken.
  Added<Parameter> add_parameter(const std::string& name, const Tensor& value);
  /// Makes a buffer of this module that starts at `value`, and returns it to be stored. Throws if the name is taken.
  Added<Buffer> add_buffer(const std::string& name, const Tensor& value);
  /// Makes a generator of this module from one draw of `seed`, and returns it to be stored. Throws if the name is
  /// taken.
  Generator add_generator(const std::string& name, Rng& seed);

  /// Lists a parameter that exists under `name` too, so that it is shared. Throws if the name is taken.
  Added<Parameter> add_parameter(const std::string& name, const Parameter& parameter);

  /// Lists the parts of a module, or of any that an `Activation` holds, under `name`. Returns it, to be stored.
  template <class Child, class Kind = std::remove_cvref_t<Child>>
  requires std::derived_from<Kind, Module> || std::same_as<Kind, Activation> Kind add_module(const std::string& name,
                                                                                             Child&& child) {
    const Kind* given = std::is_lvalue_reference_v<Child> ? &child : nullptr;
    Kind own(std::forward<Child>(child));
    if constexpr (std::derived_from<Kind, Module>) {
      adopt(name, own, given, detail::declared_class<Kind>);
    } else {
      adopt(name, own, given);
    }
    return own;
  }

  /// Takes an entry out, so that its name is free again. A member that is assigned to needs no such call.
  void remove(const std::string& name);

 private:
  friend struct detail::Access;
  friend struct detail::ModuleTree;

  template <std::derived_from<Module> Kind>
  friend Kind clone(const Kind& module);

  template <class Kind>
  const Kind& as() const {
    check_is(typeid(Kind));
    return dynamic_cast<const Kind&>(*this);
  }

  void check_is(const std::type_info& kind) const;
  void check_shares_nothing_with(const Module& original) const;
  void adopt(const std::string& name, const Module& child, const Module* given, const detail::DeclaredClass& declared);
  void adopt(const std::string& name, const Activation& child, const Activation* given);
  void enter(const std::string& name, detail::EntryKind kind, const detail::Member& member,
             const detail::Member* given);

  detail::Member member_;
};

template <std::derived_from<Module> Kind>
Kind clone(const Kind& module) {
  static_cast<const Module&>(module).check_is(typeid(Kind));
  std::optional<Kind> copy;
  detail::with_parts_duplicated([&] { copy.emplace(module); });
  static_cast<const Module&>(*copy).check_shares_nothing_with(module);
  return std::move(*copy);
}

/// A module that maps one tensor to another.
class Layer : public Module {
 public:
  /// Computes the layer's output for `x`. Override it in a layer of your own.
  virtual Tensor forward(const Tensor& x) const = 0;
  /// Calls `forward`, so that a layer can be used as a function.
  Tensor operator()(const Tensor& x) const { return forward(x); }
};

}  // namespace pullback::nn
