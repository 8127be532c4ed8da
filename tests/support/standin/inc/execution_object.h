#pragma once

#ifndef STANDIN_EXECUTOR_CAME_FIRST
#error "the real header needs executor.h before it"
#endif

#include <cstdio>
#include <cstdlib>
#include <memory>

#include "configuration.h"

namespace tidl {

inline void require(bool holds, const char* otherwise) {
    if (holds) return;
    std::fprintf(stderr, "STAND-IN ABORT: %s\n", otherwise);
    std::_Exit(134);
}

struct ExecutionObject {
    std::string name;
    int group;
    // Expires with its Executor.
    std::weak_ptr<Configuration> configuration;
};

}  // namespace tidl
