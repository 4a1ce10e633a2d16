// One call, through both APIs. It is written as C's struct, which the C binding turns into C++'s.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "bindings/c/arguments.hpp"

namespace nereid::features {

using Launch = std::function<void(Stream)>;

struct Call {
  std::string feature;
  Launch cpp;
  Launch c;
};

/// `Room` is what the conversion needs beside the struct. `owner` is a runtime or a plan.
template <class... Room, class CArgs>
Call both(std::string feature, auto cpp_function, auto& cpp_owner, auto c_function, auto* c_owner,
          CArgs c_args) {
  c_args.size = sizeof c_args;
  const auto room = std::make_shared<std::tuple<Room...>>();
  const auto args = std::apply([&](Room&... each) { return c::args_of(c_args, each...); }, *room);
  return {std::move(feature),
          [cpp_function, &cpp_owner, args, room](Stream stream) {
            cpp_function(cpp_owner, args, stream);
          },
          [=](Stream stream) {
            if (c_function(c_owner, &c_args, stream) != NEREID_OK)
              fail(ErrorCode::invalid_argument, "{}", nereid_last_error());
          }};
}

}  // namespace nereid::features
