#pragma once

#include <cstddef>
#include <deque>
#include <exception>
#include <functional>
#include <span>
#include <vector>

#include <boost/context/fiber.hpp>

namespace nereid::jit::interpreter {

/// Runs numbered fibers in turn on the calling thread, in an order that never varies.
class Fibers {
 public:
  explicit Fibers(int count) : fibers_(count) {}
  Fibers(const Fibers&) = delete;
  Fibers& operator=(const Fibers&) = delete;
  ~Fibers();

  /// Runs `body` on every fiber until each has ended or sleeps for good. `resumed` is told whose
  /// turn it is. An exception in a fiber ends the run, and is rethrown.
  void run(const std::function<void()>& body, unsigned& resumed);

  /// Suspends the running fiber until it is woken.
  void sleep();
  /// These run after all that are ready.
  void wake(std::span<const unsigned> fibers);
  /// These run next. A warp then gets as far ahead of the others as barriers let it, which is
  /// what exposes a missing one.
  void wake_first(std::span<const unsigned> fibers);

  [[nodiscard]] bool has_ended(unsigned fiber) const { return fibers_[fiber].ended; }

 private:
  struct Fiber {
    boost::context::fiber context;
    boost::context::stack_context stack;
    bool ended = false;
  };
  struct Cancelled {};

  void start(unsigned index, const std::function<void()>& body);
  void resume(unsigned index);

  std::vector<Fiber> fibers_;
  std::deque<unsigned> ready_;
  boost::context::fiber scheduler_;
  const void* scheduler_stack_ = nullptr;
  std::size_t scheduler_stack_bytes_ = 0;
  std::exception_ptr failure_;
  bool cancelled_ = false;
};

}  // namespace nereid::jit::interpreter
