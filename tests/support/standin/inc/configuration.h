// A stand-in for the part of tidl-api's C++ that the deployed program uses.
#pragma once

#include <cstddef>
#include <map>
#include <string>

namespace tidl {

struct Configuration {
    int inNumChannels = 0, inHeight = 0, inWidth = 0;
    int quantHistoryParam1 = 20, quantHistoryParam2 = 5, quantMargin = 0;
    bool runFullNet = false;
    std::size_t PARAM_HEAP_SIZE = 9 << 20, NETWORK_HEAP_SIZE = 64 << 20;
    std::string netBinFile, paramsBinFile;
    std::map<int, int> layerIndex2LayerGroupId;
};

}  // namespace tidl
