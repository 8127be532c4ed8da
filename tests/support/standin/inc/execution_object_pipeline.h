// It replays the simulator. The file STANDIN_FRAMES holds the input's and the output's size on a
// line, and then pairs of an input frame and its output.
#pragma once

#include <algorithm>

#include "executor.h"

namespace tidl {

class ExecutionObjectPipeline {
  public:
    explicit ExecutionObjectPipeline(std::vector<ExecutionObject*> objects) {
        for (ExecutionObject* own : objects) {
            chain.push_back(*own);
            require(own->group == static_cast<int>(chain.size()), "the groups are out of order");
        }
        const auto c = chain[0].configuration.lock();
        std::set<int> groups;
        for (const auto& record : c->layerIndex2LayerGroupId) groups.insert(record.second);
        require(chain.size() == (c->runFullNet ? 1 : groups.size()), "a group is left out");
        std::ifstream file(std::getenv("STANDIN_FRAMES"), std::ios::binary);
        (file >> input_size >> output_size).ignore();
        std::string input(input_size, 0), output(output_size, 0);
        while (file.read(&input[0], input_size).read(&output[0], output_size)) results[input] = output;
    }
    ExecutionObjectPipeline(const ExecutionObjectPipeline&) = delete;
    ~ExecutionObjectPipeline() { check(); }

    std::size_t GetInputBufferSizeInBytes() const { return input_size; }
    std::size_t GetOutputBufferSizeInBytes() const { return output_size; }
    void SetFrameIndex(int) {}

    void SetInputOutputBuffer(const ArgInfo& input, const ArgInfo& output) {
        require(input.size >= input_size && output.size >= output_size, "a buffer is too small");
        source = input.start;
        target = output.start;
    }

    bool ProcessFrameStartAsync() {
        check();
        require(source && !result, "started with no buffers, or twice");
        const auto found = results.find(std::string(source, input_size));
        require(found != results.end(), "the input is none of the known frames");
        result = &found->second;
        std::fill_n(target, output_size, '\xa5');
        for (const ExecutionObject& own : chain) std::fprintf(stderr, "start %s\n", own.name.c_str());
        return true;
    }

    bool ProcessFrameWait() {
        check();
        if (!result) return false;
        std::copy(result->begin(), result->end(), target);
        result = nullptr;
        return true;
    }

  private:
    void check() const {
        for (const auto& own : chain) require(!own.configuration.expired(), "its Executor has gone");
    }

    std::vector<ExecutionObject> chain;
    std::map<std::string, std::string> results;
    std::size_t input_size = 0, output_size = 0;
    char *source = nullptr, *target = nullptr;
    const std::string* result = nullptr;
};

}  // namespace tidl
