#pragma once

#include <cstdint>
#include <fstream>
#include <set>
#include <vector>

#define STANDIN_EXECUTOR_CAME_FIRST
#include "execution_object.h"

namespace tidl {

enum class DeviceType { DSP, EVE };
enum class DeviceId { ID0, ID1, ID2, ID3 };
using DeviceIds = std::set<DeviceId>;

struct ArgInfo {
    ArgInfo(void* start, std::size_t size) : start(static_cast<char*>(start)), size(size) {}
    char* start;
    std::size_t size;
};

class Executor {
  public:
    Executor(DeviceType type, const DeviceIds& ids, const Configuration& c, int group = 1)
        : configuration(std::make_shared<Configuration>(c)) {
        static std::set<std::string> taken;
        require(std::ifstream(c.netBinFile) && std::ifstream(c.paramsBinFile), "a file is missing");
        require(!c.quantHistoryParam1 && !c.quantHistoryParam2 && !c.quantMargin, "ranges move");
        for (DeviceId id : ids) {
            const unsigned number = static_cast<unsigned>(id);
            const std::string name = (type == DeviceType::EVE ? "EVE" : "DSP") + std::to_string(number);
            require(number < GetNumDevices(type) && taken.insert(name).second, "no such free core");
            objects.emplace_back(new ExecutionObject{name, group, configuration});
        }
    }
    Executor(const Executor&) = delete;

    static std::uint32_t GetNumDevices(DeviceType type) { return type == DeviceType::EVE ? 4 : 2; }
    std::uint32_t GetNumExecutionObjects() const { return objects.size(); }
    ExecutionObject* operator[](std::uint32_t index) const { return objects.at(index).get(); }

  private:
    std::shared_ptr<Configuration> configuration;
    std::vector<std::unique_ptr<ExecutionObject>> objects;
};

}  // namespace tidl
